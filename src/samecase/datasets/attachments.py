"""The files that cases name with `$file`."""

from pathlib import Path, PurePosixPath

from samecase.content import digest_bytes
from samecase.errors import UsageError

MAX_BYTES = 20 * 2**20


class FilesIn:
    """A suite's folder. Cases may name only its own files, and none that is hidden."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._hashes: dict[str, str] = {}

    def hash_of(self, name: str) -> str:
        if name not in self._hashes:
            self._hashes[name] = digest_bytes(self.read(name))
        return self._hashes[name]

    def hashes_with_any_line_end(self, name: str) -> list[str]:
        """Git checks a text file out with the line ends of the machine."""
        if b"\0" in (data := self.read(name)):
            return [digest_bytes(data)]
        unix = data.replace(b"\r\n", b"\n")
        forms = (data, unix, unix.replace(b"\n", b"\r\n"))
        return [digest_bytes(form) for form in dict.fromkeys(forms)]

    def read(self, name: str) -> bytes:
        try:
            path = self._path(name)
            if (size := path.stat().st_size) > MAX_BYTES:
                raise UsageError(
                    f"{name} has {size / 2**20:.1f} MB, and the limit is {MAX_BYTES >> 20} MB. "
                    "Make it smaller"
                )
            return path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            why = getattr(error, "strerror", None) or error
            raise UsageError(f"{name} cannot be read: {why}. Correct the path") from None

    def _path(self, name: str) -> Path:
        written, path = PurePosixPath(name), (self._folder / name).resolve()
        if "\\" in name:
            raise UsageError(f"{name} has a backslash. Write paths with /")
        if written.is_absolute() or not path.is_relative_to(self._folder):
            raise UsageError(f"{name} is outside the suite's folder. Copy it into that folder")
        parts = (*written.parts, *path.relative_to(self._folder).parts)
        if any(part.startswith(".") for part in parts) or path.suffix == ".env":
            raise UsageError(f"{name} is hidden, or its path is. Give it a plain name")
        if not path.is_file():
            raise UsageError(f"there is no file {name} in the suite's folder. Correct the path")
        return path
