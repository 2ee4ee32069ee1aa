"""Format 1 had no checks: a candidate's run named its baseline, and had one verdict at most."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from heapq import merge
from typing import Any

from samecase.content import digest
from samecase.model import Check, Manifest, Verdict

DecisionData = dict[str, Any]


def checks_in(
    manifests: Sequence[Manifest], decisions: Iterable[DecisionData]
) -> list[tuple[Check, DecisionData | None]]:
    """The oldest first, like both arguments. Ids are derived, so a second import adds nothing."""
    runs = {manifest.id: manifest for manifest in manifests if not manifest.superseded_by}
    decided: list[tuple[Check, DecisionData | None]] = []
    for decision in decisions:
        if candidate := runs.get(decision["candidate"]["run"]):
            check = _check(decision["baseline"]["run"], candidate, runs)
            check.verdict, check.locked = Verdict(decision["verdict"]), decision["locked"]
            check.calls, check.spent = decision["calls"], decision["spent"]
            check.common = bool(decision["left_out"])
            if not check.reruns_pending and check.verdict is not Verdict.INVALID:
                check.state = "finished"
            decided.append((check, decision | {"check": check.id}))
    pairs = {check.runs for check, _ in decided}
    undecided = [
        (_check(run.against, run, runs), None)
        for run in runs.values()
        if run.against and (run.against, run.id) not in pairs
    ]
    return list(merge(decided, undecided, key=lambda pair: pair[0].created))


def _check(baseline: str, candidate: Manifest, runs: Mapping[str, Manifest]) -> Check:
    was_run = candidate.against == baseline
    return Check(
        id=digest(["check", baseline, candidate.id])[:8],
        created=candidate.created or datetime.fromtimestamp(0, UTC),
        command="check" if was_run else "gate",
        baseline=baseline,
        candidate=candidate.id,
        names=(
            runs[baseline].variant.name if baseline in runs else baseline,
            candidate.variant.name,
        ),
        selection=candidate.selection,
        state="stopped",
        reruns_pending=was_run and candidate.reruns_pending,
    )
