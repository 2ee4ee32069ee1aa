"""`review undo`. The ledger loses no entry: a new one takes the decision back."""

from contextlib import suppress

from samecase.commands.dataset.editing import set_expectations
from samecase.commands.record import author, require_reason
from samecase.commands.review.expectations import earlier_expectations
from samecase.commands.review.queue import decide_again, load_check
from samecase.compare.queue import Queue, Undone
from samecase.errors import UsageError, count
from samecase.ledger import Ledger, Record, Reviewed, Undo, entry_id
from samecase.workspace import Workspace


def undo_decision(
    workspace: Workspace, which: str | None, *, reason: str | None, by: str | None
) -> Undone:
    reason = require_reason("The decision was a mistake" if reason is None else reason)
    workspace.lock("contract")
    suite = workspace.suite
    name, decision = _find(suite.ledger, which)
    earlier, notes = earlier_expectations(workspace, name, decision)
    if earlier:
        notes.insert(
            0, f"The expectation of {count(len(earlier), 'case')} is as it was before `--keep`."
        )
    if not decision.kept and _has_a_record(suite.ledger, name):
        notes.append(
            "The cases were changed for the same reason, and this decision does not say how. "
            "They were left as they are: see `samecase dataset log`."
        )
    entry = Undo(
        at=suite.ledger.now(),
        by=author(workspace, by),
        reason=workspace.store.secrets.scrub(reason),
        decision=name,
    )
    entries = set_expectations(workspace, earlier, entry, is_foreign=False)
    return Undone(
        decision=entry_id(name),
        undone=f"{decision.by} {decision.summary}: {decision.reason}",
        queue=_queue(workspace, decision),
        notes=notes,
        entries=entries,
    )


def _find(ledger: Ledger, which: str | None) -> tuple[str, Reviewed]:
    """By its id or file, or else the latest that stands: on that case, or of all."""
    standing = ledger.decisions()
    for name, decision in ledger.of(Reviewed).items():
        if which and (which == entry_id(name) or which.endswith(name)):
            if name not in standing:
                raise UsageError(f"The decision {entry_id(name)} was taken back already.")
            return name, decision
    for name, decision in reversed(standing.items()):
        if which is None or which == decision.case or which in decision.group:
            return name, decision
    if which is None:
        raise UsageError("There is no decision to take back.")
    raise UsageError(
        f"No decision that stands has the id or the case {which!r}. `samecase dataset log` "
        "lists the ledger's entries."
    )


def _has_a_record(ledger: Ledger, name: str) -> bool:
    """Before format 3, this is the only sign of `--keep`."""
    decision, *later = list(ledger.entries.values())[list(ledger.entries).index(name) :]
    return any(
        isinstance(entry, Record) and (entry.by, entry.reason) == (decision.by, decision.reason)
        for entry in later[:1]
    )


def _queue(workspace: Workspace, decision: Reviewed) -> Queue | None:
    """Of the latest check of that agent. Another clone may have none."""
    store = workspace.store
    runs = {m.id for m in store.manifests() if m.variant.fingerprint == decision.fingerprint}
    for check in store.checks():
        if check.candidate in runs:
            with suppress(UsageError):  # It has no verdict, or today's rules do not fit it.
                return decide_again(workspace, load_check(workspace, check.id))
    return None
