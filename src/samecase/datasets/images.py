"""The images that imported rows name by their paths."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samecase.content import decoded, each
from samecase.datasets.attachments import FilesIn
from samecase.datasets.files import Row
from samecase.datasets.tables import column_name
from samecase.errors import UsageError
from samecase.model.attachments import FILE

_COLUMN = re.compile(r"(image|img|photo|picture|screenshot)s?(_?(path|file|name)s?)?|[图圖][片像]")
_PATH = re.compile(r"(?!\w+://|data:).+\.(png|jpe?g|gif|webp)", re.IGNORECASE)
_FOLDER = "files"


class Images:
    """Only those in the folder of the imported file, or below it, since its rows are foreign."""

    def __init__(self, source: Path, suite: Path) -> None:
        self._source, self._suite = source.resolve(), suite.resolve()
        self._files = FilesIn(source)
        self.named: dict[str, Path] = {}
        """By the name that the cases give it."""

    def attach(self, rows: Sequence[Row]) -> None:
        """Once an input has an image, every input is an object, so that a task gets one shape."""
        for row in rows:
            self._move_into_the_input(row)
        for row in rows if self.named else ():
            for holder in row.cells.get("turns") or [row.cells]:
                if isinstance(holder.get("input"), str):
                    holder["input"] = {"question": holder["input"]}

    def _move_into_the_input(self, row: Row) -> None:
        case, rest = row.cells, row.cells.get("metadata") or {}
        holder = case["turns"][0] if case.get("turns") else case
        for key in [key for key in rest if _COLUMN.fullmatch(column_name(key))]:
            value = decoded(rest[key])
            if value and all(isinstance(p, str) and _PATH.fullmatch(p) for p in each(value)):
                files = [{FILE: self._name(path, row)} for path in each(value)]
                input = holder.get("input")
                whole: dict[str, Any] = input if isinstance(input, dict) else {"question": input}
                holder["input"] = whole | {key: files if isinstance(value, list) else files[0]}
                del rest[key]

    def _name(self, written: str, row: Row) -> str:
        written = written.strip().replace("\\", "/")
        path = (self._source / written).resolve()
        own = Path(os.path.relpath(path, self._source)).as_posix()
        try:
            hash = self._files.hash_of(own)
        except UsageError as error:
            problem = str(error).replace("the suite's folder", "the folder of that file")
            raise UsageError(f"{row.place}: {problem}.") from None
        is_inside = path.is_relative_to(self._suite)
        name = (
            path.relative_to(self._suite).as_posix()
            if is_inside
            else f"{_FOLDER}/{hash[:8]}-{path.name}"
        )
        self.named[name] = path
        return name

    def copy(self) -> None:
        """A case can name only a file in its suite's folder."""
        for name, path in self.named.items():
            if not (copy := self._suite / name).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
