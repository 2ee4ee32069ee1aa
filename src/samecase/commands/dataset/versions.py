"""One case's history with its values. The ledger has only hashes, so they come from elsewhere."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from samecase.datasets.cases import cases_in
from samecase.errors import UsageError
from samecase.git import commit_that_added, file_at
from samecase.ledger import Record, case_terms
from samecase.model import Case, Dataset, Terms
from samecase.workspace import Workspace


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
    if (today and case_terms(today)) != suite.ledger.contract().get(key):
        versions.append(Version(None, today is None, today))
    if not versions:
        raise UsageError(f"There is no case {id!r}, and the ledger has never had one.")
    return versions[::-1]


def _found(workspace: Workspace, id: str, entry: str, terms: Terms | None) -> Case | None:
    known = (cases.cases.get(id) for cases in known_cases(workspace, entry)) if terms else ()
    return next((case for case in known if case and case_terms(case) == terms), None)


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
