"""The commands that only look at a suite or at its results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from samecase.cli import options as o
from samecase.cli.process import own_stdout, print_json
from samecase.cli.reports import Reports
from samecase.errors import UsageError

app = Typer()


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
    verbose: o.Verbose = False,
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
    o.emit(decision, suite, json, full=verbose)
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
    bundle: o.Bundle = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Serve the runs, verdicts and traces as local web pages."""
    out = own_stdout()
    from contextlib import suppress

    from samecase.viewer import serve

    check = o.open_suite(suite).adopt(bundle) if bundle else None

    def announce(address: str) -> None:
        if json:
            print_json({"url": address})
        else:
            print(f"{address}  (Ctrl-C stops it)", file=out)
        out.flush()

    with suppress(KeyboardInterrupt):
        serve(
            suite or o.DEFAULT_SUITE,
            port,
            announce,
            check=check,
            opens_browser=open and out.isatty(),
        )


@app.command()
def schema(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Print the JSON Schema of samecase.toml, for an editor."""
    from samecase.suite import json_schema

    print_json(json_schema())
