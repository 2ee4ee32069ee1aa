"""Finds a stored check, and the runs behind it."""

import os

from samecase.compare.conditions import changed_files
from samecase.errors import UsageError
from samecase.model import Check, Manifest, Run, Verdict
from samecase.sides import (
    find_manifest,
    parse_side,
    read_approved,
    stored_pair,
    stored_run,
)
from samecase.store import Store
from samecase.workspace import Workspace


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


def check_to_resume(
    workspace: Workspace, baseline: str | None, candidate: str | None
) -> Check | None:
    """The latest that stopped and was not done again since, or else the latest."""
    selection = workspace.options.selection
    checks = [
        check
        for check in workspace.store.checks()
        if check.command == "check"
        and baseline in (None, check.baseline, check.names[0])
        and candidate in (None, check.candidate, check.names[1])
        and selection.shard in (None, check.selection.shard)
    ]
    if selection.cases or selection.where:
        checks = [check for check in checks if check.selection == selection] or checks
    for at, check in enumerate(checks):
        if check.state != "finished" and not any(_repeats(later, check) for later in checks[:at]):
            return check
    return next(iter(checks), None)


def _repeats(later: Check, check: Check) -> bool:
    """Whether it has done all that the other check set out to do."""
    has_same_sides = later.names == check.names or later.runs == check.runs
    has_its_cases = later.selection == check.selection or not later.selection
    return later.state == "finished" and has_same_sides and has_its_cases


def earlier_checks(store: Store, check: Check, baseline: Run, candidate: Run) -> list[Check]:
    """Those of the same two versions, the worst first."""
    manifests = {run.id: run for run in store.manifests()}

    def is_same_version(id: str, now: Manifest) -> bool:
        if not (then := manifests.get(id)) or not now.variant.fingerprint:
            return id == now.id
        return then.variant.fingerprint == now.variant.fingerprint and not changed_files(then, now)

    earlier = [
        other
        for other in store.checks()
        if other.command == "check"
        and other.created < check.created
        and other.runs != check.runs
        and not other.selection.shard
        and len(other.runs) == 2
        and all(map(is_same_version, other.runs, (baseline.manifest, candidate.manifest)))
    ]
    return sorted(earlier, key=lambda other: (other.verdict or Verdict.INVALID).rank)
