"""The commands that start a suite, and run it."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer, confirm

from samecase.cli import options as o
from samecase.cli.process import own_stdout, print_json
from samecase.cli.reports import Reports
from samecase.errors import NeedsConsent, Unavailable, UsageError, count, some

if TYPE_CHECKING:
    from samecase.api.suite import CheckOptions
    from samecase.compare.summary import FirstPass
    from samecase.gate import Decision

app = Typer(
    help="The release gate for LLM agents: may this change ship?",
    epilog="Exit codes: 0 pass, 1 block, 2 wrong usage or input, 3 review, 4 invalid.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"samecase {version('samecase')}")
        raise Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", show_default="here")] = None,
    task: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION|URL", help="Your own agent.")
    ] = None,
    cases: Annotated[Path | None, Option(metavar="FILE", help="A log of its requests.")] = None,
    input: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The request, in that log. Repeatable.")
    ] = None,
    metadata: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column too. Repeatable.")
    ] = None,
    baseline_url: Annotated[
        str | None, Option(metavar="URL", help="For a URL: where the old version runs.")
    ] = None,
    command_line: Annotated[
        str | None, Option("--command", metavar="COMMAND", help="An agent that is a program.")
    ] = None,
    start: Annotated[
        str | None, Option(metavar="COMMAND", help="Starts your server. --task is then its path.")
    ] = None,
    encoding: o.Encoding = "utf-8",
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write a suite for your agent, or a small example that runs at once."""
    out = own_stdout()
    from samecase.commands.init import init as write_suite
    from samecase.report.text import command, printable

    folder = folder or o.folder_of(suite)
    written = write_suite(
        folder,
        task,
        cases,
        input=input or (),
        metadata=metadata or (),
        baseline_url=baseline_url,
        command=command_line,
        start=start,
        encoding=encoding,
    )
    files = [str(path) for path in written.files]
    if json:
        return print_json({"files": files, "left_out": written.left_out})
    advice = "Read samecase.toml, then run:"
    if cases:
        number = len(written.files[1].read_bytes().splitlines())
        advice = (
            f"The cases are {count(number, 'different request')} from the log. Emails and the "
            "like\nare replaced, but names are not: read them before you commit.\n\n"
        )
        if keys := printable(some(written.input_keys, 30)):
            advice += f"Each input holds: {keys}\nTo take only a part, add --input PATH.\n\n"
        if columns := printable(some(written.left_out, 30)):
            advice += f"Left out: {columns}\nTo copy a column, add --metadata COLUMN.\n\n"
        advice += "Make your change to the agent, then run:"
    step = command("check", *(["--suite", str(folder)] if folder != Path() else []))
    return print(
        "Wrote", *map(printable, files), f"\n{advice}\n{step}", sep="\n", file=out, flush=True
    )


@app.command()
def check(
    baseline: Annotated[
        str | None, Argument(help="A variant, a run id, approved, git:REF or a results file.")
    ] = None,
    candidate: Annotated[str | None, Argument(help="The same, for the new version.")] = None,
    case: o.Cases = None,
    where: o.Where = None,
    repeats: o.Repeats = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    dask: o.Dask = None,
    shard: o.Shard = None,
    fresh: o.Fresh = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the check that stopped.")] = False,
    reuse_baseline: Annotated[
        bool, Option("--reuse-baseline", help="Use a stored run with the same fingerprint.")
    ] = False,
    blame: Annotated[
        bool, Option("--blame", help="If it is held, find the cause at once.")
    ] = False,
    locked: o.Locked = False,
    common: o.Common = False,
    html: o.Html = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    verbose: o.Verbose = False,
    prints: o.Prints = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Run both sides, rerun the cases that differ, and give the verdict.

    The sides are the variants `baseline` and `candidate`. A suite without variants compares the
    work tree with its merge base on the default branch.
    """
    o.show_prints(prints)
    result: FirstPass | Decision
    options: CheckOptions = {
        "cases": case or (),
        "repeats": repeats,
        "concurrency": concurrency,
        "max_calls": max_calls,
        "max_cost": max_cost,
        "dask": dask,
        "fresh": fresh,
        "resume": resume,
        "reuse_baseline": reuse_baseline,
        "locked": locked,
        "common": common,
    }
    with Reports(html=html, markdown=markdown, junit=junit) as reports:
        options["where"] = o.pairs("--where", where)
        if shard is not None:
            if html or markdown or junit:
                raise UsageError("A shard has no verdict. Ask for reports after `samecase merge`.")
            result = o.open_suite(suite).check_shard(shard, baseline, candidate, **options)
        else:
            result = o.open_suite(suite).check(baseline, candidate, **options)
            reports.write(result, suite or o.DEFAULT_SUITE)
            if blame and _add_blame(result, suite, options):
                reports.write(result, suite or o.DEFAULT_SUITE)
    o.emit(result, suite, json, full=verbose)
    raise Exit(result.exit_code)


def _add_blame(decision: "Decision", suite: Path | None, options: "CheckOptions") -> bool:
    """It shares the check's limits, and cannot change the verdict."""
    from samecase.report.concerns import not_blamed

    if decision.verdict not in ("block", "review") or not decision.check:
        return False
    calls, cost = options["max_calls"], options["max_cost"]
    try:
        decision.blame = o.open_suite(suite).blame(
            decision.check,
            concurrency=options["concurrency"],
            max_calls=calls and max(1, calls - decision.calls),
            max_cost=cost and max(1e-9, cost - (decision.spent or 0)),
        )
        decision.next = [step for step in decision.next if step.action != "blame"]
    except (UsageError, Unavailable) as error:
        decision.set_concerns([*decision.concerns, not_blamed(str(error))])
    return True


@app.command("blame")
def blame_(
    check: Annotated[str | None, Argument(help="Its id.", show_default="the latest")] = None,
    patch: Annotated[
        Path | None, Option(metavar="FILE", help="Write a patch that takes the causes back.")
    ] = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    resume: Annotated[bool, Option("--resume", help="Go on where it stopped.")] = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Find the lines of a change that caused a block or a review."""
    result = o.open_suite(suite).blame(
        check,
        patch=patch,
        concurrency=concurrency,
        max_calls=max_calls,
        max_cost=max_cost,
        resume=resume,
    )
    o.emit(result, suite, json)
    raise Exit(result.exit_code)


@app.command()
def audit(
    variant: Annotated[str | None, Argument(help="Or git:REF.", show_default="candidate")] = None,
    live_tools: Annotated[
        bool, Option("--live-tools", help="Do not ask before a damaged agent runs real tools.")
    ] = False,
    case: o.Cases = None,
    where: o.Where = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    resume: Annotated[bool, Option("--resume", help="Go on where it stopped.")] = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Damage the agent in small ways, and list what the suite does not notice."""
    start = partial(
        o.open_suite(suite).audit,
        variant,
        cases=case or (),
        where=o.pairs("--where", where),
        concurrency=concurrency,
        max_calls=max_calls,
        max_cost=max_cost,
    )
    try:
        result = start(live_tools=live_tools, resume=resume)
    except NeedsConsent as error:
        from samecase.report.text import printable

        if not (sys.stdin.isatty() and confirm(f"{printable(error.risk)} Go on?", err=True)):
            raise
        result = start(live_tools=True, resume=True)
    o.emit(result, suite, json)
    raise Exit(result.exit_code)


@app.command()
def sweep(
    baseline: Annotated[str | None, Argument(help=o.SIDE, show_default="baseline")] = None,
    prefer: Annotated[
        str | None, Option(metavar="METRIC", help="cost, latency or a metric.", show_default="cost")
    ] = None,
    case: o.Cases = None,
    where: o.Where = None,
    repeats: o.Repeats = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    dask: o.Dask = None,
    fresh: o.Fresh = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the latest sweep.")] = False,
    locked: o.Locked = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Find the cheapest variant of [matrix] that is no worse than the baseline."""
    result = o.open_suite(suite).sweep(
        baseline,
        prefer=prefer,
        cases=case or (),
        where=o.pairs("--where", where),
        repeats=repeats,
        concurrency=concurrency,
        max_calls=max_calls,
        max_cost=max_cost,
        dask=dask,
        fresh=fresh,
        resume=resume,
        locked=locked,
    )
    o.emit(result, suite, json)
    raise Exit(result.exit_code)


@app.command()
def run(
    variant: Annotated[
        str | None,
        Argument(help="A variant, git:REF, or a run to repeat.", show_default="candidate"),
    ] = None,
    case: o.Cases = None,
    where: o.Where = None,
    repeats: o.Repeats = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    dask: o.Dask = None,
    shard: o.Shard = None,
    fresh: o.Fresh = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the latest unfinished run, or its errors.")
    ] = False,
    prompt: Annotated[
        list[str] | None, Option(metavar="PARAM=VERSION", help="Use an earlier prompt.")
    ] = None,
    name: Annotated[str | None, Option(help="A name for the run.")] = None,
    prints: o.Prints = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Run one variant over the cases."""
    o.show_prints(prints)
    versions = {param: v[-1].removeprefix("v") for param, v in o.pairs("--prompt", prompt).items()}
    if not all(version.isdecimal() for version in versions.values()):
        raise UsageError("--prompt: a version is a number, as in --prompt prompt=2.")
    summary = o.open_suite(suite).run(
        variant,
        cases=case or (),
        where=o.pairs("--where", where),
        repeats=repeats,
        concurrency=concurrency,
        max_calls=max_calls,
        max_cost=max_cost,
        dask=dask,
        fresh=fresh,
        resume=resume,
        prompts={param: int(version) for param, version in versions.items()},
        name=name,
        shard=shard,
    )
    o.emit(summary, suite, json)
    raise Exit(summary.exit_code)


@app.command()
def score(run: str, suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Score a run's stored outputs again with today's evaluators."""
    summary = o.open_suite(suite).score(run)
    o.emit(summary, suite, json)
    raise Exit(summary.exit_code)
