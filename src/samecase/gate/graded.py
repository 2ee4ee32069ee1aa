"""`no_regression` for one case with a graded score: the means of ever more trials are compared."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
from samecase.gate.evidence import Evidence, Settings, Want
from samecase.stats.power import MARGIN
from samecase.stats.samples import rise, welch_error, z_for

Standing = Literal["held", "flaky", "regressed", "unsettled"]

_LOOKS = ((1, 5), (3, 5), (5, 9), (9, 13), (17, 21))
"""The trials of the baseline and of the candidate that each look reads."""
# For all of a clause's cases together, at each look.
_FALSE_BLOCKS, _FALSE_REVIEWS = 0.002, 0.02
# Shares of the range.
_SMALL_LOSS, _LARGE_LOSS = 0.1, 0.2


def decide_graded(
    case_id: str, evidence: Evidence, settings: Settings, cases: int
) -> tuple[Standing, frozenset[Want]]:
    """`cases` is the number in the clause, each of which is a chance of a false alarm."""
    metric = evidence.metric

    def losses(values: Sequence[float]) -> list[float]:
        return [metric.harm(value - metric.best) / metric.width for value in values]

    if settings.deterministic:
        before, after = (losses(evidence.first_pass(side, case_id)) for side in SIDES)
        return "regressed" if fmean(after) > fmean(before) + MARGIN else "held", frozenset()
    for look in _LOOKS:
        numbers = [range(evidence.repeats(side, case_id), look[side]) for side in SIDES]
        wanted = frozenset().union(*(evidence.absent(s, case_id, numbers[s]) for s in SIDES))
        if wanted and settings.rerun:
            return "unsettled", wanted
        if wanted:
            before, after = (losses(evidence.stored(side, case_id)) for side in SIDES)
            standing = _with_no_more_trials(before, after, cases)
            return standing, wanted if standing == "unsettled" else frozenset()
        before, after = (
            losses(evidence.first_pass(s, case_id) + evidence.read(s, case_id, numbers[s]))
            for s in (BASELINE, CANDIDATE)
        )
        if found := _look(before, after, cases, is_last=look == _LOOKS[-1]):
            return found, frozenset()
    return "unsettled", frozenset()


def _look(before: list[float], after: list[float], cases: int, *, is_last: bool) -> Standing | None:
    # One trial of the baseline may have been an unlucky one, so it proves nothing.
    if not any(after) or (len(before) >= 3 and max(after) <= min(before) + MARGIN):
        return "held"
    if len(before) < 5:
        return None
    loss, z = fmean(after) - fmean(before), rise(before, after)
    if z >= z_for(_FALSE_BLOCKS / cases):
        return "regressed"
    if is_last:
        return "flaky" if z < z_for(_FALSE_REVIEWS / cases) and loss <= _LARGE_LOSS else None
    at_most = loss + z_for(0.05) * welch_error(before, after)
    return "flaky" if loss <= MARGIN or (at_most <= _SMALL_LOSS and z < z_for(0.05)) else None


def _with_no_more_trials(before: list[float], after: list[float], cases: int) -> Standing:
    if max(after) <= max(before) + MARGIN and fmean(after) <= fmean(before) + MARGIN:
        return "held"
    return "regressed" if rise(before, after) >= z_for(_FALSE_BLOCKS / cases) else "unsettled"
