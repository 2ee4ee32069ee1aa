"""Temporary folders that do not stay behind when their command is killed.

The owner holds a lock on a file in the folder. The system frees that lock however the owner ends.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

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
