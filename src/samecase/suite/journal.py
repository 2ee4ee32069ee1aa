"""Writes the file of cases and its entries in the ledger: all of them, or none.

All are drafted first, so a full disk changes nothing. Replacing the cases then decides it. If the
process dies before the entries have followed, the next command adds them from the journal.
The caller holds the lock on the contract.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from samecase.datasets.writing import draft_of, drafted, write_file
from samecase.ledger import AnyEntry, Ledger, case_terms
from samecase.model import Contract
from samecase.suite.loaded import LoadedSuite


class _Journal(msgspec.Struct):
    process: int
    cases: Contract
    """The new terms of each case that changes, by its id."""
    entries: list[AnyEntry]


def journal_path(suite: LoadedSuite) -> Path:
    return suite.folder / ".samecase" / "journal.json"


def write_together(
    suite: LoadedSuite, cases: bytes, changed: Sequence[str], entries: Sequence[AnyEntry]
) -> list[Path]:
    """`suite` has assumed these cases. Gives the entries' files."""
    terms = {id: case_terms(suite.dataset.cases[id]) for id in changed}
    files = dict(map(suite.ledger.file_of, entries))
    write_file(journal_path(suite), msgspec.json.encode(_Journal(os.getpid(), terms, [*entries])))
    try:
        with ExitStack() as drafts:
            # The last to be drafted is the first to take its place.
            for path, data in (*files.items(), (suite.cases_path, cases)):
                drafts.enter_context(drafted(path)).write_bytes(data)
    except BaseException:
        recover(suite)
        raise
    journal_path(suite).unlink()
    suite.ledger = Ledger(suite.folder)
    return list(files)


def recover(suite: LoadedSuite) -> None:
    """Ends an interrupted write. It only ever adds entries, so later edits are safe."""
    if not (path := journal_path(suite)).exists():
        return
    journal = msgspec.json.decode(path.read_bytes(), type=_Journal)
    files = dict(map(suite.ledger.file_of, journal.entries))
    for target in (*files, suite.cases_path):
        draft_of(target, journal.process).unlink(missing_ok=True)
    suite.forget_cases()
    is_there = suite.cases_path.is_file() and suite.cases_path.read_bytes().strip()
    today = suite.dataset.cases if is_there else {}
    if any(id in today and case_terms(today[id]) == terms for id, terms in journal.cases.items()):
        for target, data in files.items():
            write_file(target, data)
    path.unlink()
    suite.ledger = Ledger(suite.folder)
