"""What the files of a change, and those that its sides read, mean for a check."""

import os
from collections.abc import Iterator
from pathlib import Path

from samecase.agents import AgentSpec
from samecase.compare.conditions import changed_files
from samecase.git import Repository
from samecase.model import Check, Concern, Manifest
from samecase.model.files import ABSENT, NOT_COMPARED
from samecase.project.files import is_setting
from samecase.report import concerns
from samecase.runner import Side
from samecase.suite import LoadedSuite
from samecase.suite.patterns import Patterns
from samecase.workspace import Workspace


def unrelated_change(suite: LoadedSuite, old: AgentSpec, new: AgentSpec) -> list[str]:
    """The changed files, if all are `unrelated`. A change's own new entries do not count."""
    is_same = old.variant.fingerprint == new.variant.fingerprint
    if not (is_same and old.checkout and old.checkout.unrelated):
        return []
    repository, folder = Repository(suite.folder), suite.folder.resolve()
    merged = Patterns(old.checkout.unrelated, folder)
    names = repository.changed(old.checkout.commit, new.checkout.commit if new.checkout else None)
    paths = [repository.top / name for name in names]
    paths = [path for path in paths if not path.is_relative_to(folder / ".samecase")]
    if all(path in merged and path in suite.unrelated for path in paths):
        return [Path(os.path.relpath(path, folder)).as_posix() for path in paths]
    return []


def note_reads(workspace: Workspace, side: Side) -> None:
    """Adds those of the side's build and programs to its run. None may be `unrelated`."""
    suite, manifest, spec = workspace.suite, side.run.manifest, side.spec
    if not spec:
        return
    if world := spec.world:
        reads = manifest.reads | world.reads_of_programs() | world.build_reads
        if reads != manifest.reads:
            manifest.reads = reads
            workspace.store.save_manifests(manifest)
    # The change that stops reading such a file must be able to pass.
    if spec.checkout or not suite.file.unrelated:
        return
    if world:
        suite.require_related(_files_read(world.build_reads.task), "the build reads")
    suite.require_related(_files_read(manifest.reads.task), "the task reads")
    suite.require_related(_files_read(manifest.reads.evaluators), "an evaluator reads")
    if world:
        read = (name for name in world.unrelated if world.was_read(name))
        suite.require_related(read, "the task reads")


def _files_read(hashes: dict[str, str]) -> list[str]:
    return [name for name, hash in hashes.items() if hash != NOT_COMPARED]


def of_ignored_files(
    suite: LoadedSuite, check: Check, baseline: Side, candidate: Side
) -> Iterator[Concern]:
    """Such a file may have been built from either version, and both sides get the same one."""
    old, new = baseline.run.manifest, candidate.run.manifest
    if check.has_same_code and _have_same_data(old, new):
        return
    unbuilt: set[str] = set()
    lacking: set[str] = set()
    for side in (baseline, candidate):
        if side.spec and side.spec.build:
            reads = side.run.manifest.reads.task
            lacking |= _undeclared(suite, {name for name in reads if reads[name] == ABSENT})
        elif side.spec and (old.is_checkout or new.is_checkout):
            unbuilt |= _undeclared(suite, _used(side.spec, side.run.manifest))
    if unbuilt:
        yield concerns.ignored_files(sorted(unbuilt), _entries(suite, unbuilt))
    if lacking:
        yield concerns.ignored_files_left_out(sorted(lacking), _entries(suite, lacking))


def _have_same_data(old: Manifest, new: Manifest) -> bool:
    before, after = old.variant, new.variant
    prompts = [{each.path: each.hash for each in v.prompts.values()} for v in (before, after)]
    is_edited = any(prompts[1].get(path, hash) != hash for path, hash in prompts[0].items())
    return not is_edited and not changed_files(old, new)


def _used(spec: AgentSpec, run: Manifest) -> set[str]:
    """The files that a side read or imported, and did not write itself."""
    reads, folder = run.reads.task, spec.project.roots[0]
    used = {name for name, hash in reads.items() if hash not in (NOT_COMPARED, ABSENT)}
    # A folder that it lists counts only if nothing in it was opened: code in C has read that.
    used -= {f"{parent.as_posix()}/" for name in reads for parent in Path(name).parents}
    used |= {Path(os.path.relpath(path, folder)).as_posix() for path in spec.paths().values()}
    if world := spec.world:
        unseen = (n for n in world.ignored if n not in reads and n not in run.reads.evaluators)
        used |= set(filter(world.was_read, unseen))
        used = {name for name in used if not world.has_changed(Path(world.folder, name))}
    return used


def _undeclared(suite: LoadedSuite, names: set[str]) -> set[str]:
    data = (name for name in names if name not in suite.shared and not is_setting(Path(name)))
    paths = {name: suite.folder / name for name in suite.ignored(data)}
    return {name for name, path in paths.items() if path.is_file() or any(path.glob("*"))}


def _entries(suite: LoadedSuite, names: set[str]) -> list[str]:
    """For `shared`: those that it has, and a folder in place of several files in it."""
    folders = [Path(name).parent.as_posix() for name in names]
    whole = suite.ignored(f"{folder}/" for folder in {*folders} if folders.count(folder) > 1)
    covered = Patterns(whole, suite.folder)
    return sorted({*suite.file.shared, *whole, *(name for name in names if name not in covered)})
