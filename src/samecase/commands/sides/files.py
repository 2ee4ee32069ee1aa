"""Two results files as sides, with no suite and no store."""

from pathlib import Path

from samecase.datasets import read_results
from samecase.errors import UsageError
from samecase.model import Run


def read_pair(
    baseline: Path, candidate: Path, range: tuple[float, float], cluster: str | None
) -> tuple[Run, Run]:
    if not range[0] < range[1]:
        raise UsageError("--range: give the lowest score, then the highest.")
    range = float(range[0]), float(range[1])
    before, after = (read_results(file, {}, range) for file in (baseline, candidate))
    before.dataset = before.dataset.described_by(after.dataset)
    if cluster:
        before.dataset.require_key(cluster, "--related-by")
    return before, after
