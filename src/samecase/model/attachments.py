"""Images and documents in cases."""

import base64
import mimetypes
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from samecase.content import clone

FILE = "$file"
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that judges and pages are given. An SVG can hold a script."""
_MAGIC = dict(zip(IMAGES, (rb"\x89PNG", rb"\xff\xd8\xff", rb"GIF8", rb"RIFF....WEBP"), strict=True))


@dataclass(frozen=True)
class File:
    """A file of a case, as a task or an evaluator gets it. Do not change it on disk."""

    path: Path
    media_type: str

    def __fspath__(self) -> str:
        return str(self.path)

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.path.read_bytes()).decode()}"


@dataclass(frozen=True)
class InlineFile(File):
    """One that stood in a value as a data URL."""

    encoded: str

    @classmethod
    def of(cls, declared: str, text: str) -> "InlineFile":
        media_type = _image_type(base64.b64decode(text[:16])) or declared
        return cls(Path(f"attachment.{media_type.rpartition('/')[2]}"), media_type, text)

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.encoded}"


def stored_file(folder: Path, name: str, hash: str) -> File:
    """Under its own name, since an agent may go by that."""
    path = PurePosixPath(name)
    media_type = _media_types().get(path.suffix.lower(), "application/octet-stream")
    stored = folder / hash / path.name
    if media_type in IMAGES and stored.is_file():  # Providers refuse a JPEG that is called a PNG.
        with stored.open("rb") as file:
            media_type = _image_type(file.read(12)) or media_type
    return File(stored, media_type)


def _image_type(start: bytes) -> str | None:
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, start, re.DOTALL)), None)


@cache
def _media_types() -> dict[str, str]:
    """Python's own table alone, so that every machine gives the same answer."""
    return mimetypes.MimeTypes().types_map[True] | {".webp": "image/webp", ".md": "text/markdown"}


def references(value: Any) -> Iterator[dict[str, Any]]:
    """Each object with the key `$file`, at any depth."""
    if isinstance(value, dict) and FILE in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def with_files(value: Any, files: Mapping[str, File], convert: Callable[[File], Any]) -> Any:
    """A copy with `convert(file)` in place of each reference to one of the `files`."""
    if isinstance(value, dict):
        name = value.get(FILE)
        if len(value) == 1 and isinstance(name, str) and name in files:
            return convert(files[name])
        return {key: with_files(item, files, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [with_files(item, files, convert) for item in value]
    return value


def given(value: Any, files: Mapping[str, File]) -> Any:
    """A copy for the user's own code."""
    return with_files(value, files, lambda file: file) if files else clone(value)
