"""`check --resume`."""

from pathlib import Path

from samecase.commands.check.request import Request
from samecase.commands.sides import resumed_side, stored_side
from samecase.commands.workspace import Workspace
from samecase.datasets import read_results
from samecase.errors import age
from samecase.model import Check
from samecase.runner import Side


def check_to_resume(workspace: Workspace, request: Request) -> Check | None:
    """The latest that stopped and was not done again since, or else the latest."""
    checks = [check for check in workspace.store.checks() if _is_meant(check, request)]
    if request.selection.cases or request.selection.where:
        checks = [check for check in checks if check.selection == request.selection] or checks
    if not checks:
        workspace.notes.append("There was no check to resume, so this is a new one.")
        return None
    for at, check in enumerate(checks):
        if check.state != "finished" and not any(_repeats(later, check) for later in checks[:at]):
            return check
    return checks[0]


def resume(workspace: Workspace, check: Check, request: Request) -> tuple[Side, Side]:
    manifests = {manifest.id: manifest for manifest in workspace.store.manifests()}

    def reopened(run: str, name: str) -> Side:
        if not (manifest := manifests.get(run)):
            return Side(read_results(Path(run), workspace.suite.metrics))
        is_given_by_id = run.startswith(name) or run in (request.baseline, request.candidate)
        if manifest.source or (is_given_by_id and manifest.finished):
            return stored_side(workspace, manifest)
        return resumed_side(workspace, manifest, request.selection, request.repeats)

    before, after = map(reopened, check.runs, check.names)
    named = f"{check.id} ({' against '.join(check.names)}), which began {age(check.created)} ago"
    if check.state == "finished":
        workspace.caveats.append(
            f"The check {named}, had already finished. Its stored trials are used, and were not "
            "run again. For new trials, leave out --resume."
        )
    else:
        workspace.notes.append(f"This goes on with the check {named}.")
    check.selection = after.run.manifest.selection
    check.common |= request.common
    check.locked |= request.locked
    return before, after


def _is_meant(check: Check, request: Request) -> bool:
    return (
        check.command == "check"
        and request.baseline in (None, check.baseline, check.names[0])
        and request.candidate in (None, check.candidate, check.names[1])
        and request.selection.shard in (None, check.selection.shard)
    )


def _repeats(later: Check, check: Check) -> bool:
    """Whether it has done all that the other check set out to do."""
    has_same_sides = later.names == check.names or later.runs == check.runs
    has_its_cases = later.selection == check.selection or not later.selection
    return later.state == "finished" and has_same_sides and has_its_cases
