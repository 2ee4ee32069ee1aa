"""`langfuse doctor`, `sync` and `push`."""

from collections.abc import Sequence
from pathlib import Path

from samecase.errors import UsageError
from samecase.langfuse import LangfuseTable
from samecase.langfuse.results import Diagnosis, Pushed, Synced
from samecase.mirror import connected_mirror
from samecase.sides import find_manifest, parse_side
from samecase.suite import LoadedSuite
from samecase.suite.config import suite_path
from samecase.workspace import Workspace


def doctor(suite_file: Path) -> Diagnosis:
    from samecase.langfuse.doctor import diagnose

    path = suite_path(suite_file)
    table = LoadedSuite(path).langfuse if path.exists() else LangfuseTable()
    return diagnose(table.read_back)


def sync(workspace: Workspace, variant: str | None, *, force: bool) -> Synced:
    with connected_mirror(workspace) as mirror:
        suite, secrets = workspace.suite, workspace.store.secrets
        names = [variant] if variant else suite.variant_names
        return mirror.sync([suite.spec(n, secrets).variant for n in names], force=force)


def push(workspace: Workspace, runs: Sequence[str]) -> Pushed:
    with connected_mirror(workspace) as mirror:
        named = [find_manifest(workspace, parse_side(run, workspace.suite)) for run in runs]
        stored = {manifest.id: manifest for manifest in workspace.store.manifests()}
        named = [stored[manifest.id] for manifest in named if manifest.id in stored]
        if runs and not named:
            raise UsageError("This store does not have the approved run. Name a stored run.")
        manifests = [m for m in named or workspace.store.current_manifests()[::-1] if not m.source]
        synced = mirror.sync([])
        results = [mirror.push(manifest, again=bool(runs)) for manifest in manifests]
        pushed = [result for result in results if result]
        return Pushed(runs=pushed, confirmed_before=len(results) - len(pushed), synced=synced)
