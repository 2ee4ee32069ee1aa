"""Temporary folders that do not stay behind when their command is killed.

The owner holds a lock on a file in the folder. The system frees that lock however the owner ends.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from msgspec import Struct

_PREFIX = "samecase-"
_LOCK = ".samecase-lock"
_MARK = ".samecase-scratch"
"""Written once the lock is held. A folder without it is still being made, or is not ours."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder with no link in its path. It is removed at the end, or by a later command."""
    remove_abandoned_folders()
    with TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        with _lock(folder, seconds=-1):
            (folder / _MARK).touch()
            yield folder


def remove_abandoned_folders() -> None:
    with suppress(OSError):  # A command that needs no temporary folder must work without one.
        for folder in Path(gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):  # A lock that is held raises `TimeoutError`, which is one.
                _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: Path) -> None:
    is_this_users = not hasattr(os, "getuid") or folder.lstat().st_uid == os.getuid()
    if is_this_users and not folder.is_symlink() and (folder / _MARK).exists():
        with _lock(folder, seconds=0):
            pass  # Windows cannot remove the file while it is locked.
        shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path, seconds: float) -> AbstractContextManager[object]:
    from filelock import FileLock  # It is slow to import.

    return FileLock(folder / _LOCK, timeout=seconds, thread_local=False)


class ScratchPaths(Struct):
    """Keeps a side's temporary folder from showing as a difference between the sides.

    A copy has the work tree's whole path below its folder. Without that folder, it reads the same.
    """

    own: str
    original: str
    """The folder of the copy that it was made from."""
    work_tree: str
    written_since: int | None = None
    """If evaluators may open a file that the side writes: when it began, in nanoseconds."""

    @property
    def to_work_tree(self) -> dict[bytes, bytes]:
        return {os.fsencode(self.own): b"", os.fsencode(self.original): b""}

    @property
    def from_work_tree(self) -> dict[bytes, bytes]:
        paths = (self.work_tree, json.dumps(self.work_tree)[1:-1])  # JSON may escape its letters.
        return {os.fsencode(path): os.fsencode(self.own + path) for path in paths}

    def hidden(self, data: bytes) -> bytes:
        for folder in self.to_work_tree:
            data = data.replace(folder, b"")
        return data

    def hidden_in_results(self, data: bytes) -> bytes:
        """A file that the side wrote keeps its path, since the work tree has no such file."""

        def for_evaluators(found: re.Match[bytes]) -> bytes:
            path = Path(os.fsdecode(found[0]))
            with suppress(OSError, ValueError):
                if self.written_since and path.is_file():
                    is_written = path.stat().st_mtime_ns >= self.written_since
                    return found[0] if is_written else self.hidden(found[0])
            return self.hidden(found[0])

        folders = b"|".join(map(re.escape, self.to_work_tree))
        return re.sub(rb"""(?:%b)[^"'\\\s]*""" % folders, for_evaluators, data)


scratch_paths: list[ScratchPaths] = []
"""Those of this process, if it runs a task in a copy."""
