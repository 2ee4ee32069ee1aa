"""The variables in a project's `.env` files, which an agent may read without exporting them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_NAMES = (".env", ".env.*", "*.env")
_TEMPLATES = {"example", "sample", "template", "dist"}


def env_file_variables(folders: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Of the files in these folders, and above them as far as the top of their repository."""
    for folder in dict.fromkeys(each for given in folders for each in _up_to_the_top(given)):
        for path in sorted(path for name in _NAMES for path in folder.glob(name)):
            with suppress(OSError):
                if path.is_file() and _TEMPLATES.isdisjoint(path.name.split(".")):
                    yield from _variables(path)


def _up_to_the_top(folder: Path) -> list[Path]:
    folders = [folder.resolve(), *folder.resolve().parents]
    tops = (depth for depth, each in enumerate(folders) if (each / ".git").exists())
    return folders[: next(tops, 0) + 1]


def _variables(path: Path) -> list[tuple[str, str]]:
    # Not `dotenv_values`, which prints warnings, and keeps only the last value of a name.
    from dotenv.parser import parse_stream

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return [(line.key, line.value) for line in parse_stream(file) if line.key and line.value]
