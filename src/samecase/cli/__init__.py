"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from copy import copy

from typer import Typer

from samecase.cli import datasets, evidence, langfuse, looking, people, store
from samecase.cli.commands import app
from samecase.cli.process import run_program

__all__ = ["main"]

app.registered_commands += looking.app.registered_commands
app.add_typer(evidence.app)
app.add_typer(store.app)
app.add_typer(datasets.app, name="dataset")
app.add_typer(people.judge, name="judge")
app.add_typer(people.review, name="review")
app.add_typer(langfuse.app, name="langfuse")


def main() -> None:
    run_program(_only(sys.argv[1:2]) or app)


def _only(name: list[str]) -> Typer | None:
    """Typer builds every command that it is given, so it is given just the one that is named."""
    wanted = [c for c in app.registered_commands if c.callback and [c.callback.__name__] == name]
    smaller = copy(app)
    smaller.registered_commands, smaller.registered_groups = wanted, []
    return smaller if wanted else None
