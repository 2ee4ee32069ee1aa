"""`record`: writes the changes to the contract into the ledger."""

import getpass

from samecase.commands.workspace import Workspace
from samecase.errors import UsageError
from samecase.git import user_name
from samecase.ledger import Record
from samecase.ledger.results import Recorded


def author(workspace: Workspace, by: str | None) -> str:
    return (by or "").strip() or user_name(workspace.suite.folder) or getpass.getuser()


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError('The reason is empty. Say why: --reason "…".')
    return reason.strip()


def record(
    workspace: Workspace, reason: str, by: str | None, *, only: str | None = None
) -> Recorded:
    """`only` is one key, for a command that must not vouch for other changes."""
    reason, suite = workspace.store.secrets.scrub(require_reason(reason)), workspace.suite
    workspace.lock("contract")
    ledger, today = suite.ledger, suite.contract
    before = ledger.contract()
    changes = {k: today.get(k) for k in today | before if before.get(k) != today.get(k)}
    if only:
        changes = {only: today[only]}
    if not changes:
        return Recorded(entry=None, amendments=[])
    path = ledger.append(
        Record(at=ledger.now(), by=author(workspace, by), reason=reason, changes=changes)
    )
    return Recorded(entry=str(path), amendments=ledger.explained(before, ledger.contract()))
