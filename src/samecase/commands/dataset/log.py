"""`dataset log`: the ledger's entries."""

from samecase.ledger.results import History, Logged
from samecase.workspace import Workspace


def history(workspace: Workspace, case: str | None = None) -> History:
    ledger = workspace.suite.ledger
    changes, entries = ledger.history(), []
    for name, entry in reversed(ledger.entries.items()):
        made = [
            a for a in changes.get(name, []) if case is None or (a.part, a.name) == ("case", case)
        ]
        if made or case is None:
            entries.append(
                Logged(
                    entry=name,
                    at=entry.at,
                    by=entry.by,
                    reason=entry.reason,
                    summary=entry.summary,
                    amendments=made,
                )
            )
    return History(entries=entries)
