"""Looking after the store, and merging shards into it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from samecase.cli import options as o

app = Typer()
store = Typer(help="Verify or prune the stored runs.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(store, name="store")


@app.command()
def merge(
    bundles: Annotated[list[Path], Argument(help="What each shard exported.")],
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Make whole runs of shards. `check --resume` then gives the verdict."""
    o.emit(o.open_suite(suite).merge(*bundles), suite, json)


@store.command()
def verify(suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Read every run, trial and trace. Exits with 4 if any is damaged."""
    verified = o.open_suite(suite).store.verify()
    o.emit(verified, suite, json)
    raise Exit(verified.exit_code)


@store.command()
def prune(
    keep: Annotated[int | None, Option(metavar="N", help="Spare so many of the newest.")] = None,
    older_than: Annotated[float | None, Option(metavar="DAYS", help="Spare younger runs.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Remove old runs, and model replies that are too old to be reused.

    Approved and labelled runs stay, as do the baselines of those that stay.
    """
    pruned = o.open_suite(suite).store.prune(keep=keep, older_than=older_than, dry_run=dry_run)
    o.emit(pruned, suite, json)
