"""The files of cases, each once under its hash. Tasks read them here, and never the originals."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from samecase.content import digest_bytes
from samecase.errors import UsageError
from samecase.model import Case, Dataset
from samecase.model.attachments import stored_file
from samecase.privacy import Secrets

FILES = "files"
_NO_RESULT = re.compile(r"\.\d+|.*-(shm|wal)")
"""A draft of ours, or what SQLite makes even to read a database."""
_UNTOUCHED = 1_000_000_000
"""The time of change that each is given, so that a task which writes to one is noticed."""


class Files:
    def __init__(self, store: Path, secrets: Secrets) -> None:
        self.folder, self._originals = store.resolve() / FILES, store.parent
        self._secrets = secrets

    def require(self, case: Case) -> None:
        """Copies in what the case needs, from the suite's folder."""
        for name, hash in case.files.items():
            path = stored_file(self.folder, name, hash).path
            if path.is_file() and path.stat().st_mtime == _UNTOUCHED:
                continue
            if (data := self.read(name, hash)) is None:
                raise UsageError(
                    f"The case {case.id} needs {name} as it was, and that has changed or is gone. "
                    "Restore it, or start a new run."
                )
            if self._secrets.has_known_one(data):
                raise UsageError(f"{name}, of the case {case.id}, holds a secret. Take it out.")
            self.add(name, hash, data)

    def read(self, name: str, hash: str) -> bytes | None:
        places = (stored_file(self.folder, name, hash).path, self._originals / name)
        for path in filter(Path.is_file, places):
            if digest_bytes(data := path.read_bytes()) == hash:
                return data
        return None

    def add(self, name: str, hash: str, data: bytes) -> None:
        path = stored_file(self.folder, name, hash).path
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.getpid()}")
        twins = (p for p in path.parent.glob("[!.]*") if p.stat().st_mtime == _UNTOUCHED)
        with suppress(StopIteration, OSError):
            draft.hardlink_to(next(twins))
        if not draft.exists():
            draft.write_bytes(data)
            os.utime(draft, (_UNTOUCHED, _UNTOUCHED))
            draft.chmod(0o444)
        draft.replace(path)

    def strays(self, dataset: Dataset) -> list[Path]:
        """What a task has written beside the files of these cases."""
        beside = (
            path for hash in set(dataset.files.values()) for path in self.folder.glob(f"{hash}/*")
        )
        own = {Path(name).name for name in dataset.files}
        unknown = (
            path for path in beside if path.name not in own and not _NO_RESULT.fullmatch(path.name)
        )
        return sorted(path for path in unknown if path.lstat().st_mtime != _UNTOUCHED)

    def remove_strays(self, dataset: Dataset) -> None:
        for path in self.strays(dataset):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def damaged(self) -> Iterator[str]:
        for path in sorted(self.folder.glob("*/[!.]*")):
            if digest_bytes(path.read_bytes()) != path.parent.name:
                yield f"the file {path.name} ({path.parent.name[:8]}): it does not match its hash"

    def keep_only(self, hashes: Collection[str]) -> None:
        for folder in self.folder.glob("*"):
            if folder.name not in hashes:
                shutil.rmtree(folder)
