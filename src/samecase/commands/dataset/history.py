"""`dataset log` and `diff`, and the earlier versions of a case."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from samecase.check.contract import contract_at
from samecase.commands.record import RECORDED_CASES
from samecase.datasets.cases import cases_in
from samecase.errors import UsageError
from samecase.git import commit_that_added, file_at
from samecase.ledger import Approval, Record, case_terms
from samecase.ledger.results import History, Logged, Recorded
from samecase.model import Case, Contract, Dataset, Terms
from samecase.sides import CommitRef, parse_side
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


class Version(NamedTuple):
    record: Record | None
    """`None` for a change that is not recorded yet."""
    is_removed: bool
    case: Case | None
    """`None` also if neither the store nor git has that version."""


def case_versions(workspace: Workspace, id: str) -> list[Version]:
    """The newest first."""
    suite, key = workspace.suite, f"case:{id}"
    versions = [
        Version(
            record, record.changes[key] is None, _found(workspace, id, name, record.changes[key])
        )
        for name, record in suite.ledger.of(Record).items()
        if key in record.changes
    ]
    today = suite.dataset.cases.get(id)
    if suite.contract.get(key) != suite.ledger.contract().get(key):
        versions.append(Version(None, today is None, today))
    if not versions:
        raise UsageError(f"There is no case {id!r}, and the ledger has never had one.")
    return versions[::-1]


def _found(workspace: Workspace, id: str, entry: str, terms: Terms | None) -> Case | None:
    known = (cases.cases.get(id) for cases in known_cases(workspace, entry)) if terms else ()
    recorded = (c for c in workspace.store.records(RECORDED_CASES, Case).values() if c.id == id)
    return next(
        (case for case in chain(recorded, known) if case and case_terms(case) == terms), None
    )


def known_cases(workspace: Workspace, entry: str) -> Iterator[Dataset]:
    """Today's, the store's, and those in git from when the ledger got this entry."""
    suite, store = workspace.suite, workspace.store
    yield suite.dataset
    for version in dict.fromkeys(manifest.dataset for manifest in store.manifests()):
        yield store.dataset(version)
    added = commit_that_added(suite.ledger.folder / entry)
    for commit in [added, f"{added}^"] if added else ["HEAD"]:
        data = file_at(suite.folder, commit, suite.file.dataset)
        with suppress(UsageError):
            yield cases_in(data or b"", suite.cases_path)
