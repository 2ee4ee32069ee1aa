"""Stored verdicts. The viewer shows them as they were given."""

from collections.abc import Sequence

from samecase.gate import Decision
from samecase.model import Check, Manifest
from samecase.report.pages.rendering import url
from samecase.store import Store


def between(
    store: Store, baseline: str, candidate: str, check: str | None = None
) -> Decision | None:
    """Of the check with that id, or else of the latest one of these two runs."""
    for each in store.checks():
        if each.verdict and each.runs == (baseline, candidate) and check in (None, each.id):
            return store.decision(each, Decision)
    return None


def address(check: Check) -> str:
    return url("/compare", run=list(check.runs), check=check.id)


def is_outdated(decision: Decision, manifests: Sequence[Manifest]) -> bool:
    """Whether one of its runs has since been resumed, or given other scores."""
    sides = {side.run: side for side in (decision.baseline, decision.candidate)}
    return not decision.left_out and any(
        {name: metric.mean for name, metric in sides[m.id].metrics.items()}
        != {name: m.means.get(name) for name in m.metrics}
        for m in manifests
        if m.id in sides and m.means
    )
