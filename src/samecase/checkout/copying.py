"""Copies of the user's files, so that nothing that a side writes can reach them or the other side.

Libraries, and ignored files that are too large to copy, are links. `agents/startup/` replaces such
a link with a copy before a Python program writes to it.
"""

import os
import shutil
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from samecase.git import Repository

_MOST_BYTES = 200_000_000
_MOST_FILES = 10_000
_MOST_IN_A_FOLDER = 2_000
_NEVER_COPIED = {".git", ".samecase", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_ENVIRONMENTS = {".venv", "venv", ".tox", ".nox"}
_BUILD_OUTPUT = {"dist", "build", "target", "out", "bin", "lib", ".next", ".js", ".class", ".jar"}


def is_library(path: Path) -> bool:
    return _is_environment(path) or path.name == "node_modules" or path.suffix == ".egg-info"


def _is_environment(path: Path) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    return path.name in _ENVIRONMENTS or any(os.path.lexists(path / name) for name in markers)


def is_made_by_a_command(path: Path) -> bool:
    """With no `[build]`, a command builds itself, and must not find today's program."""
    is_program = path.is_file() and os.access(path, os.X_OK)
    is_output = not _BUILD_OUTPUT.isdisjoint([path.name, path.suffix])
    return is_program or is_output or _is_environment(path)


def new_tree(scratch: Path, top: Path) -> Path:
    """An empty counterpart of `top`, at the same path below `scratch`, with the same neighbours.

    So `../data` is still found, and a path in it reads as the user's once `scratch` is left out.
    """
    tree = scratch / top.relative_to(top.anchor)
    tree.mkdir(parents=True, exist_ok=True)
    for folder, copy in zip(top.parents[:-1], tree.parents, strict=False):
        with suppress(OSError):  # It may not be readable, and Windows may forbid links.
            names = {path.name for path in folder.iterdir()} - {".git"}
            for name in names if len(names) <= _MOST_IN_A_FOLDER else ():
                if not (copy / name).exists() and not scratch.is_relative_to(folder / name):
                    (copy / name).symlink_to(folder / name)
    return tree


def copy_work_tree(repository: Repository, tree: Path) -> None:
    """All that git does not ignore, as it is now."""
    names = repository.files()
    for marker in (Path(name) for name in names if name.endswith("/pyvenv.cfg")):
        (tree / marker.parent).parent.mkdir(parents=True, exist_ok=True)
        (tree / marker.parent).symlink_to(repository.top / marker.parent)
    folders: dict[str, list[str]] = defaultdict(list)
    for folder, _, name in (name.rpartition("/") for name in names):
        folders[folder].append(name)
    for folder, inside in folders.items():
        source, copy = repository.top / folder, tree / folder
        is_ours = not _NEVER_COPIED.isdisjoint(folder.split("/"))
        if is_ours or not source.is_dir() or not copy.resolve().is_relative_to(tree):
            continue
        copy.mkdir(parents=True, exist_ok=True)
        for name in inside:
            _copy_entry(source / name, copy / name)


def _copy_entry(source: Path, copy: Path) -> None:
    # What was deleted is still in git's list, and the agent could not read the other either.
    with suppress(FileNotFoundError, PermissionError):
        status = source.lstat()
        if stat.S_ISREG(status.st_mode):
            _copy_file(source, copy, status)
        elif stat.S_ISLNK(status.st_mode):
            copy.symlink_to(source.readlink())
        elif (source / ".git").exists():
            copy.mkdir(exist_ok=True)
            copy_work_tree(Repository(source), copy)


def _copy_file(source: Path, copy: Path, status: os.stat_result) -> None:
    """With no time of access, for `World.was_read`."""
    shutil.copyfile(source, copy)
    copy.chmod(stat.S_IMODE(status.st_mode))
    os.utime(copy, ns=(0, status.st_mtime_ns))


def copy_ignored(
    top: Path,
    tree: Path,
    names: Iterable[str],
    *,
    takes: Callable[[Path], bool],
    searches: bool,
) -> list[Path]:
    """Gives the files and folders that it took, apart from libraries.

    It `searches` the folders that it does not take, for files that it does.
    """
    listed = {top / name for name in names}
    # Git lists a folder that ignores itself, as a virtual environment does, with all its files.
    queue, taken = deque(sorted(path for path in listed if listed.isdisjoint(path.parents))), []
    room, files = _MOST_BYTES, _MOST_FILES
    while queue:
        source = queue.popleft()
        copy = tree / source.relative_to(top)
        is_elsewhere = not copy.resolve().is_relative_to(tree) or tree.is_relative_to(source)
        is_ours = not _NEVER_COPIED.isdisjoint(copy.relative_to(tree).parts)
        if is_ours or is_elsewhere or copy.is_symlink() or copy.is_file():
            continue
        with suppress(OSError):
            is_folder = source.is_dir() and not source.is_symlink() and not is_library(source)
            inside = sorted(source.iterdir()) if is_folder else []
            if not takes(source):
                queue += inside if searches and len(inside) <= _MOST_IN_A_FOLDER else []
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            if is_folder and len(inside) <= min(files, _MOST_IN_A_FOLDER):
                copy.mkdir(exist_ok=True)
                queue += inside
                files -= len(inside)
                continue
            if source.is_file() and not source.is_symlink() and source.stat().st_size <= room:
                room -= source.stat().st_size
                shutil.copy2(source, copy)
            else:
                _link(source, copy, top, tree)
            taken += [] if is_library(source) else [source]
    return taken


def _link(source: Path, link: Path, top: Path, tree: Path) -> None:
    """A workspace's own packages are links in `node_modules`, which must lead to the side's."""
    if (source.name == "node_modules" or source.name.startswith("@")) and source.is_dir():
        link.mkdir()
        for package in source.iterdir():
            _link(package, link / package.name, top, tree)
        return
    target = source.resolve()
    is_ours = target != source and target.is_relative_to(top) and "node_modules" not in target.parts
    link.symlink_to(tree / target.relative_to(top) if is_ours else source)


def clone(original: Path, tree: Path) -> None:
    """Libraries that a build or an install put into the original stay there."""
    folders = [original]
    for folder in folders:
        place = tree / folder.relative_to(original)
        for source in folder.iterdir():
            copy, status = place / source.name, source.lstat()
            if stat.S_ISLNK(status.st_mode):
                target = source.readlink()
                is_ours = target.is_relative_to(original)
                copy.symlink_to(tree / target.relative_to(original) if is_ours else target)
            elif stat.S_ISREG(status.st_mode):
                _copy_file(source, copy, status)
            elif is_library(source):
                _link(source, copy, original, tree)
            elif source.is_dir() and source.name != "__pycache__":
                copy.mkdir()
                folders.append(source)


def files_in(tree: Path) -> Iterator[Path]:
    """Its own files: no links, libraries or bytecode."""
    for entry in os.scandir(tree):
        path = Path(entry.path)
        if entry.is_file(follow_symlinks=False):
            yield path
        elif entry.is_dir(follow_symlinks=False) and not (
            entry.name in _NEVER_COPIED or is_library(path)
        ):
            yield from files_in(path)


def forget_reads(tree: Path) -> dict[Path, int]:
    """For `World.was_read`. Gives the time at which each file was last written."""
    written = {path: path.stat().st_mtime_ns for path in files_in(tree)}
    for path, time in written.items():
        os.utime(path, ns=(0, time))
    return written
