"""Reads the file of stored replies by key, in whichever process runs the agent.

`store/replies.py` writes it. Whatever is damaged in it is simply asked for again.
"""

import sqlite3
import threading
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from samecase.content import as_json
from samecase.model.replies import ReplyFile, StoredReply, StoredRequest

_MOST_SIMILAR = 20
_DAMAGE = (zlib.error, msgspec.DecodeError, TypeError)
_decode_reply = msgspec.msgpack.Decoder(StoredReply).decode
_decode_request = msgspec.msgpack.Decoder(StoredRequest).decode
_connections: dict[str, sqlite3.Connection] = {}
_lock = threading.Lock()


def unpacked(key: str, packed: bytes) -> StoredReply | None:
    with suppress(*_DAMAGE):
        reply = _decode_reply(zlib.decompress(packed))
        return reply if reply.key == key else None
    return None


def is_usable(reply: StoredReply, origin: str, oldest: float) -> bool:
    return reply.origin == origin or (reply.at >= oldest and not reply.is_for_one_check)


def parts_in(db: sqlite3.Connection, hashes: Iterable[str]) -> dict[str, bytes]:
    query = "SELECT hash, part FROM parts WHERE hash IN (SELECT value FROM json_each(?))"
    with suppress(sqlite3.DatabaseError, *_DAMAGE):
        rows = db.execute(query, [as_json(list(hashes))]).fetchall()
        return {hash: zlib.decompress(part) for hash, part in rows}
    return {}


class Lookup:
    """For one attempt."""

    def __init__(self, file: ReplyFile, origin: str) -> None:
        self._file, self._origin = file, origin

    def reply(self, key: str) -> StoredReply | None:
        query = "SELECT reply, at FROM replies WHERE case_id = ? AND number = ? AND key = ?"
        for packed, at in self._rows(query, key):
            if reply := unpacked(key, packed):
                reply.at = at
                return reply if is_usable(reply, self._origin, self._file.oldest) else None
        return None

    def requests(self, shape: str) -> dict[str, StoredRequest]:
        """The newest of that shape, by the keys of their replies."""
        query = (
            "SELECT key, request FROM requests WHERE case_id = ? AND number = ? AND shape = ? "
            f"ORDER BY at DESC LIMIT {_MOST_SIMILAR}"
        )
        with suppress(*_DAMAGE):
            return {key: _decode_request(packed) for key, packed in self._rows(query, shape)}
        return {}

    def parts(self, hashes: Sequence[str]) -> dict[str, bytes]:
        with suppress(sqlite3.DatabaseError), _lock:
            return parts_in(_connection(self._file.path), hashes)
        return {}

    def _rows(self, query: str, value: str) -> list[Any]:
        file = self._file
        with suppress(sqlite3.DatabaseError), _lock:
            return (
                _connection(file.path).execute(query, [file.case_id, file.number, value]).fetchall()
            )
        return []


def _connection(path: str) -> sqlite3.Connection:
    if path not in _connections:
        address = f"{Path(path).as_uri()}?mode=ro"
        _connections[path] = sqlite3.connect(address, uri=True, check_same_thread=False)
    return _connections[path]


def let_go(path: Path) -> None:
    """Before the file is closed or replaced."""
    with _lock:
        if connection := _connections.pop(str(path), None):
            connection.close()
