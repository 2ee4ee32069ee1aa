"""Stored checks, and the runs behind them."""

import os

from samecase.commands.sides import (
    find_manifest,
    parse_side,
    read_approved,
    stored_pair,
    stored_run,
)
from samecase.commands.workspace import Workspace
from samecase.errors import UsageError
from samecase.model import Check, Run


def new_check_id() -> str:
    return os.urandom(4).hex()


def find_check(workspace: Workspace, name: str | None, *, decided: bool = True) -> Check:
    """The latest, the one with that id, or the latest one of that candidate."""
    checks = workspace.store.checks()
    if name is not None and (named := [check for check in checks if check.id == name]):
        checks = named
    elif name is not None:
        run = find_manifest(workspace, parse_side(name, workspace.suite)).id
        checks = [check for check in checks if check.candidate == run]
    for check in checks:
        if not check.selection.shard and (check.verdict or not decided):
            return check
    raise UsageError(
        f"There is no verdict{f' on {name}' if name else ''} yet. Run `samecase check`."
    )


def checked_runs(workspace: Workspace, check: Check) -> tuple[Run, Run]:
    if not check.approval:
        return stored_pair(workspace, *check.runs)
    candidate = stored_run(workspace, check.candidate)
    return read_approved(workspace, check.approval, candidate.dataset), candidate
