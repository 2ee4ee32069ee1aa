"""`record`: writes the changes to the contract into the ledger."""

import getpass
from collections.abc import Sequence

from samecase.check.contract import shared_reads
from samecase.errors import UsageError
from samecase.git import user_name
from samecase.ledger import Entry, Record
from samecase.ledger.results import Recorded
from samecase.model.files import NOT_COMPARED
from samecase.workspace import Workspace


def author(workspace: Workspace, by: str | None) -> str:
    return (by or "").strip() or user_name(workspace.suite.folder) or getpass.getuser()


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError('The reason is empty. Say why: --reason "…".')
    return reason.strip()


def record(workspace: Workspace, reason: str, by: str | None) -> Recorded:
    workspace.lock("contract")
    entry, ledger = new_record(workspace, reason, by), workspace.suite.ledger
    if not entry.changes:
        return Recorded(entry=None, amendments=[])
    before = ledger.contract()
    path = ledger.append(entry)
    return Recorded(entry=str(path), amendments=ledger.explained(before, ledger.contract()))


def new_record(
    workspace: Workspace,
    reason: str,
    by: str | None,
    *,
    only: Sequence[str] | None = None,
    after: Sequence[Entry] = (),
) -> Record:
    """`only` has the keys of a command that must not vouch for other changes."""
    reason, suite = workspace.store.secrets.scrub(require_reason(reason)), workspace.suite
    ledger, today = suite.ledger, suite.contract | suite.data_terms(_evaluator_data(workspace))
    before = ledger.contract()
    changes = {k: today.get(k) for k in today | before if before.get(k) != today.get(k)}
    if only:
        changes = {key: today[key] for key in only}
    return Record(at=ledger.now(after), by=author(workspace, by), reason=reason, changes=changes)


def _evaluator_data(workspace: Workspace) -> list[str]:
    """The files that the evaluators read in the latest run that called them."""
    runs = (run for run in workspace.store.current_manifests() if not run.approval)
    latest = next((run for run in runs if run.finished or run.reads.evaluators), None)
    read = shared_reads(workspace, latest).evaluators if latest else {}
    return [name for name, hash in read.items() if hash != NOT_COMPARED]
