"""The files that a list such as `shared` or `unrelated` names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

_WILDCARDS = {"*": "[^/]*", "?": "[^/]"}


class Patterns:
    """Files, folders and globs, from the suite's folder. A folder covers all that is in it."""

    def __init__(self, entries: Iterable[str], folder: Path) -> None:
        self._folder = folder.resolve()
        self._patterns = {entry: self._compiled(entry) for entry in entries}

    def __contains__(self, path: str | Path) -> bool:
        return self.entry_for(path) is not None

    def entry_for(self, path: str | Path) -> str | None:
        whole = Path(os.path.normpath(self._folder / path)).as_posix() + "/"
        return next((entry for entry, each in self._patterns.items() if each.match(whole)), None)

    def _compiled(self, entry: str) -> re.Pattern[str]:
        base, parts = self._folder, list(PurePosixPath(Path(os.path.normpath(entry))).parts)
        while parts[:1] == [".."]:
            base, parts = base.parent, parts[1:]
        start = re.escape(base.as_posix().removesuffix("/") + "/")
        return re.compile(start + "".join(map(_of_one_part, parts)))


def _of_one_part(part: str) -> str:
    if part == "**":
        return "(?:[^/]+/)*"
    return "".join(_WILDCARDS.get(letter, re.escape(letter)) for letter in part) + "/"
