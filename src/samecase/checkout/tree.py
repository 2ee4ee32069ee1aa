"""Writes a commit's files into a folder, with its submodules and its Git LFS files.

An agent that lacks a file fails, and any candidate passes beside it. So what cannot be written is
an error, unless the work tree goes without it too.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from samecase.errors import UsageError, some
from samecase.git import Entry, GitFailed, Repository
from samecase.model import Concern
from samecase.report import concerns
from samecase.scratch import scratch_folder

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})")
_POINTER_SIZES = range(100, 1024)
_WITHOUT_LFS = {"filter.lfs.smudge": "", "filter.lfs.process": "", "filter.lfs.required": "false"}
_WITH_LFS = {
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
    "lfs.skipDownloadErrors": "false",
}

Edits = Mapping[str, Path | bytes | None]
"""For a file: the one to copy there, its content, or `None` to delete it."""


def write_tree(repository: Repository, commit: str, tree: Path) -> list[Concern]:
    """Gives the concerns about what has changed since, and is empty on both sides."""
    tree.mkdir(exist_ok=True)
    left_out = repository.left_out()
    entries = [entry for entry in repository.entries(commit) if entry.name not in left_out]
    repository.fetch_missing(commit, entries)
    try:
        _check_out(repository, commit, tree, _WITHOUT_LFS, [entry.name for entry in entries])
    except GitFailed as error:
        raise UsageError(f"git could not check it out: {error}") from None
    found = list(_fill_large_files(repository, commit, tree, entries))
    for entry in entries:
        if entry.is_submodule:
            found += _fill_submodule(repository, commit, tree, entry)
    return found


def _check_out(
    repository: Repository,
    commit: str,
    tree: Path,
    settings: Mapping[str, str],
    names: list[str],
) -> None:
    """Through an index of its own."""
    settings = {**settings, "core.splitIndex": "false", "core.sparseCheckout": "false"}
    options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
    write = ["checkout-index", "--force", f"--prefix={tree}/", "-z", "--stdin"]
    with scratch_folder() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_LFS_SKIP_SMUDGE": "0"}
        repository.require(*options, "read-tree", commit, env=env)
        repository.require(*options, *write, env=env, input="\0".join(names))


def _fill_large_files(
    repository: Repository, commit: str, tree: Path, entries: list[Entry]
) -> Iterator[Concern]:
    """Git LFS is asked only for those that the work tree has in another version, or lacks."""
    pointers = {e.name: hash for e in entries if (hash := _pointed_hash(tree / e.name))}
    wanted = []
    for name, hash in pointers.items():
        todays = repository.top / name
        if _pointed_hash(todays):
            continue
        if todays.is_file() and _sha256(todays) == hash:
            shutil.copyfile(todays, tree / name)
        else:
            wanted.append(name)
    try:
        if wanted:
            _check_out(repository, commit, tree, _WITH_LFS, wanted)
    except GitFailed:
        raise UsageError(
            f"Git LFS could not get that commit's version of {some(wanted)}. Run `git lfs fetch "
            f"origin {commit[:8]}`. If the agent does not read such a file, run `git config "
            "lfs.fetchexclude PATH`."
        ) from None
    changed = [n for n, hash in pointers.items() if _pointed_hash(repository.top / n) != hash]
    if empty := [name for name in changed if _pointed_hash(tree / name)]:
        yield concerns.empty_large_files(empty)


def _pointed_hash(path: Path) -> str | None:
    """The hash of a large file's content, if only its pointer is here."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size not in _POINTER_SIZES:
        return None
    pointer = _POINTER.match(path.read_bytes())
    return pointer[1].decode() if pointer else None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fill_submodule(repository: Repository, commit: str, tree: Path, entry: Entry) -> list[Concern]:
    """From the objects on this machine. Nothing is fetched."""
    name, todays = entry.name, repository.top / entry.name
    if todays.is_dir() and not any(todays.iterdir()):
        if repository.git("rev-parse", f":{name}") == entry.id:
            return []
        return [concerns.empty_submodule(name)]
    submodule = repository.submodule(commit, name, tree / name)
    if not submodule or not submodule.has(entry.id):
        if (todays / ".git").exists():
            remedy = f"Run `git -C {todays} fetch origin {entry.id}`."
        else:
            remedy = f"Check out {commit[:8]} once, and run `git submodule update --init` there."
        raise UsageError(f"the submodule {name} lacks its revision {entry.id[:8]}. {remedy}")
    return write_tree(submodule, entry.id, tree / name)


def apply_edits(tree: Path, edits: Edits) -> None:
    tree.mkdir(exist_ok=True)
    for name, content in sorted(edits.items()):
        path = tree / name
        if not path.parent.resolve().is_relative_to(tree.resolve()):
            raise UsageError(f"{name} is behind a link that leads out of the project.")
        if isinstance(content, bytes) and path.is_file() and not path.is_symlink():
            path.write_bytes(content)
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif content and content.is_dir() and not content.is_symlink():
            shutil.copytree(content, path, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        elif content:
            shutil.copy(content, path, follow_symlinks=False)
