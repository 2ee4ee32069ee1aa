"""A check as it stands now: its verdict under today's ledger, and whether it is still running."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from samecase.check.context import ledger_state
from samecase.check.records import checked_runs
from samecase.check.verdict import LoadedCheck
from samecase.content import digest
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import Check, Manifest
from samecase.report.pages.rendering import url
from samecase.store import Store
from samecase.viewer import memory
from samecase.workspace import Workspace

_FOLLOWED = 10


class Standing(NamedTuple):
    check: Check
    decision: Decision
    notices: list[str]
    newer: Check | None


def standing(workspace: Workspace, check: Check) -> Standing:
    """Of a check that has a verdict. It is what `samecase gate` would say. Nothing is stored."""
    store, notices = workspace.store, []
    decision = stored = store.decision(check, Decision)
    manifests = [manifest for manifest in store.manifests() if manifest.id in check.runs]
    today = ledger_state(workspace.suite)

    def decide_again() -> Decision:
        return LoadedCheck.of_stored(
            workspace, replace(check), checked_runs(workspace, check)
        ).decision()

    if (state := progress(store, check)) == "running":
        notices.append("This check is running again. The verdict below is its last one.")
    elif is_outdated(stored, manifests):
        notices.append(
            "This verdict is outdated: a run has been resumed or scored again since. For today's, "
            f"run `samecase gate {check.id}`."
        )
    elif check.ledger != today and _has_only_stored_runs(check, manifests):
        try:
            decision = memory.of_runs(store, manifests, (check.id, today), decide_again)
        except UsageError as error:
            notices.append(f"This verdict may be outdated, and cannot be given again: {error}")
    if state == "interrupted" or (state == "ended" and stored.stopped):
        command = "sweep" if check.sweep else "check"
        notices.append(f"This check did not finish. To go on: `samecase {command} --resume`.")
    if decision.verdict is not stored.verdict:
        notices.append(
            f"The check ended with {stored.verdict}. The ledger or the rules have changed since, "
            "and this is the verdict with them."
        )
    return Standing(check, decision, notices, newer(store, check))


def newer(store: Store, check: Check) -> Check | None:
    later = (c for c in store.checks() if c.created > check.created and not c.selection.shard)
    later = (c for c in later if not check.sweep or c.sweep != check.sweep)
    return max(later, key=lambda c: c.created, default=None)


def _has_only_stored_runs(check: Check, manifests: Sequence[Manifest]) -> bool:
    """Any site can link to a page, so no page reads a results file."""
    return set(check.runs[bool(check.approval) :]) <= {manifest.id for manifest in manifests}


def between(store: Store, baseline: str, candidate: str, id: str | None = None) -> Check | None:
    """The check with that id, or else the latest one of these two runs."""
    own = (c for c in store.checks() if c.runs == (baseline, candidate) and id in (None, c.id))
    return next((check for check in own if check.verdict), None)


def progress(store: Store, check: Check) -> Literal["running", "interrupted", "ended"]:
    if check.state != "started":
        return "ended"
    return "running" if store.is_claimed(check.candidate) else "interrupted"


def pulse(workspace: Workspace) -> str:
    """Changes whenever a page that follows along would."""
    store = workspace.store
    unfinished = [m.id for m in store.current_manifests()[:_FOLLOWED] if store.is_claimed(m.id)]
    entries = sorted(path.name for path in workspace.suite.ledger.folder.glob("*.json"))
    return digest([store.pulse(), unfinished, entries])


def address(check: Check) -> str:
    path = "/compare" if check.verdict else "/cases"
    return url(path, run=list(check.runs), check=check.id)


def is_outdated(decision: Decision, manifests: Sequence[Manifest]) -> bool:
    """Whether one of its runs has since been resumed, or given other scores."""
    sides = {side.run: side for side in (decision.baseline, decision.candidate)}
    return not decision.left_out and any(
        (known := sides[m.id].metrics.get(name)) is None
        or known.mean != m.known_means.get(name)
        or known.version not in ("", m.metrics[name].version)
        for m in manifests
        if m.id in sides and m.known_means
        for name in m.metrics
    )
