"""What samecase asks of git. Nothing here changes a branch, the index or the work tree."""

import os
import subprocess
from collections.abc import Container, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import NamedTuple, Self

from samecase.errors import UsageError

# The branch that a pull request or a merge request is aimed at.
_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "CI_DEFAULT_BRANCH")
_DEEPEN = (
    "This clone is shallow. Give actions/checkout `fetch-depth: 0`, or run "
    "`git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`."
)
# Git sets these for a hook, and they hold only in the folder where the hook starts.
_LOCATING_VARIABLES = {
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
}


class GitFailed(Exception):
    """With what git said."""


class Entry(NamedTuple):
    """A file or a submodule of a commit."""

    name: str
    id: str
    is_submodule: bool


def outside_hooks(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables with which git finds the repository by the folder that it runs in."""
    return {name: value for name, value in environment.items() if name not in _LOCATING_VARIABLES}


def _run(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None,
    input: str = "",
    good_codes: Container[int] = (0,),
) -> str:
    folder = folder.resolve()
    # A repository that is kept apart from its work tree has only the variables to be found by.
    is_found_by_folder = any((each / ".git").exists() for each in (folder, *folder.parents))
    inherited = outside_hooks(os.environ) if is_found_by_folder else os.environ
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**inherited, **(env or {})},
            input=os.fsencode(input),
            capture_output=True,
        )
    except OSError as error:
        raise GitFailed(str(error)) from None
    if done.returncode not in good_codes:
        raise GitFailed(done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stdout)


def _git(
    folder: Path, *arguments: str, env: Mapping[str, str] | None = None, input: str = ""
) -> str | None:
    """What git prints, or `None` if it fails or is not installed."""
    try:
        return _run(folder, *arguments, env=env, input=input).removesuffix("\n")
    except GitFailed:
        return None


def head_commit(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")


def user_name(folder: Path) -> str | None:
    return _git(folder, "config", "user.name")


def file_at(folder: Path, commit: str, name: str) -> bytes | None:
    try:
        return os.fsencode(_run(folder, "show", f"{commit}:./{name}", env=None))
    except GitFailed:
        return None


def commits_before_edits(folder: Path, names: list[str], most: int) -> list[str]:
    """Along first parents, the last commit of each earlier version of these files, newest first."""
    paths = [f":(literal){name}" for name in names]
    listed = _git(folder, "log", "--first-parent", f"-{most}", "--format=%P", "--", *paths)
    return [parents.split()[0] for parents in (listed or "").splitlines() if parents]


def merged(ours: Path, base: Path, theirs: Path) -> bytes | None:
    """`None` for a conflict."""
    try:
        paths = map(str, (ours, base, theirs))
        return os.fsencode(_run(ours.parent, "merge-file", "--stdout", *paths, env=None))
    except GitFailed:
        return None


def edits_since(path: Path, commit: str) -> str | None:
    """The hunks of a text file's diff from that commit to the work tree."""
    options = ("--unified=1", "--ignore-cr-at-eol", "--diff-filter=M")
    patch = _git(path.parent, "diff-index", *options, commit, "--", f":(literal){path.name}") or ""
    _, start, hunks = os.fsencode(patch).decode(errors="replace").partition("\n@@")
    return f"@@{hunks}".replace("\r\n", "\n").removesuffix("\r") if start else None


def renames(folder: Path, old: str, new: str) -> list[tuple[str, str]]:
    """Each file in the subfolder `old` that git finds again in `new`, with its name there."""
    options = ("--no-index", "-z", "--name-status", "--diff-filter=R", "--find-renames=30%", "-l0")
    fields = _run(folder, "diff", *options, old, new, env=None, good_codes=(0, 1)).split("\0")
    names = zip(fields[1::3], fields[2::3], strict=True)  # Each pair follows a status.
    return [(was.removeprefix(f"{old}/"), now.removeprefix(f"{new}/")) for was, now in names]


def patch_between(folder: Path) -> bytes:
    """From its subfolder `a` to `b`, as `git apply` takes it."""
    options = ("--no-index", "--binary", "--no-prefix", "--no-color", "--no-ext-diff")
    diff = ("-c", "core.autocrlf=false", "diff", *options, "--no-textconv", "--no-renames")
    return os.fsencode(_run(folder, *diff, "a", "b", env=None, good_codes=(0, 1)))


def names_at(folder: Path, commit: str, directory: str) -> list[str]:
    listed = _git(folder, "ls-tree", "-z", "--name-only", commit, "--", f"{directory}/")
    return [name.rpartition("/")[2] for name in (listed or "").split("\0") if name]


def commit_that_added(path: Path) -> str | None:
    return _git(path.parent, "log", "-1", "--format=%H", "--diff-filter=A", "--", path.name) or None


def is_as_in(folder: Path, commit: str, name: str) -> bool:
    """Whether the commit has the file or folder, just as it is in the work tree."""
    is_there = _git(folder, "ls-tree", commit, "--", name)
    return bool(is_there) and _git(folder, "diff", "--quiet", commit, "--", name) is not None


def ignored_among(folder: Path, names: list[str]) -> set[str]:
    asked = "".join(f"{name}\0" for name in names)
    listed = _git(folder, "check-ignore", "-z", "--stdin", input=asked) if names else None
    return set(listed.split("\0")) if listed else set()


def tracked_files(folder: Path, commit: str | None = None) -> dict[str, str] | None:
    """Git's id of each file in a commit or in the work tree, by its path from the folder."""
    if commit:
        top = _git(folder, "rev-parse", "--show-cdup")
        listed = _git(folder, "ls-tree", "-rz", commit, "--", top or ".")
    else:
        listed = _git(folder, "ls-files", "-ztsm", "--", ":/")
    if listed is None:
        return None
    ids, edited = {}, []
    for line in filter(None, listed.split("\0")):
        facts, _, name = line.partition("\t")
        ids[name] = facts.split()[2]
        if facts.startswith("C "):
            edited.append(name)
    on_disk = _ids_on_disk(folder, edited) if edited else {}
    return {name: ids[name] for name in ids.keys() - edited} | on_disk


def _ids_on_disk(folder: Path, names: list[str]) -> dict[str, str]:
    files = [name for name in names if (folder / name).is_file()]
    paths = "".join(f"{folder.resolve() / name}\n" for name in files)
    ids = _git(folder, "hash-object", "--stdin-paths", input=paths) or ""
    submodules = {n: head_commit(folder / n) or "" for n in names if (folder / n).is_dir()}
    return dict(zip(files, ids.split(), strict=False)) | submodules


class Repository:
    def __init__(self, folder: Path) -> None:
        top = _git(folder, "rev-parse", "--show-toplevel")
        if top is None:
            raise UsageError(
                f"The baseline is to come from git, but {folder.resolve()} is in no repository "
                "that git can read. Commit the agent first, or add the tables [variants.baseline] "
                "and [variants.candidate] to the suite."
            )
        self.top = Path(top).resolve()
        self._folder = self.top
        self._variables: dict[str, str] = {}

    def git(self, *arguments: str, env: Mapping[str, str] | None = None) -> str | None:
        return _git(self._folder, *arguments, env={**self._variables, **(env or {})})

    def require(
        self, *arguments: str, env: Mapping[str, str] | None = None, input: str = ""
    ) -> str:
        """Like `git`, but a failure raises `GitFailed`."""
        variables = {**self._variables, **(env or {})}
        return _run(self._folder, *arguments, env=variables, input=input).removesuffix("\n")

    def has(self, commit: str) -> bool:
        return self._resolve(commit) is not None

    def commit(self, ref: str) -> str:
        if commit := self._resolve(ref) or self._resolve(f"origin/{ref}"):
            return commit
        remedy = _DEEPEN if self.is_shallow else "Check the name, or run `git fetch`."
        raise UsageError(f"git:{ref}: this repository has no such commit. {remedy}")

    def merge_base(self) -> str:
        """The commit at which the work tree's branch left the default branch."""
        if not self._resolve("HEAD"):
            raise UsageError(
                "The repository has no commit to compare with. Commit the agent first."
            )
        branch = self._default_branch()
        if branch and (base := self.git("merge-base", "HEAD", branch)):
            return base
        problem = (
            f"HEAD has no merge base with {branch}" if branch else "There is no default branch"
        )
        remedy = "Name the baseline: `samecase check git:REF candidate`."
        raise UsageError(f"{problem} here. {_DEEPEN if self.is_shallow else remedy}")

    def _default_branch(self) -> str | None:
        targets = [name for variable in _TARGET_VARIABLES if (name := os.environ.get(variable))]
        names = [f"origin/{name}" for name in (*targets, "HEAD", "main", "master")]
        return next(filter(self._resolve, [*names, "main", "master", "trunk"]), None)

    def is_on_default_branch(self) -> bool:
        """A detached HEAD is on it if that branch has its commit, as in CI after a push."""
        if self.merge_base() != self._resolve("HEAD"):
            return False
        own = self.git("symbolic-ref", "--quiet", "HEAD")
        default = self.git("rev-parse", "--symbolic-full-name", self._default_branch() or "") or ""
        return own in (None, default.replace("refs/remotes/origin/", "refs/heads/"))

    def has_edits(self) -> bool:
        """Of tracked files."""
        return bool(self.git("--no-optional-locks", "status", "--porcelain", "-uno"))

    def commit_before(self) -> str | None:
        """HEAD's first parent. `None` for the first commit."""
        header = (self.git("cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
        parents = (line.split()[1] for line in header.splitlines() if line.startswith("parent "))
        if (parent := next(parents, None)) and not self.has(parent):
            raise UsageError(
                f"The baseline is the commit before, {parent[:8]}, which is not here. {_DEEPEN}"
            )
        return parent

    def entries(self, commit: str) -> list[Entry]:
        entries = []
        for line in filter(None, (self.git("ls-tree", "-rz", commit) or "").split("\0")):
            facts, _, name = line.partition("\t")
            _, kind, id = facts.split()
            entries.append(Entry(name, id, kind == "commit"))
        return entries

    def left_out(self) -> set[str]:
        """The files that a sparse checkout keeps out of the work tree."""
        listed = (self.git("ls-files", "-zt") or "").split("\0")
        skipped = (line[2:] for line in listed if line.startswith("S "))
        return {name for name in skipped if not os.path.lexists(self.top / name)}

    def fetch_missing(self, commit: str, entries: list[Entry]) -> None:
        """All at once. A partial clone would fetch each file alone, when it is first read."""
        promisors = self.git("config", "--get-regexp", r"^remote\..*\.promisor$", "true")
        if not promisors:
            return
        remote = promisors.split()[0].removeprefix("remote.").removesuffix(".promisor")
        objects = self.git("rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}") or ""
        missing = {line[1:] for line in objects.splitlines() if line.startswith("?")}
        if wanted := missing & {entry.id for entry in entries}:
            # As git does it by itself. After a failure, reading a file says what is wrong.
            fetch = ["-c", "fetch.negotiationAlgorithm=noop", "fetch", remote, "--no-tags"]
            fetch += ["--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none"]
            with suppress(GitFailed):
                self.require(*fetch, "--stdin", input="".join(f"{id}\n" for id in wanted))

    def submodule(self, commit: str, path: str, spare_folder: Path) -> Self | None:
        """The one that the commit has at that path, if this machine has ever cloned it.

        Git keeps a submodule that was moved or removed. It then runs in `spare_folder`.
        """
        submodule = copy(self)
        submodule.top = self.top / path
        if (submodule.top / ".git").exists():
            submodule._folder, submodule._variables = submodule.top, {}
            return submodule
        listed = self.git("config", "-z", "--blob", f"{commit}:.gitmodules", "--list") or ""
        settings = (setting.partition("\n") for setting in listed.split("\0"))
        keys = (key for key, _, value in settings if value == path and key.endswith(".path"))
        name = next(keys, path).removeprefix("submodule.").removesuffix(".path")
        for option in ("--git-dir", "--git-common-dir"):
            kept = self._folder / (self.git("rev-parse", option) or "") / "modules" / name
            if kept.is_dir():
                submodule._folder = spare_folder
                submodule._variables = {"GIT_DIR": str(kept), "GIT_WORK_TREE": str(spare_folder)}
                return submodule
        return None

    def deleted_since(self, commit: str) -> list[str]:
        """The commit's files that the work tree lacks."""
        return [e.name for e in self.entries(commit) if not (self.top / e.name).exists()]

    def files(self) -> list[str]:
        """The work tree's that git does not ignore, whether it tracks them yet or not."""
        return list(dict.fromkeys(self._names("ls-files", "-z", "-co", "--exclude-standard")))

    def changed(self, old: str, new: str | None) -> list[str]:
        """The files that differ between two commits, or between one and the work tree."""
        options = ("-z", "--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none")
        diff = ("--no-optional-locks", "diff", *options, old, *([new] if new else []), "--")
        added = [] if new else self._names("ls-files", "-z", "--others", "--exclude-standard")
        return sorted({*self._names(*diff), *added})

    def clone_into(self, tree: Path, commit: str) -> None:
        """Makes a copy of the files a repository of its own, which borrows this one's objects."""
        options = ("--quiet", "--bare", "--shared", "--template=")
        self.require("clone", *options, str(self.top), str(tree / ".git"))
        _run(tree, "--git-dir=.git", "config", "core.bare", "false", env=None)
        _run(tree, "config", "--remove-section", "remote.origin", env=None)  # No push may reach it.
        _run(tree, "update-ref", "--no-deref", "HEAD", commit, env=None)
        _run(tree, "read-tree", "HEAD", env=None)
        # Else git would read every file, and that would count as a read by the side.
        names = _run(tree, "ls-files", "-z", env=None)
        _run(tree, "update-index", "--assume-unchanged", "-z", "--stdin", env=None, input=names)

    def _names(self, *arguments: str) -> list[str]:
        try:
            return [name.rstrip("/") for name in self.require(*arguments).split("\0") if name]
        except GitFailed as error:
            raise UsageError(f"git could not list the files of {self.top}: {error}") from None

    def ignored(self) -> list[str]:
        """Those in submodules too."""
        listed = self.git(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        names = [name.rstrip("/") for name in (listed or "").split("\0") if name]
        for entry in self.entries("HEAD") if (self.top / ".gitmodules").exists() else ():
            if entry.is_submodule and (self.top / entry.name / ".git").exists():
                inside = Repository(self.top / entry.name).ignored()
                names += [f"{entry.name}/{name}" for name in inside]
        return names

    def _resolve(self, ref: str) -> str | None:
        return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    @property
    def is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"
