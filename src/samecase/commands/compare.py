"""`compare`: the paired differences between stored results."""

from collections.abc import Iterable, Mapping, Sequence

from samecase.commands.sides import stored_pair
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.comparison import Comparison, compare
from samecase.compare.readings import Paired
from samecase.gate.rules import clusters_of
from samecase.model import Run


def compare_stored(
    workspace: Workspace, baseline: str, candidate: str, *, by: Sequence[str], common: bool
) -> Comparison:
    before, after = stored_pair(workspace, baseline, candidate)
    clusters = clusters_of(workspace.suite.file.rules)
    comparison = _compare(before, after, by=by, common=common, clusters=clusters)
    comparison.notes += workspace.notes
    return comparison


def _compare(
    baseline: Run, candidate: Run, *, by: Iterable[str], common: bool, clusters: Mapping[str, str]
) -> Comparison:
    before, after, left_out = align(baseline, candidate, common=common)
    for key in by:
        before.dataset.require_key(key, "--by")
    return compare(Paired(before, after), by=by, clusters=clusters, left_out=left_out)


def compare_files(
    baseline: Run, candidate: Run, *, by: Sequence[str], cluster: str | None, common: bool
) -> Comparison:
    clusters = dict.fromkeys(baseline.manifest.metrics, cluster) if cluster else {}
    return _compare(baseline, candidate, by=by, common=common, clusters=clusters)
