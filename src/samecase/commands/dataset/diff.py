"""`dataset diff`: how the contract changed between two points."""

from samecase.check.contract import contract_at
from samecase.errors import UsageError
from samecase.ledger import Approval
from samecase.ledger.results import Recorded
from samecase.model import Contract
from samecase.sides import CommitRef, parse_side
from samecase.workspace import Workspace


def diff(workspace: Workspace, start: str | None, end: str | None) -> Recorded:
    """Between two points of history; by default, from the ledger's end to the files."""
    suite = workspace.suite
    before = _at(workspace, start) if start else suite.ledger.contract()
    after = _at(workspace, end) if end else suite.contract
    return Recorded(entry=None, amendments=suite.ledger.explained(before, after))


def _at(workspace: Workspace, point: str) -> Contract:
    ledger = workspace.suite.ledger
    side = parse_side(point, workspace.suite)
    if isinstance(side, CommitRef) and side.revision is not None:
        if (contract := contract_at(workspace, side.resolve(workspace.suite.folder))) is None:
            raise UsageError(f"{point} has no suite and cases that can be read. Name another.")
        return contract
    if point == "approved" and (approvals := ledger.of(Approval)):
        return list(approvals.values())[-1].contract
    names = list(ledger.entries)
    if len(found := [at for at, name in enumerate(names) if point in name]) != 1:
        raise UsageError(
            f"{point!r} is not one entry of the ledger, `approved` or git:REF. "
            "`samecase dataset log` lists the entries."
        )
    return ledger.contract(names[: found[0] + 1])
