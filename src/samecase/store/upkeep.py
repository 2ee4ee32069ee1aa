"""Finds damage in a store, and takes runs out of it."""

import sqlite3
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from samecase.content import digest_bytes
from samecase.errors import UsageError, count, describe
from samecase.model import Case, Check, Manifest, Result, Trace, Trial
from samecase.store.cases import may_have_version
from samecase.store.claims import Claims
from samecase.store.packing import UNREADABLE, hashes_in, unpack
from samecase.store.schema import connect, transaction

_MOST_PROBLEMS = 100
_PACKED = {
    "runs": ["manifest"],
    "checks": ["record", "decision"],
    "records": ["value"],
    "trials": ["trial", "traces"],
}


class Verified(Result):
    runs: int
    trials: int
    problems: list[str]

    @property
    def exit_code(self) -> int:
        return 4 if self.problems else 0


class Pruned(Result):
    removed: list[str]
    kept: int
    freed: int
    """Bytes."""
    dry_run: bool
    replies: int = 0
    """The stored model replies that were too old to be reused."""


def verify(path: Path) -> Verified:
    """Reads every row, as of one moment."""
    if not path.exists():
        raise UsageError(f"There is no {path}. Run `samecase check`, or name the suite.")
    result = Verified(runs=0, trials=0, problems=[])
    try:
        with closing(connect(path)) as db:
            db.execute("BEGIN")
            for problem in _Inspection(db, result).problems():
                result.problems.append(problem)
                if len(result.problems) == _MOST_PROBLEMS:
                    break
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        result.problems.append(f"the database: {error}")
    return result


class _Inspection:
    def __init__(self, db: sqlite3.Connection, result: Verified) -> None:
        self._db, self._result = db, result
        self._cases: dict[str, set[str]] = {}
        self._runs: dict[str, Manifest] = {}
        self._first_pass: Counter[str] = Counter()

    def problems(self) -> Iterator[str]:
        for (finding,) in self._db.execute("PRAGMA integrity_check"):
            yield from [f"the database: {finding}"] if finding != "ok" else ()
        inspections = {
            "text {0}": ("SELECT hash, data FROM blobs", self._blob),
            "dataset {0}": ("SELECT version, cases FROM datasets", self._dataset),
            "run {0}": ("SELECT id, manifest FROM runs", self._run),
            "check {0}": ("SELECT id, record, decision FROM checks", self._check),
            "record {0} {1}": ("SELECT kind, key, value FROM records", self._record),
            "run {0}, case {1}, trial {2}": ("SELECT * FROM trials", self._trial),
        }
        for place, (query, inspect) in inspections.items():
            for row in self._db.execute(query):
                try:
                    problem = inspect(*row)  # type: ignore[operator]
                except UNREADABLE as error:
                    problem = f"it cannot be read ({describe(error)})"
                if problem:
                    yield f"{place.format(*row)}: {problem}"
        for run in self._runs.values():
            planned = run.repeats * len(self._cases.get(run.dataset, ()))
            lost = planned - self._first_pass[run.id]
            if lost > 0 and run.finished and not (run.source or run.approval):
                yield f"run {run.id}: it finished, and now lacks {count(lost, 'trial')}"

    def _blob(self, hash: str, data: bytes) -> str | None:
        return None if digest_bytes(data) == hash else "it does not match its hash"

    def _dataset(self, version: str, packed: bytes) -> str | None:
        cases = msgspec.json.decode(zlib.decompress(packed), type=list[Case])
        self._cases[version] = {case.id for case in cases}
        return None if may_have_version(cases, version) else "its cases do not match its version"

    def _run(self, id: str, packed: bytes) -> str | None:
        self._result.runs += 1
        manifest = self._runs[id] = msgspec.json.decode(self._unpack(packed), type=Manifest)
        return None if manifest.dataset in self._cases else "its dataset is missing"

    def _check(self, id: str, record: bytes, decision: bytes | None) -> str | None:
        check = msgspec.json.decode(self._unpack(record), type=Check)
        if decision is not None:
            msgspec.json.decode(self._unpack(decision))
        return "its verdict is missing" if check.verdict and decision is None else None

    def _record(self, kind: str, key: str, packed: bytes) -> None:
        msgspec.json.decode(self._unpack(packed))

    def _trial(self, run: str, case: str, number: int, packed: bytes, traces: bytes) -> str | None:
        self._result.trials += 1
        if not (manifest := self._runs.get(run)):
            return "its run is missing"
        self._first_pass[run] += number < manifest.repeats
        trial = msgspec.json.decode(self._unpack(packed), type=Trial)
        msgspec.json.decode(self._unpack(traces), type=list[Trace])
        is_in_place = (trial.case_id, trial.number) == (case, number)
        is_known = case in self._cases.get(manifest.dataset, [case])
        return None if is_in_place and is_known else "it belongs to another case"

    def _unpack(self, packed: bytes) -> bytes:
        return unpack(packed, self._text)

    def _text(self, hash: str) -> bytes:
        if row := self._db.execute("SELECT data FROM blobs WHERE hash = ?", [hash]).fetchone():
            return bytes(row[0])
        raise LookupError(f"the text {hash[:8]} is missing")


def remove(
    path: Path, runs: Collection[str], checks: Collection[str], among: Collection[Manifest]
) -> int:
    """Removes them, with the cases and texts that only they used. Gives the bytes freed."""
    datasets = {m.dataset for m in among} - {m.dataset for m in among if m.id not in runs}
    with closing(connect(path)) as db:
        size = _size(db)
        with transaction(db):
            # A command claims its run before it stores anything, so none is halfway.
            (stored,) = db.execute("SELECT count(*) FROM runs").fetchone()
            if stored != len(among) or not Claims(path.with_name("claims")).are_all_free():
                raise UsageError("Another command is adding to a run. Prune when it has ended.")
            ids = [[run] for run in runs]
            db.executemany("DELETE FROM trials WHERE run = ?", ids)
            db.executemany("DELETE FROM checks WHERE id = ?", [[check] for check in checks])
            db.executemany("DELETE FROM runs WHERE id = ?", ids)
            db.executemany(
                "DELETE FROM records WHERE key = :run OR kind GLOB 'langfuse/sent/*/' || :run",
                [{"run": run} for run in runs],
            )
            db.executemany("DELETE FROM datasets WHERE version = ?", [[v] for v in datasets])
            unused = {hash for (hash,) in db.execute("SELECT hash FROM blobs")}
            for table, columns in _PACKED.items():
                for row in db.execute(f"SELECT {', '.join(columns)} FROM {table}"):
                    for packed in filter(None, row):
                        with suppress(*UNREADABLE):  # A damaged value has no use for its texts.
                            unused.difference_update(hashes_in(packed))
            db.executemany("DELETE FROM blobs WHERE hash = ?", [[hash] for hash in unused])
        # This needs room for a copy. Without it, later runs reuse the pages.
        with suppress(sqlite3.OperationalError):
            db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return max(0, size - _size(db))


def _size(db: sqlite3.Connection) -> int:
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(db.execute(query).fetchone()[0])
