"""Gives each side a world of its own.

A version's files are written and built once, as an *original* in which no agent runs. Every side
and every control gets a copy of that.
"""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.agents.spec import Build
from samecase.agents.world import World
from samecase.checkout.copying import (
    clone,
    copy_ignored,
    copy_work_tree,
    files_in,
    forget_reads,
    is_library,
    is_made_by_a_command,
    new_tree,
)
from samecase.checkout.environment import run_to_its_end
from samecase.errors import UsageError, some
from samecase.git import GitFailed, Repository, head_commit, outside_hooks
from samecase.model import Reads
from samecase.model.files import NOT_COMPARED
from samecase.project import content_hash, is_installed, is_tool
from samecase.project.files import is_setting
from samecase.scratch import ScratchPaths, scratch_folder
from samecase.suite import LoadedSuite
from samecase.workspace import Workspace


def add_ignored(
    suite: LoadedSuite,
    repository: Repository,
    tree: Path,
    *,
    is_built: bool,
    is_commit: bool = False,
) -> list[str]:
    """Copies what git ignores. A build must not find what an earlier one has left."""
    builds_itself = is_commit and not isinstance(suite.file.task, str)

    def takes(path: Path) -> bool:
        if is_commit and suite.file.install and is_library(path):
            return False
        if path in suite.shared or is_setting(path):
            return True
        if is_built:
            return is_library(path)
        return not (builds_itself and path in listed and is_made_by_a_command(path))

    top, names = repository.top, repository.ignored()
    listed = {top / name for name in names}
    taken = copy_ignored(top, tree, names, takes=takes, searches=bool(suite.file.shared))
    if not isinstance(suite.file.task, str):
        # A command that builds itself reads what its last build has left.
        outputs = set(filter(is_made_by_a_command, listed))
        taken = [path for path in taken if outputs.isdisjoint([path, *path.parents])]
    return [Path(os.path.relpath(path, suite.project.roots[0])).as_posix() for path in taken]


@dataclass
class _Original:
    work_tree: Path
    tree: Path
    ignored: list[str] = field(default_factory=list)
    built: list[str] = field(default_factory=list)
    build_reads: Reads = field(default_factory=Reads)


class Worlds:
    """Those of one command."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._suite = workspace, workspace.suite
        self._originals: dict[str | None, _Original] = {}
        self._repository: Repository | None = None
        with suppress(UsageError):
            self._repository = Repository(self._suite.folder)

    def enter(self, spec: AgentSpec, *, apart: bool) -> AgentSpec:
        """The spec with a new world. `apart` asks for a copy, even with no commit and no build."""
        scratch = self._workspace.enter_context(scratch_folder())
        if spec.checkout or spec.build or (apart and self._is_in_git):
            original = self._original(spec)
            tree = new_tree(scratch, original.work_tree)
            clone(original.tree, tree)
        else:
            original, tree = _Original(self._top, self._top), self._top
        world = self._world(spec, original, tree, scratch / ".samecase-reads")
        if self._suite.file.unrelated and world.is_copy and not spec.checkout:
            world.unrelated = [
                n for n in map(world.name, files_in(tree)) if n in self._suite.unrelated
            ]
        variables = self._variables(spec, world, scratch)
        paths = None
        if world.is_copy:
            if self._suite.file.files:  # Its programs are given these under the copy's path.
                (files := Path(world.moved(spec.harness.files))).parent.mkdir(exist_ok=True)
                files.symlink_to(spec.harness.files)
            paths = ScratchPaths(
                own=str(scratch),
                original=str(original.tree).removesuffix(world.tree.removeprefix(str(scratch))),
                work_tree=world.work_tree,
                written_since=world.began if self._suite.evaluator_functions else None,
            )
        return replace(spec, world=world, environment=variables, scratch=paths)

    @property
    def _top(self) -> Path:
        if self._repository:
            return self._repository.top
        return Path(os.path.commonpath(self._suite.project.roots))

    @property
    def _is_in_git(self) -> bool:
        """A suite in an ignored folder has no more to do with the repository than its place."""
        return bool(self._repository) and not self._suite.ignored([self._suite.path.name])

    def _world(self, spec: AgentSpec, original: _Original, tree: Path, log: Path) -> World:
        checkout = spec.checkout
        world = World(
            work_tree=str(original.work_tree),
            tree=str(tree),
            original=str(original.tree),
            folder=str(spec.project.roots[0]),
            cwd=checkout.cwd if checkout else str(Path.cwd().resolve()),
            path=checkout.path if checkout else [os.path.realpath(entry) for entry in sys.path],
            log=str(log),
            began=time.time_ns(),
            ignored=original.ignored,
            built=original.built,
            build_reads=original.build_reads,
        )
        world.folder, world.cwd = world.moved(world.folder), world.moved(world.cwd)
        world.path = [e if is_installed(Path(e)) else world.moved(e) for e in world.path]
        Path(world.cwd).mkdir(parents=True, exist_ok=True)
        return world

    def _variables(self, spec: AgentSpec, world: World, scratch: Path) -> dict[str, str]:
        given = dict(spec.environment or os.environ)
        roots = [Path(world.moved(str(root))) for root in spec.project.roots]
        if spec.checkout and spec.checkout.python:
            # That environment need not have the project installed, as today's has.
            code = [entry for entry in world.path if Path(entry).is_relative_to(world.tree)]
            given["PYTHONPATH"] = os.pathsep.join(filter(None, [given.get("PYTHONPATH"), *code]))
        elif world.is_copy:
            # `uv run` would make the user's environment point to this copy.
            given = outside_hooks(given)
            has_environment = any((root / ".venv").is_symlink() for root in roots)
            if spec.remote:
                given["UV_PROJECT_ENVIRONMENT"] = str(scratch / ".samecase-environment")
            elif has_environment or "UV_PROJECT_ENVIRONMENT" in given:
                given["UV_NO_SYNC"] = "1"
        return world.variables(given, roots)

    def _original(self, spec: AgentSpec) -> _Original:
        key = spec.checkout.tree if spec.checkout else None
        if key not in self._originals:
            if checkout := spec.checkout:
                original = _Original(self._top, Path(checkout.tree), checkout.ignored)
            else:
                original = self._copy_of_the_work_tree(is_built=bool(spec.build))
            self._add_history(spec, original.tree)
            if spec.build:
                self._build(spec, spec.build, original)
            self._originals[key] = original
        return self._originals[key]

    def _copy_of_the_work_tree(self, *, is_built: bool) -> _Original:
        top = self._top
        tree = new_tree(self._workspace.enter_context(scratch_folder()), top)
        if not (self._repository and self._is_in_git):
            shown = Path(os.path.commonpath(self._suite.project.roots))
            copy_ignored(top, tree, [str(shown)], takes=lambda _: True, searches=False)
            return _Original(top, tree)
        copy_work_tree(self._repository, tree)
        ignored = add_ignored(self._suite, self._repository, tree, is_built=is_built)
        return _Original(top, tree, ignored)

    def _build(self, spec: AgentSpec, build: Build, original: _Original) -> None:
        scratch, tree = self._workspace.enter_context(scratch_folder()), original.tree
        before = forget_reads(tree)
        world = self._world(spec, original, tree, scratch / "reads")
        variables = self._variables(spec, world, scratch)
        if not (spec.checkout and spec.checkout.python):
            variables.pop("UV_NO_SYNC", None)
            variables["UV_PROJECT_ENVIRONMENT"] = str(scratch / "environment")
            if not spec.remote:  # `python` is the task's, also if its environment is not active.
                programs = [str(Path(sys.executable).parent), variables.get("PATH", os.defpath)]
                variables["PATH"] = os.pathsep.join(programs)
        command = [word if is_tool(Path(word)) else world.moved(word) for word in build.command]
        try:
            run_to_its_end(command, Path(world.folder), variables, build.timeout, table="build")
        except UsageError as error:
            raise self._failure(spec, world, str(error)) from None
        original.built = [
            world.name(path)
            for path in files_in(tree)
            if before.get(path) != path.stat().st_mtime_ns
        ]
        read = [name for name in map(world.name, before) if world.was_read(name)]
        world.built = original.built
        hashes = {name: content_hash(Path(world.folder, name)) for name in read}
        logged = world.reads_of_programs()
        hashes |= logged.task
        hashes = {name: hash for name, hash in hashes.items() if hash != NOT_COMPARED}
        original.build_reads = replace(logged, task=hashes, programs=(Path(command[0]).stem,))

    def _add_history(self, spec: AgentSpec, tree: Path) -> None:
        """A build or an agent may ask git for its version, or for the top folder."""
        commit = spec.checkout.commit if spec.checkout else head_commit(self._suite.folder)
        if self._repository and self._is_in_git and commit:
            with suppress(GitFailed):  # Whatever needs it says so in its own error.
                self._repository.clone_into(tree, commit)

    def _failure(self, spec: AgentSpec, world: World, problem: str) -> UsageError:
        commit = f" ({spec.checkout.commit[:8]})" if spec.checkout else ""
        lines = [f"{spec.variant.name}{commit}: its build failed. {problem}"]
        wanted = [n for n in world.reads_of_programs().task if not Path(world.folder, n).exists()]
        if lacking := self._suite.ignored(wanted):
            lines.append(
                f"It looked for {some(lacking)}, which git ignores. A build gets such a file only "
                "if it is listed in `shared`."
            )
        text = "\n".join(lines).replace(f"{world.tree}/", "")
        return UsageError(self._workspace.store.secrets.scrub(text))
