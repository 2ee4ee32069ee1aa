"""Stored model replies. They are no evidence, so they have a file of their own, which CI caches."""

import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from samecase.content import as_json
from samecase.model.replies import StoredReply
from samecase.store.packing import compress
from samecase.store.schema import transaction, use_wal
from samecase.traffic.reply_file import let_go, parts_in, unpacked

REPLIES = "replies/replies-1.sqlite"
"""A format that an earlier release would misread gets a new name."""
_TABLES = """
CREATE TABLE IF NOT EXISTS salt (only INTEGER PRIMARY KEY, salt TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS replies (
    case_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    at REAL NOT NULL,
    reply BLOB NOT NULL,
    UNIQUE (case_id, number, key)
);
CREATE TABLE IF NOT EXISTS requests (
    case_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    at REAL NOT NULL,
    shape TEXT NOT NULL,
    request BLOB NOT NULL,
    UNIQUE (case_id, number, key)
);
CREATE TABLE IF NOT EXISTS parts (hash TEXT PRIMARY KEY, at REAL NOT NULL, part BLOB NOT NULL)
"""
_OF_CHECKS = "replies-of-checks"
_A_WEEK = 7 * 86_400
_MOST_FOR_A_TRIAL = 1000


class ReplyStore:
    """Whatever is damaged in it is simply asked for again."""

    def __init__(self, path: Path, *, is_private: bool = False) -> None:
        """`is_private` says that no other command adds to it."""
        self.path, self.is_empty = path.absolute(), is_private and not path.exists()
        path.parent.mkdir(exist_ok=True)
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            self._start_again(error)

    def close(self) -> None:
        let_go(self.path)
        self._db.close()

    def replies(
        self, case_id: str, number: int, *, since: float, keys: Sequence[str] | None = None
    ) -> dict[str, StoredReply]:
        """The newest first."""
        if self.is_empty:  # Many agents call no model that is seen.
            return {}
        query = (
            "SELECT key, reply FROM replies WHERE case_id = :case AND number = :number AND "
            "at >= :since AND (:keys = 'null' OR key IN (SELECT value FROM json_each(:keys))) "
            f"ORDER BY at DESC LIMIT {_MOST_FOR_A_TRIAL}"
        )
        given = {"case": case_id, "number": number, "since": since, "keys": as_json(keys)}
        with suppress(sqlite3.DatabaseError):
            rows = self._db.execute(query, given).fetchall()
            return {key: reply for key, packed in rows if (reply := unpacked(key, packed))}
        return {}

    def parts(self, replies: Iterable[StoredReply]) -> dict[str, bytes]:
        """Of their requests."""
        hashes = {hash for reply in replies if reply.request for hash in reply.request.parts}
        return parts_in(self._db, hashes) if hashes else {}

    def add(
        self, case_id: str, number: int, replies: Sequence[StoredReply], parts: Mapping[str, bytes]
    ) -> None:
        encode, now, self.is_empty = msgspec.msgpack.encode, time.time(), False
        places = {r.key: (case_id, number, r.key, r.at) for r in replies}
        rows: dict[str, list[Any]] = {
            "DELETE FROM requests WHERE case_id = ? AND number = ? AND key = ?": [
                places[r.key][:3] for r in replies if not r.request
            ],
            "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)": [
                (*places[r.key], compress(encode(r))) for r in replies
            ],
            "INSERT OR REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?)": [
                (*places[r.key], r.request.shape, encode(r.request)) for r in replies if r.request
            ],
            "INSERT OR REPLACE INTO parts VALUES (?, ?, ?)": [
                (hash, now, compress(part)) for hash, part in parts.items()
            ],
        }
        try:
            with transaction(self._db):
                for statement, own in rows.items():
                    self._db.executemany(statement, own)
        except sqlite3.DatabaseError as error:
            self._start_again(error)
            self.add(case_id, number, replies, parts)

    def expire(self, before: float, *, dry_run: bool = False) -> int:
        """Gives the number of replies that are that old."""
        old = "FROM replies WHERE at < ?"
        try:
            (number,) = self._db.execute(f"SELECT count(*) {old}", [before]).fetchone()
            if number and not dry_run:
                for table in ("replies", "requests", "parts"):
                    self._db.execute(f"DELETE FROM {table} WHERE at < ?", [before])
                self._db.execute("VACUUM")
        except sqlite3.DatabaseError as error:
            self._start_again(error)
            return 0
        return int(number)

    def _open(self) -> None:
        self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None)
        use_wal(self._db)
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.executescript(_TABLES)
        salt = getattr(self, "salt", None) or os.urandom(16).hex()
        self._db.execute("INSERT OR IGNORE INTO salt VALUES (0, ?)", [salt])
        self.salt: str = self._db.execute("SELECT salt FROM salt").fetchone()[0]

    def _start_again(self, error: sqlite3.DatabaseError) -> None:
        if not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise error
        self.close()
        _remove(self.path)
        self._open()


def of_one_check(store: Path, check: str) -> Path:
    """Where its replies are while it may still be resumed, if the suite keeps none for later."""
    return store / _OF_CHECKS / f"{check}.sqlite"


def remove_those_of_checks(store: Path, finished: str) -> None:
    """Those of that check, and of any that was left a week ago."""
    for path in (store / _OF_CHECKS).glob("*.sqlite"):
        with suppress(OSError):  # Another command may be removing it too.
            if path.stem == finished or time.time() - path.stat().st_mtime > _A_WEEK:
                _remove(path)


def _remove(database: Path) -> None:
    for path in database.parent.glob(f"{database.name}*"):
        path.unlink()
