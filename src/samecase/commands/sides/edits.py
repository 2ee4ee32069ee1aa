"""Which files beside its fingerprint have changed since a run."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.commands.workspace import Workspace
from samecase.compare.conditions import changed_files
from samecase.model import Hashes, Manifest, Reads
from samecase.model.files import NOT_COMPARED, differing_files
from samecase.project import content_hash


def edited_files(workspace: Workspace, run: Manifest, spec: AgentSpec) -> list[str]:
    """With none, and the same fingerprint, the spec is the agent that made the run."""
    suite = workspace.suite
    if run.tracked is None and run.commit:
        run = replace(run, tracked=suite.tracked(run.commit))
    tracked = suite.tracked(spec.checkout.commit if spec.checkout else None)
    reads = Reads(task=_as_they_are(run.reads.task, spec.project.roots[0]))
    return changed_files(run, replace(run, tracked=tracked, reads=reads))


def edited_evaluator_data(workspace: Workspace, run: Manifest) -> list[str]:
    """With any, the scores that the user's functions gave no longer hold."""
    then = run.reads.evaluators
    return differing_files(then, _as_they_are(then, workspace.suite.folder))


def _as_they_are(hashes: Mapping[str, str], folder: Path) -> Hashes:
    return {
        name: NOT_COMPARED if hash == NOT_COMPARED else content_hash(folder / name)
        for name, hash in hashes.items()
    }
