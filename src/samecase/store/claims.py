"""One command at a time adds to a run. Two would pay twice, and overwrite each other's trials."""

import sqlite3
from pathlib import Path

from samecase.content import digest


class Claims:
    """A claim is SQLite's lock on an empty file: it works everywhere, and ends with its process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, sqlite3.Connection] = {}

    def take(self, run: str) -> bool:
        if run not in self._held:
            self._folder.mkdir(exist_ok=True)
            if not (lock := _lock(self._folder / digest(run)[:16])):
                return False
            self._held[run] = lock
        return True

    def is_taken(self, run: str) -> bool:
        """By any command that is still running."""
        path = self._folder / digest(run)[:16]
        if path.exists() and (lock := _lock(path, seconds=0)):
            lock.close()
            return False
        return path.exists()

    def are_all_free(self) -> bool:
        for path in self._folder.glob("*"):
            if not (lock := _lock(path)):
                return False
            lock.close()
        return True

    def close(self) -> None:
        for lock in self._held.values():
            lock.close()


def _lock(path: Path, seconds: float = 0.5) -> sqlite3.Connection | None:
    lock = sqlite3.connect(path, timeout=seconds, isolation_level=None)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock
