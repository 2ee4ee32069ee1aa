"""What repeated pass-or-fail trials of one case say about it."""

from collections.abc import Sequence
from functools import cache
from math import comb, exp, lgamma, log
from statistics import fmean
from typing import NamedTuple


class Tally(NamedTuple):
    passes: int
    trials: int

    @property
    def rate(self) -> float:
        return self.passes / self.trials

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.passes + other.passes, self.trials + other.trials)

    def __str__(self) -> str:
        return f"{self.passes} of {self.trials}"


@cache
def fisher(higher: Tally, lower: Tally) -> float:
    """Fisher's exact one-sided p for `higher` passing more often than `lower`."""
    passes = higher.passes + lower.passes
    as_extreme = sum(
        comb(higher.trials, share) * comb(lower.trials, passes - share)
        for share in range(higher.passes, min(higher.trials, passes) + 1)
    )
    return as_extreme / comb(higher.trials + lower.trials, passes)


def chance_of_no_common_value(before: Sequence[str], after: Sequence[str]) -> float:
    """At most, if the trials were dealt to the sides at random. Each value has two places to go."""
    ways: int = 2 ** len({*before, *after})
    return ways / comb(len(before) + len(after), len(before))


def at_least(successes: int, trials: int, chance: float) -> float:
    """The binomial chance of so many successes or more."""

    def exactly(k: int) -> float:
        ways = lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1)
        return exp(ways + k * log(chance) + (trials - k) * log(1 - chance))

    return sum(map(exactly, range(successes, trials + 1)))


def odds_of_a_lean(worse: int, better: int) -> float:
    """The odds that a pair which disagrees is more often worse, against equally often.

    With no such lean they ever reach k in at most one case of k, whichever cases are rerun.
    """
    log_odds = (worse * log(2 * p) + better * log(2 - 2 * p) for p in (0.7, 0.85, 0.98))
    return fmean(exp(min(each, 100)) for each in log_odds)


def pass_all(cases: Sequence[Tally], k: int) -> float:
    """pass^k: the chance that all of k trials of a case pass."""
    return fmean(comb(passes, k) / comb(trials, k) for passes, trials in cases)


def pass_any(cases: Sequence[Tally], k: int) -> float:
    """pass@k: the chance that at least one of k trials of a case passes."""
    return 1 - fmean(comb(trials - passes, k) / comb(trials, k) for passes, trials in cases)
