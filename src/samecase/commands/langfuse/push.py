"""`langfuse push`."""

from collections.abc import Sequence

from samecase.commands.langfuse.mirror import connected_mirror
from samecase.commands.sides import find_manifest, parse_side
from samecase.commands.workspace import Workspace
from samecase.langfuse.results import Pushed


def push(workspace: Workspace, runs: Sequence[str]) -> Pushed:
    with connected_mirror(workspace) as mirror:
        named = [find_manifest(workspace, parse_side(run, workspace.suite)) for run in runs]
        manifests = [m for m in named or workspace.store.current_manifests()[::-1] if not m.source]
        synced = mirror.sync([])
        results = [mirror.push(manifest, again=bool(runs)) for manifest in manifests]
        pushed = [result for result in results if result]
        return Pushed(runs=pushed, confirmed_before=len(results) - len(pushed), synced=synced)
