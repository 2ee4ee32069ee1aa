"""Stored model replies. They are no evidence, so they have a file of their own, which CI caches."""

import os
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from samecase.model.replies import StoredReply
from samecase.store.schema import transaction, use_wal

REPLIES = "replies/replies-1.sqlite"
"""A new format gets a new name."""
_TABLES = """
CREATE TABLE IF NOT EXISTS salt (only INTEGER PRIMARY KEY, salt TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS replies (
    case_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    at REAL NOT NULL,
    reply BLOB NOT NULL,
    UNIQUE (case_id, number, key)
)
"""
_MOST_FOR_A_TRIAL = 1000
_decode = msgspec.msgpack.Decoder(StoredReply).decode


class ReplyStore:
    """Whatever is damaged in it is simply asked for again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(exist_ok=True)
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            self._start_again(error)

    def close(self) -> None:
        self._db.close()

    def replies(self, case_id: str, number: int, since: float) -> dict[str, StoredReply]:
        query = (
            "SELECT key, reply FROM replies WHERE case_id = ? AND number = ? AND at >= ? "
            f"ORDER BY at DESC LIMIT {_MOST_FOR_A_TRIAL}"
        )
        found = {}
        with suppress(sqlite3.DatabaseError):
            for key, packed in self._db.execute(query, [case_id, number, since]).fetchall():
                with suppress(zlib.error, msgspec.DecodeError, TypeError):
                    found[key] = _decode(zlib.decompress(packed))
        return {key: reply for key, reply in found.items() if reply.key == key}

    def add(self, case_id: str, number: int, replies: Sequence[StoredReply]) -> None:
        rows = [
            (case_id, number, r.key, r.at, zlib.compress(msgspec.msgpack.encode(r), level=1))
            for r in replies
        ]
        try:
            with transaction(self._db):
                self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", rows)
        except sqlite3.DatabaseError as error:
            self._start_again(error)
            self.add(case_id, number, replies)

    def expire(self, before: float, *, dry_run: bool = False) -> int:
        """Gives the number of replies that are that old."""
        old = "FROM replies WHERE at < ?"
        try:
            (number,) = self._db.execute(f"SELECT count(*) {old}", [before]).fetchone()
            if number and not dry_run:
                self._db.execute(f"DELETE {old}", [before])
                self._db.execute("VACUUM")
        except sqlite3.DatabaseError as error:
            self._start_again(error)
            return 0
        return int(number)

    def _open(self) -> None:
        self._db = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        use_wal(self._db)
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.executescript(_TABLES)
        salt = getattr(self, "salt", None) or os.urandom(16).hex()
        self._db.execute("INSERT OR IGNORE INTO salt VALUES (0, ?)", [salt])
        self.salt: str = self._db.execute("SELECT salt FROM salt").fetchone()[0]

    def _start_again(self, error: sqlite3.DatabaseError) -> None:
        if not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise error
        self._db.close()
        for path in self._path.parent.glob(f"{self._path.name}*"):
            path.unlink()
        self._open()
