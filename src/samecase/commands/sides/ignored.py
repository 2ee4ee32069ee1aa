"""What git ignores, such as `.env` or an index, belongs to the machine and not to a version.

So a checkout shares it, by links. What is built from the code is the exception.
"""

import os
from contextlib import suppress
from pathlib import Path

from samecase.git import Repository

_NEVER_SHARED = {".py", "__pycache__", ".samecase"}
_LIBRARIES = {".venv", "venv", "node_modules", ".egg-info"}
# A Python environment has the project installed in it, and `uv run` would rewrite a shared one.
_BUILT = {
    "dist",
    "build",
    "target",
    "out",
    "bin",
    "lib",
    ".next",
    ".js",
    ".class",
    ".jar",
    ".venv",
    "venv",
}


def link_ignored(
    repository: Repository, tree: Path, *, for_command: bool, has_libraries: bool
) -> None:
    unshared = _NEVER_SHARED | _BUILT if for_command else _NEVER_SHARED
    if has_libraries:
        unshared = unshared | _LIBRARIES
    for name in repository.ignored():
        source, link = repository.top / name, tree / name
        is_program = for_command and source.is_file() and os.access(source, os.X_OK)
        is_code = is_program or not unshared.isdisjoint([link.name, link.suffix])
        if not is_code and link.parent.is_dir() and not link.exists():
            with suppress(OSError):  # Windows may forbid links.
                _link(source, link, repository.top, tree, for_command)


def _link(source: Path, link: Path, top: Path, tree: Path, for_command: bool) -> None:
    """A workspace's own packages are links in `node_modules`, which must lead to the commit's."""
    holds_packages = source.name == "node_modules" or source.name.startswith("@")
    if for_command and holds_packages and source.is_dir():
        link.mkdir()
        for package in source.iterdir():
            _link(package, link / package.name, top, tree, for_command)
        return
    target = source.resolve()
    is_ours = target != source and target.is_relative_to(top) and "node_modules" not in target.parts
    link.symlink_to(tree / target.relative_to(top) if is_ours else source)
