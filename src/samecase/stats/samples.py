"""What two sets of graded trials of one case say about it."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean

from samecase.stats.intervals import variance
from samecase.stats.power import MARGIN


@cache
def z_for(chance: float) -> float:
    """The standard errors that noise exceeds with this chance, in one direction."""
    return NormalDist().inv_cdf(1 - chance)


def shuffled_error(before: Sequence[float], after: Sequence[float]) -> float:
    """The standard error of the gap between the means, if all trials were dealt out at random.

    Unlike Welch's, it is not fooled by a few trials that happen to be alike.
    """
    return math.sqrt(variance([*before, *after], ddof=1) * (1 / len(before) + 1 / len(after)))


def rise(before: Sequence[float], after: Sequence[float]) -> float:
    """By how many of `shuffled_error` the mean rose."""
    gap = fmean(after) - fmean(before)
    return gap / shuffled_error(before, after) if abs(gap) > MARGIN else 0.0
