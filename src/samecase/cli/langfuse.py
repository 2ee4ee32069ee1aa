"""`samecase langfuse`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from samecase.cli import options as o
from samecase.errors import UsageError

app = Typer(help="Send to Langfuse, and fetch from it.", no_args_is_help=True)
pull = Typer(help="Fetch a dataset, a prompt, an experiment or traces.", no_args_is_help=True)
app.add_typer(pull, name="pull")

Tags = Annotated[list[str] | None, Option("--tag", help="With any of these tags. Repeatable.")]
Score = Annotated[
    str | None, Option(metavar="CONDITION", help="Such as thumbs=0 or 'quality<0.5'.")
]


@app.command()
def doctor(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Check the address, versions and keys, and read back a trace with a score."""
    o.emit(diagnosis := o.open_suite(suite).langfuse.doctor(), suite, json)
    raise Exit(diagnosis.exit_code)


@app.command()
def sync(
    force: Annotated[bool, Option("--force", help="Overwrite edits made on the server.")] = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Send the prompts and the cases. Exits with 3 if the server has edits of its own."""
    o.emit(synced := o.open_suite(suite).langfuse.sync(force=force), suite, json)
    raise Exit(synced.exit_code)


@app.command()
def push(
    runs: Annotated[list[str] | None, Argument(show_default="all")] = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Send what the server lacks, and read it back. Exits with 4 if anything is missing."""
    o.emit(pushed := o.open_suite(suite).langfuse.push(*runs or ()), suite, json)
    raise Exit(pushed.exit_code)


@pull.command()
def dataset(
    name: Annotated[str | None, Argument(show_default="the suite's")] = None,
    version: Annotated[
        str | None, Option(metavar="TIME", help="As it was then: 2026-12-01T09:00Z.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", show_default="the suite's cases")] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write a dataset as cases."""
    try:
        then = datetime.fromisoformat(version) if version else None
    except ValueError:
        raise UsageError(f"--version {version}: give a time, such as 2026-12-01T09:00Z.") from None
    langfuse = o.open_suite(suite).langfuse
    o.emit(langfuse.pull_dataset(name, version=then, out=out, force=force), suite, json)


@pull.command()
def prompt(
    name: str,
    out: o.Out,
    version: Annotated[int | None, Option(metavar="N")] = None,
    label: Annotated[str | None, Option(show_default="production")] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write a prompt to a file."""
    langfuse = o.open_suite(suite).langfuse
    o.emit(langfuse.pull_prompt(name, out, version=version, label=label, force=force), suite, json)


@pull.command()
def experiment(
    experiment: Annotated[str, Argument(help="Its name or id.")],
    range: o.Range = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Write a results file instead.")
    ] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Store an experiment as a run, for compare and gate."""
    langfuse = o.open_suite(suite).langfuse
    pulled = langfuse.pull_experiment(experiment, range=range or (0.0, 1.0), out=out, force=force)
    o.emit(pulled, suite, json)


@pull.command()
def traces(
    out: o.Out,
    ids: Annotated[list[str] | None, Argument()] = None,
    tag: Tags = None,
    score: Score = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, show_default="all")] = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write production traces to a file, for `dataset add --from-trace`."""
    pulled = o.open_suite(suite).langfuse.pull_traces(
        out, ids or (), tags=tag or (), score=score, limit=limit, force=force
    )
    o.emit(pulled, suite, json)


@pull.command()
def cases(
    reason: o.Reason,
    tag: Tags = None,
    score: Score = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="The most new cases.")] = 50,
    by: o.By = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Add bad production traces to the suite, redacted, for a person to confirm."""
    langfuse = o.open_suite(suite).langfuse
    pulled = langfuse.pull_cases(reason=reason, tags=tag or (), score=score, limit=limit, by=by)
    o.emit(pulled, suite, json)
