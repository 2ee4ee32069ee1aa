"""Opens the database and brings it to the current format."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from samecase.errors import UsageError
from samecase.store.migrations import MIGRATIONS

_WAIT_SECONDS = 60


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
