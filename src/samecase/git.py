"""What samecase asks of git. Nothing here changes a repository or its work tree."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from samecase.errors import UsageError

# The branch that a pull request or a merge request is aimed at.
_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "CI_DEFAULT_BRANCH")
_DEEPEN = (
    "This clone is shallow. Give actions/checkout `fetch-depth: 0`, or run "
    "`git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`."
)


def _git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str | None:
    """What git prints, or `None` if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env={**os.environ, **(env or {})}, capture_output=True
        )
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def head_commit(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")


def user_name(folder: Path) -> str | None:
    return _git(folder, "config", "user.name")


def file_at(folder: Path, commit: str, name: str) -> bytes | None:
    text = _git(folder, "show", f"{commit}:./{name}")
    return None if text is None else os.fsencode(text)


def names_at(folder: Path, commit: str, directory: str) -> list[str]:
    listed = _git(folder, "ls-tree", "-z", "--name-only", commit, "--", f"{directory}/")
    return [name.rpartition("/")[2] for name in (listed or "").split("\0") if name]


def commit_that_added(path: Path) -> str | None:
    return _git(path.parent, "log", "-1", "--format=%H", "--diff-filter=A", "--", path.name) or None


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

    def git(self, *arguments: str, env: Mapping[str, str] | None = None) -> str | None:
        return _git(self.top, *arguments, env=env)

    def commit(self, ref: str) -> str:
        if commit := self._resolve(ref) or self._resolve(f"origin/{ref}"):
            return commit
        remedy = _DEEPEN if self._is_shallow else "Check the name, or run `git fetch`."
        raise UsageError(f"git:{ref}: this repository has no such commit. {remedy}")

    def merge_base(self) -> str:
        """The commit at which the work tree's branch left the default branch."""
        if not self._resolve("HEAD"):
            raise UsageError(
                "The repository has no commit to compare with. Commit the agent first."
            )
        targets = [name for variable in _TARGET_VARIABLES if (name := os.environ.get(variable))]
        names = [f"origin/{name}" for name in (*targets, "HEAD", "main", "master")]
        branch = next(filter(self._resolve, [*names, "main", "master", "trunk"]), None)
        if branch and (base := self.git("merge-base", "HEAD", branch)):
            return base
        problem = (
            f"HEAD has no merge base with {branch}" if branch else "There is no default branch"
        )
        remedy = "Name the baseline: `samecase check git:REF candidate`."
        raise UsageError(f"{problem} here. {_DEEPEN if self._is_shallow else remedy}")

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Writes the commit's files into `folder`, through an index of its own."""
        env = {"GIT_INDEX_FILE": str(index)}
        for step in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder}/")):
            if self.git("-c", "core.splitIndex=false", *step, env=env) is None:
                raise UsageError(
                    f"git could not check out {commit[:8]}. Run `git fetch`, or `git fsck`."
                )

    def ignored(self) -> list[str]:
        listed = self.git(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        return [name.rstrip("/") for name in (listed or "").split("\0") if name]

    def _resolve(self, ref: str) -> str | None:
        return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    @property
    def _is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository") == "true"
