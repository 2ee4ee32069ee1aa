"""Opens the database and brings it to the current format.

Each migration takes it from one format to the next. A released one is never edited.
"""

import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from samecase.errors import UsageError
from samecase.model import Manifest
from samecase.store.old_formats import (
    Json,
    checks_in,
    upgraded_check,
    upgraded_decision,
    upgraded_manifest,
    upgraded_traces,
    upgraded_trial,
)
from samecase.store.packing import pack, unpack

T = TypeVar("T")
_DAMAGE = (msgspec.DecodeError, zlib.error, TypeError, ValueError, LookupError, AttributeError)

_TABLES = """
CREATE TABLE blobs (hash TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE datasets (version TEXT PRIMARY KEY, cases BLOB NOT NULL);
CREATE TABLE prompts (
    param TEXT NOT NULL,
    version INTEGER NOT NULL,
    hash TEXT NOT NULL,
    path TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (param, version),
    UNIQUE (param, hash)
);
CREATE TABLE records (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (kind, key)
);
CREATE TABLE runs (id TEXT NOT NULL UNIQUE, manifest BLOB NOT NULL);
CREATE TABLE trials (
    run TEXT NOT NULL,
    case_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    trial BLOB NOT NULL,
    traces BLOB NOT NULL,
    UNIQUE (run, case_id, number)
)
"""
_WAIT_SECONDS = 60


def _create_tables(db: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";"):
        db.execute(statement)


def _add_checks(db: sqlite3.Connection) -> None:
    def read(query: str, kind: type[T]) -> list[T]:
        """A damaged row stays where it is, for `store verify` to report."""
        values = []
        for (packed,) in db.execute(query).fetchall():
            with suppress(*_DAMAGE):
                values.append(msgspec.json.decode(unpack(packed, partial(_blob, db)), type=kind))
        return values

    db.execute("CREATE TABLE checks (id TEXT NOT NULL UNIQUE, record BLOB NOT NULL, decision BLOB)")
    manifests = read("SELECT manifest FROM runs ORDER BY rowid", Manifest)
    decisions = read("SELECT value FROM records WHERE kind = 'decision' ORDER BY rowid", Json)
    blobs: dict[str, bytes] = {}
    for check, decision in checks_in(manifests, decisions):
        record = pack(msgspec.json.encode(check), blobs)
        verdict = decision and pack(msgspec.json.encode(decision), blobs)
        db.execute("INSERT INTO checks VALUES (?, ?, ?)", [check.id, record, verdict])
        if decision:
            db.execute("DELETE FROM records WHERE kind = 'decision' AND key = ?", [check.candidate])
    db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())


def _add_concerns(db: sqlite3.Connection) -> None:
    columns: dict[tuple[str, str], Callable[[Any], Any]] = {
        ("runs", "manifest"): upgraded_manifest,
        ("checks", "record"): upgraded_check,
        ("checks", "decision"): upgraded_decision,
        ("trials", "trial"): upgraded_trial,
        ("trials", "traces"): upgraded_traces,
    }
    blobs: dict[str, bytes] = {}
    for (table, column), upgraded in columns.items():
        changed = []
        for row, packed in db.execute(f"SELECT rowid, {column} FROM {table}"):
            # A damaged row stays where it is, for `store verify` to report.
            with suppress(*_DAMAGE):
                old = msgspec.json.decode(unpack(packed, partial(_blob, db)))
                if (new := upgraded(old)) != old:
                    changed.append((pack(msgspec.json.encode(new), blobs), row))
        db.executemany(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed)
    db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())


def _blob(db: sqlite3.Connection, hash: str) -> bytes:
    return bytes(db.execute("SELECT data FROM blobs WHERE hash = ?", [hash]).fetchone()[0])


MIGRATIONS = [_create_tables, _add_checks, _add_concerns]
"""The format's version is the number of those that have been applied."""


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
    version = _version(db)
    if version > len(MIGRATIONS):
        raise UsageError(
            f"{path} was written by a newer samecase (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade samecase. The store was not changed."
        )
    use_wal(db)
    # A commit then survives the death of the process without waiting for the disk.
    db.execute("PRAGMA synchronous = NORMAL")
    if version < len(MIGRATIONS):
        with transaction(db):
            # Another command may have migrated it while this one waited for the lock.
            for migrate in MIGRATIONS[_version(db) :]:
                migrate(db)
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def use_wal(db: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock, which two commands can want when a store is new.
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
