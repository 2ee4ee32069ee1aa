"""`samecase dataset`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from samecase.cli import options as o
from samecase.cli.process import own_stdout
from samecase.errors import UsageError

app = Typer(help="Import, grow and examine the cases.", no_args_is_help=True, rich_markup_mode=None)


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, JSON, JSON Lines or YAML.")],
    out: o.Out,
    input: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Or a path. Several make an object.")
    ] = None,
    expected: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The same, for the expected output.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", show_default="a hash of the input")] = None,
    encoding: o.Encoding = "utf-8",
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    log: Annotated[
        bool, Option("--log", help="It is a request log: take no id or answer from it.")
    ] = False,
    redact: Annotated[bool, Option("--redact", help="Replace personal data and secrets.")] = False,
    sample: Annotated[int | None, Option(metavar="N", help="Keep only so many cases.")] = None,
    metadata: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Of the other columns, keep only this one. Repeatable."),
    ] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Turn a table, a request log or another tool's dataset into cases."""
    own_stdout()
    from samecase.api import import_dataset

    imported = import_dataset(
        file,
        out,
        input=input or (),
        expected=expected or (),
        id=id,
        encoding=encoding,
        sheet=sheet,
        log=log,
        redact=redact,
        sample=sample,
        metadata=metadata or None,
        force=force,
    )
    o.emit(imported, suite, json)


@app.command()
def export(
    file: Annotated[Path, Argument(help="Ending in .jsonl, .json, .csv or .tsv.")],
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write the cases for a spreadsheet or another tool."""
    o.emit(o.open_suite(suite).dataset.export(file, force=force), suite, json)


@app.command()
def add(
    from_trace: Annotated[
        str, Option(metavar="FILE", help="A Langfuse or OTLP file, a trace id, or RUN:CASE.")
    ],
    reason: o.Reason,
    expected: Annotated[str | None, Option(metavar="JSON", help="The right output.")] = None,
    rubric: Annotated[str | None, Option(help="What a judge should look for.")] = None,
    trace: Annotated[str | None, Option(metavar="ID", help="If the file holds several.")] = None,
    conversation: Annotated[
        bool, Option("--conversation", help="Take all turns of a chat log or a Langfuse session.")
    ] = False,
    id: Annotated[str | None, Option(help="The new case's id.")] = None,
    metadata: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Repeatable.")] = None,
    by: o.By = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Turn a trace into a case, without its personal data."""
    from msgspec import UNSET

    from samecase.datasets import parse_json

    try:
        expectation = UNSET if expected is None else parse_json(expected, "--expected")
    except UsageError as error:
        raise UsageError(f"""{error} Write a text as '"text"'.""") from None
    pairs = o.pairs("--metadata", metadata).items()
    added = o.open_suite(suite).dataset.add(
        from_trace,
        reason=reason,
        expected=expectation,
        rubric=rubric,
        trace=trace,
        conversation=conversation,
        id=id,
        metadata={key: each if each[1:] or key == "tags" else each[0] for key, each in pairs},
        by=by,
    )
    o.emit(added, suite, json)


@app.command()
def generate(
    kind: Annotated[str, Option(metavar="typing|edge|injection", help="What to vary.")],
    out: o.Out,
    count: Annotated[int, Option(metavar="N", help="How many cases.")] = 20,
    instruction: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="For edge: what to test.", show_default="the audit's gaps"),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="PROVIDER:NAME", help="For edge.", show_default="the first judge's"),
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="That model's server.")] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write new cases: typing slips, inputs that test an instruction, or injections."""
    generated = o.open_suite(suite).dataset.generate(
        out,
        kind=kind,
        count=count,
        instructions=instruction or (),
        model=model,
        base_url=base_url,
        force=force,
    )
    o.emit(generated, suite, json)


@app.command()
def lint(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Find duplicates, conflicts, leaks and other flaws. Exits with 1 on an error."""
    found = o.open_suite(suite).dataset.lint()
    o.emit(found, suite, json)
    raise Exit(found.exit_code)


@app.command()
def log(
    case: Annotated[str | None, Argument(help="Only what changed this case.")] = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Show the ledger: who changed what, when and why."""
    o.emit(o.open_suite(suite).dataset.log(case), suite, json)


@app.command()
def diff(
    start: Annotated[
        str | None, Argument(help="An entry, approved or git:REF.", show_default="the last record")
    ] = None,
    end: Annotated[str | None, Argument(help="The same.", show_default="the files")] = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Show how cases, evaluators and rules have changed."""
    o.emit(o.open_suite(suite).dataset.diff(start, end), suite, json)
