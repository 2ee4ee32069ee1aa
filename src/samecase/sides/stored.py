"""The stored results that a side stands for. Nothing here runs an agent."""

from collections.abc import Iterator
from pathlib import Path

from samecase.datasets import read_results
from samecase.errors import UsageError, suggest
from samecase.model import Concern, Dataset, Manifest, Run
from samecase.report import concerns
from samecase.sides.approved import (
    latest_approval,
    read_approved,
)
from samecase.sides.reference import (
    ApprovalRef,
    CommitRef,
    FileRef,
    Reference,
    Runnable,
    parse_side,
)
from samecase.sides.specs import edited_files
from samecase.workspace import Workspace

_SHORTEST_PREFIX = 4


def stored_run(workspace: Workspace, side: str) -> Run:
    reference = parse_side(side, workspace.suite)
    if isinstance(reference, ApprovalRef):
        return _approved(workspace, workspace.suite.dataset)
    return workspace.store.run(find_manifest(workspace, reference))


def find_manifest(workspace: Workspace, reference: Reference) -> Manifest:
    """The run with that id, or the latest one of that variant or commit."""
    text = reference.text
    if text in workspace.store.run_ids():
        return workspace.store.manifest(text)
    if isinstance(reference, ApprovalRef):
        return _approved(workspace, workspace.suite.dataset).manifest
    manifests = workspace.store.current_manifests()
    if isinstance(reference, CommitRef) and reference.revision is not None:
        commit = reference.resolve(workspace.suite.folder)
        found = [m for m in manifests if m.is_checkout and m.commit == commit]
        found = [m for m in found if m.variant.name == text or not reference.variant]
    else:
        found = [m for m in manifests if text in (m.variant.name, m.name)]
    if found:
        return found[0]
    if isinstance(reference, Runnable):
        raise UsageError(f"{text} has not been run yet. Run `samecase run {text}`.")
    found = [m for m in manifests if len(text) >= _SHORTEST_PREFIX and m.id.startswith(text)]
    if len(found) != 1:
        hint = suggest(text, [*workspace.suite.variant_names, *(m.id for m in manifests)])
        raise UsageError(
            f"{text!r} is no variant, run or results file (.csv, .tsv, .json or .jsonl). {hint} "
            f"For a branch or a commit, write git:{text}."
        )
    return found[0]


def stored_pair(workspace: Workspace, baseline: str, candidate: str) -> tuple[Run, Run]:
    """An approval takes its cases from the run beside it, and a results file its metrics."""
    suite, store = workspace.suite, workspace.store
    references = parse_side(baseline, suite), parse_side(candidate, suite)
    runs: dict[Reference, Run] = {}
    for reference in sorted(references, key=_reading_order):
        beside = next(iter(runs.values()), None)
        match reference:
            case FileRef(path):
                metrics = beside.manifest.metrics if beside else suite.metrics
                runs[reference] = read_results(Path(path), metrics)
            case ApprovalRef():
                dataset = beside.dataset if beside else suite.dataset
                runs[reference] = _approved(workspace, dataset)
            case _:
                runs[reference] = store.run(find_manifest(workspace, reference))
    return runs[references[0]], runs[references[1]]


def _reading_order(reference: Reference) -> tuple[bool, bool]:
    return isinstance(reference, FileRef), isinstance(reference, ApprovalRef)


def outdated(
    workspace: Workspace, names: tuple[str, str], runs: tuple[Run, Run]
) -> Iterator[Concern]:
    """A variant's name stands for its latest run, which may not be of today's version."""
    for name, run in zip(names, runs, strict=True):
        if name in workspace.suite.variants and has_changed(workspace, run.manifest):
            yield concerns.changed_since_run(name, run.id)


def has_changed(workspace: Workspace, run: Manifest) -> bool:
    """For the run of a variant: whether the work tree now has another version of it."""
    suite, name = workspace.suite, run.variant.name
    if run.is_checkout or name not in suite.variants or suite.needs_server(name):
        return False
    today = suite.spec(name, workspace.store.secrets)
    is_same = today.variant.fingerprint == run.variant.fingerprint
    return not is_same or bool(edited_files(workspace, run, today))


def own_manifest(workspace: Workspace, reference: Reference) -> Manifest:
    """For a command that adds to the run, or repeats it."""
    manifest = find_manifest(workspace, reference)
    if manifest.source:
        raise UsageError(f"{manifest.id} was pulled from Langfuse. It can be compared and gated.")
    return manifest


def _approved(workspace: Workspace, dataset: Dataset) -> Run:
    name, _ = latest_approval(workspace)
    return read_approved(workspace, name, dataset)


def read_pair(
    baseline: Path, candidate: Path, range: tuple[float, float], related_by: str | None
) -> tuple[Run, Run]:
    if not range[0] < range[1]:
        raise UsageError("--range: give the lowest score, then the highest.")
    range = float(range[0]), float(range[1])
    before, after = (read_results(file, {}, range) for file in (baseline, candidate))
    before.dataset = before.dataset.described_by(after.dataset)
    if related_by:
        before.dataset.require_key(related_by, "--related-by")
    return before, after
