"""Running, comparing and looking."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from samecase.cli import options as o
from samecase.cli.process import own_stdout, print_json
from samecase.cli.reports import Reports
from samecase.errors import UsageError, count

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
    baseline_url: Annotated[
        str | None, Option(metavar="URL", help="For a URL: where the old version runs.")
    ] = None,
    encoding: o.Encoding = "utf-8",
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write a suite for your agent, or a small example that runs at once."""
    out = own_stdout()
    from samecase import api
    from samecase.report.text import command, printable

    folder = folder or o.folder_of(suite)
    written = api.init(
        folder,
        task=task,
        cases=cases,
        input=input or (),
        baseline_url=baseline_url,
        encoding=encoding,
    )
    files = [str(path) for path in written]
    if json:
        return print_json({"files": files})
    advice = "Read samecase.toml, then run:"
    if cases:
        number = len(written[1].read_bytes().splitlines())
        advice = (
            f"The cases are {count(number, 'different request')} from the log. Emails and the "
            "like\nare replaced, but names are not: read them before you commit.\n\n"
            "Make your change to the agent, then run:"
        )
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
    locked: o.Locked = False,
    common: o.Common = False,
    html: o.Html = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Run both sides, rerun the cases that differ, and give the verdict.

    The sides are the variants `baseline` and `candidate`. A suite without variants compares the
    work tree with its merge base on the default branch.
    """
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
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Run one variant over the cases."""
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


@app.command()
def compare(
    baseline: o.Baseline,
    candidate: o.Candidate,
    by: Annotated[
        list[str] | None, Option(metavar="KEY", help="Also for each value of this metadata key.")
    ] = None,
    common: o.Common = False,
    related_by: o.RelatedBy = None,
    range: o.Range = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Show the paired differences between stored results; no verdict."""
    own_stdout()
    from samecase.api import compare_files

    if _needs_no_suite(baseline, candidate, suite, related_by=related_by, range=range):
        comparison = compare_files(
            baseline,
            candidate,
            by=by or (),
            related_by=related_by,
            range=range or (0, 1),
            common=common,
        )
    else:
        comparison = o.open_suite(suite).compare(baseline, candidate, by=by or (), common=common)
    o.emit(comparison, suite, json)


@app.command()
def gate(
    baseline: Annotated[
        str | None,
        Argument(
            help=f"{o.SIDE} Alone, a check's id.", metavar="[A]", show_default="the latest check"
        ),
    ] = None,
    candidate: Annotated[
        str | None, Argument(help="The same, for the new version.", metavar="[B]")
    ] = None,
    max_drop: o.MaxDrop = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="For results files: also judge each slice.")
    ] = None,
    deterministic: Annotated[
        bool, Option("--deterministic", help="For results files: one trial of a case is proof.")
    ] = False,
    common: o.Common = False,
    related_by: o.RelatedBy = None,
    range: o.Range = None,
    html: o.Html = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Give the verdict from stored results alone."""
    own_stdout()
    from samecase.api import gate_files

    shape = {"max_drop": o.tolerance(max_drop), "by": by, "related_by": related_by, "range": range}
    shape["deterministic"] = deterministic or None
    with Reports(html=html, markdown=markdown, junit=junit) as reports:
        if stands_alone := _needs_no_suite(baseline, candidate, suite, **shape):
            decision = gate_files(
                str(baseline),
                str(candidate),
                max_drop=o.tolerance(max_drop),
                by=by,
                deterministic=deterministic,
                related_by=related_by,
                range=range or (0, 1),
                common=common,
            )
        else:
            decision = o.open_suite(suite).gate(baseline, candidate, common=common)
        reports.write(decision, None if stands_alone else suite or o.DEFAULT_SUITE)
    o.emit(decision, suite, json)
    raise Exit(decision.exit_code)


def _needs_no_suite(
    baseline: str | None, candidate: str | None, suite: Path | None, **shape: object
) -> bool:
    """Two results files stand alone, unless a suite is named. `shape` is for them only."""
    from samecase.datasets import is_results_file

    stand_alone = suite is None and all(is_results_file(s or "") for s in (baseline, candidate))
    if not stand_alone and (given := [name for name, value in shape.items() if value is not None]):
        raise UsageError(
            f"--{given[0].replace('_', '-')} is for two results files with no suite. Here the "
            "suite decides: put it in its rules, its evaluators or [run]."
        )
    return stand_alone


@app.command()
def runs(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """List the stored runs and checks, the newest first."""
    o.emit(o.open_suite(suite).runs(), suite, json)


@app.command()
def show(
    run: Annotated[str, Argument(help="A run id, or a variant for its latest run.")],
    case: Annotated[str | None, Argument()] = None,
    full: Annotated[bool, Option("--full", help="Cut nothing short.")] = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Show a run, or one of its cases with the trace."""
    opened = o.open_suite(suite)
    result = opened.summary(run) if case is None else opened.details(run, case)[0]
    o.emit(result, suite, json, full=full)


@app.command()
def plan(
    case: o.Cases = None,
    where: o.Where = None,
    repeats: o.Repeats = None,
    concurrency: o.Concurrency = None,
    max_calls: o.MaxCalls = None,
    max_cost: o.MaxCost = None,
    max_drop: o.MaxDrop = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Say what a check will take, and what it can detect."""
    result = o.open_suite(suite).plan(
        max_drop=o.tolerance(max_drop),
        cases=case or (),
        where=o.pairs("--where", where),
        repeats=repeats,
        concurrency=concurrency,
        max_calls=max_calls,
        max_cost=max_cost,
    )
    o.emit(result, suite, json)


@app.command()
def view(
    port: Annotated[int | None, Option(min=0, max=65535, show_default="7263, or any")] = None,
    open: Annotated[bool, Option(help="Open a browser, if run from a terminal.")] = True,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Serve the runs, verdicts and traces as local web pages."""
    out = own_stdout()
    import webbrowser
    from contextlib import suppress
    from threading import Thread

    from samecase.viewer import serve

    def announce(address: str) -> None:
        if json:
            print_json({"url": address})
        else:
            print(f"{address}  (Ctrl-C stops it)", file=out)
        out.flush()
        if open and out.isatty():
            Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with suppress(KeyboardInterrupt):
        serve(suite or o.DEFAULT_SUITE, port, announce)


@app.command()
def schema(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Print the JSON Schema of samecase.toml, for an editor."""
    from samecase.suite import json_schema

    print_json(json_schema())
