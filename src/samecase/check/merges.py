"""Finds out whether a part of the contract is the clean merge of versions that were recorded.

Two branches may each edit one evaluator and record that. Git merges the edits into a version that
nobody recorded, and after a squash or a rebase the history does not even show two branches. So this
takes the first branch's edit back, and looks whether the second branch's record is what remains.
"""

import os
from contextlib import suppress
from typing import Any

from samecase.content import digest, digest_bytes
from samecase.datasets.files import decoded
from samecase.errors import UsageError
from samecase.git import commits_before_edits, file_at, head_commit, merged, names_at
from samecase.ledger import FOLDER, Record
from samecase.ledger.contract import DATA
from samecase.model import Dataset, Terms
from samecase.scratch import scratch_folder
from samecase.suite import LoadedSuite, read_suite_file
from samecase.suite.contract import written_contract

_MOST_VERSIONS = 20

Version = dict[str, Any]
"""Like terms, but with a file's bytes in place of its hash."""


def is_merge_of_records(suite: LoadedSuite, key: str) -> bool:
    head = head_commit(suite.folder)
    return bool(head and key in suite.contract and _History(suite, key, head).is_recorded(0))


class _History:
    """The versions of one key, by their age. The work tree's is 0."""

    def __init__(self, suite: LoadedSuite, key: str, head: str) -> None:
        self._suite, self._key = suite, key
        self._records = {n: r for n, r in suite.ledger.of(Record).items() if key in r.changes}
        self._files = self._files_by_term()
        names = list(self._files.values()) or [suite.path.name]
        self._commits = [None, head, *commits_before_edits(suite.folder, names, _MOST_VERSIONS)]
        self._versions: dict[int, Version] = {}
        self._is_merge: dict[int, bool] = {}

    def is_recorded(self, age: int) -> bool:
        if age not in self._is_merge:
            self._is_merge[age] = self._has_own_record(age) or self._merges_records(age)
        return self._is_merge[age]

    def _has_own_record(self, age: int) -> bool:
        return self._matches(self._version(age), self._latest(self._entries(age)))

    def _merges_records(self, age: int) -> bool:
        version, entries = self._version(age), self._entries(age)
        for first in range(age + 1, len(self._commits)):
            if self._version(first) == version:
                continue
            if second := self._latest(entries - self._entries(first)):
                bases = map(self._version, range(first + 1, len(self._commits)))
                rests = (_without_edit(version, base, self._version(first)) for base in bases)
                if any(self._matches(rest, second) for rest in rests) and self.is_recorded(first):
                    return True
            if self._has_own_record(first):
                return False  # It has settled all that came before.
        return False

    def _entries(self, age: int) -> set[str]:
        if commit := self._commits[age]:
            return set(names_at(self._suite.folder, commit, FOLDER))
        return set(self._records)

    def _latest(self, entries: set[str]) -> Terms | None:
        terms = [r.changes[self._key] for name, r in self._records.items() if name in entries]
        return terms[-1] if terms else None

    def _files_by_term(self) -> dict[str, str]:
        """The path from the suite's folder, for each term that is the hash of a file."""
        suite, key = self._suite, self._key
        if key.startswith(DATA):
            return {"hash": key.removeprefix(DATA)}
        names = suite.contract[key] if key.startswith("evaluator_code:") else ()
        paths = {name: path for name in names if (path := suite.project.find(name))}
        return {name: os.path.relpath(path, suite.project.roots[0]) for name, path in paths.items()}

    def _version(self, age: int) -> Version:
        if age not in self._versions:
            commit = self._commits[age]
            contents = {term: self._read(commit, name) for term, name in self._files.items()}
            present = {term: data for term, data in contents.items() if data is not None}
            self._versions[age] = present if self._files else self._written(commit)
        return self._versions[age]

    def _read(self, commit: str | None, name: str) -> bytes | None:
        path, data = self._suite.folder / name, None
        if commit:
            data = file_at(self._suite.folder, commit, name)
        elif path.is_file():
            data = path.read_bytes()
        return data and data.replace(b"\r\n", b"\n")

    def _written(self, commit: str | None) -> Terms:
        with scratch_folder() as scratch, suppress(UsageError):
            (copy := scratch / "suite").write_bytes(
                self._read(commit, self._suite.path.name) or b""
            )
            return written_contract(read_suite_file(copy), Dataset(())).get(self._key, {})
        return {}

    def _matches(self, version: Version | None, terms: Terms | None) -> bool:
        if version is None or terms is None or version.keys() != terms.keys():
            return False
        return all(terms[term] in self._as_terms(value) for term, value in version.items())

    def _as_terms(self, value: Any) -> list[Any]:
        """A rubric is hashed as text, and any other file as bytes."""
        if not isinstance(value, bytes):
            return [value]
        hashes = [digest_bytes(value)]
        with suppress(UsageError):
            hashes.append(digest(decoded(value, self._suite.path)))
        return [hash[:12] for hash in hashes]


def _without_edit(version: Version, before: Version, after: Version) -> Version | None:
    """`None` if the version does not have that edit, or has edited the same place again."""
    rest = {}
    for term in version | before | after:
        now, old, new = (each.get(term) for each in (version, before, after))
        if old == new:
            rest[term] = now
        elif now == new:
            rest[term] = old
        elif isinstance(now, bytes) and isinstance(old, bytes) and isinstance(new, bytes):
            # If nothing is taken back, the edit was not there.
            if (text := _merged(now, new, old)) in (None, now):
                return None
            rest[term] = text
        else:
            return None
    return {term: value for term, value in rest.items() if value is not None}


def _merged(ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
    with scratch_folder() as scratch:
        paths = [scratch / name for name in ("ours", "base", "theirs")]
        for path, data in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(data)
        return merged(*paths)
