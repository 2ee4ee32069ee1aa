"""A new check."""

from datetime import UTC, datetime
from functools import partial

from samecase.commands.check.request import Request
from samecase.commands.sides import Reference, Runnable, open_side, parse_side, reused_side
from samecase.commands.verdict import new_check_id
from samecase.commands.workspace import Workspace
from samecase.errors import UsageError
from samecase.model import Check
from samecase.model.checks import METHOD
from samecase.runner import Side


def start(workspace: Workspace, request: Request) -> tuple[Check, tuple[Side, Side]]:
    baseline = _parsed(workspace, request.baseline or "baseline")
    candidate = _parsed(workspace, request.candidate or "candidate")
    opened = partial(open_side, workspace, selection=request.selection, common=request.common)
    before = opened(baseline, beside=candidate)
    if request.reuse_baseline and not before.run.trials:
        before = reused_side(workspace, before)
    after = opened(candidate, beside=baseline)
    check = Check(
        id=new_check_id(),
        created=datetime.now(UTC),
        baseline=before.run.id,
        candidate=after.run.id,
        names=(baseline.text, candidate.text),
        selection=request.selection,
        common=request.common,
        locked=request.locked,
        method=METHOD if before.agent and after.agent else 1,
        has_stored_baseline=bool(before.run.trials) and not after.run.trials,
    )
    return check, (before, after)


def _parsed(workspace: Workspace, name: str) -> Reference:
    suite = workspace.suite
    reference = parse_side(name, suite)
    if name in ("baseline", "candidate") and not isinstance(reference, Runnable):
        raise UsageError(
            f"{suite.path} has no variant {name!r}; it has {', '.join(suite.variant_names)}. "
            "Name both sides: `samecase check BASELINE CANDIDATE`."
        )
    return reference
