"""The one sequential test: how much worse the candidate is, and what that proves so far.

A trial's *shortfall* runs from 0, the best score, to 1, the worst. A loss is a rise in shortfall,
added up over cases. So one case that always passed and now always fails is a loss of 1.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from samecase.stats.power import MARGIN
from samecase.stats.samples import z_for

# `benchmarks/gate_errors.py` measures what these four give. Each allows for the repeated looks.
_ERRORS_FOR_A_PASS = 2.55
_UNSEEN_FAILURES = 2.4
_ERRORS_PAST_THE_TOLERANCE = 1.8
_FALSE_ALARMS = 0.001
_FALSE_ALARMS_AT_LAST = 0.005

_LAST_DEPTH = 38
"""The default `max_calls` allows so many pairs of every case."""
_REMEMBERED = 10_000
"""The gate reads the same trials again after each round."""


class Loss(NamedTuple):
    size: float
    variance: float
    """What it would be if the two sides were alike."""

    @classmethod
    def total(cls, losses: Iterable["Loss"]) -> "Loss":
        every = list(losses)
        return cls(math.fsum(each.size for each in every), math.fsum(v for _, v in every))

    def is_past(self, tolerated: float, *, chances: int, is_final: bool = False) -> bool:
        """Whether it is real, and larger. `chances` counts those that could raise a false alarm.

        If no more trials can come, none of the false alarms need be saved for later looks.
        """
        level = _FALSE_ALARMS_AT_LAST if is_final else _FALSE_ALARMS
        error = math.sqrt(self.variance)
        is_real = self.size > z_for(level / chances) * error + MARGIN
        return is_real and self.size > tolerated + _ERRORS_PAST_THE_TOLERANCE * error + MARGIN

    def at_most(self, depth: int) -> float:
        """The largest loss that these trials leave possible. Every case had `depth` pairs."""
        return self.size + _ERRORS_FOR_A_PASS * math.sqrt(self.variance + unseen_variance(depth))

    def least_to_decide(self, tolerated: float, depth: int, *, chances: int) -> float:
        """The smallest loss that a test can promise to catch, and still end in time.

        With that promise, every result at the last depth is either a block or a pass.
        """
        shrunk = min(1, depth / _LAST_DEPTH)
        error = math.sqrt(self.variance * shrunk)
        no_block = max(
            z_for(_FALSE_ALARMS / chances) * error, tolerated + _ERRORS_PAST_THE_TOLERANCE * error
        )
        return Loss(no_block, error**2).at_most(_LAST_DEPTH) + MARGIN


def unseen_variance(depth: int) -> float:
    """That of a few made-up failures, so that a short streak is not taken for certainty."""
    return _UNSEEN_FAILURES / depth**2


def loss_that_shows(tolerated: float, depth: int) -> int:
    """The loss that so few pairs rule out, even beside all the broken cases that are tolerated."""
    broken = math.floor(tolerated + MARGIN)
    return math.floor(Loss(broken, broken / depth).at_most(depth)) + 1


@lru_cache(maxsize=_REMEMBERED)
def between(before: tuple[float, ...], after: tuple[float, ...]) -> Loss:
    """Of one case, from independent trials. The variance is that of dealing them out at random."""
    old, new = len(before), len(after)
    mean = (math.fsum(before) + math.fsum(after)) / (old + new)
    spread = math.fsum((each - mean) ** 2 for each in (*before, *after)) / (old + new - 1)
    return Loss(math.fsum(after) / new - math.fsum(before) / old, spread * (1 / old + 1 / new))


def within_pairs(gaps: Sequence[float]) -> Loss:
    """The same for trials that share their luck in pairs. Each pair's sign is then the chance."""
    return Loss(math.fsum(gaps) / len(gaps), math.fsum(gap**2 for gap in gaps) / len(gaps) ** 2)


@lru_cache(maxsize=_REMEMBERED)
def chance_to_differ(
    before: tuple[float, ...], after: tuple[float, ...], drawn: tuple[int, int]
) -> float:
    """That so many trials of each side, drawn from these, are not all equal."""
    old, new = Counter(before), Counter(after)
    equal = sum(math.comb(old[v], drawn[0]) * math.comb(new[v], drawn[1]) for v in old)
    return 1 - equal / (math.comb(len(before), drawn[0]) * math.comb(len(after), drawn[1]))
