"""95% intervals for the difference between two runs, from values paired by case."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from numpy import ndarray

Stat = Literal["mean", "median", "p95", "p5"]
"""`p5` is the value that 95% of the cases reach."""


_RESAMPLES = 1000
# From this many cases on, the bootstrap of a mean has converged to its closed form.
_LARGE_SAMPLE = 2000
_MANY_DEGREES = 500
"""From here on, the expansion around the normal distribution is exact to nine digits."""
_HALVINGS = 60


class Interval(NamedTuple):
    low: float
    high: float


def statistic(values: Sequence[float], stat: Stat) -> float:
    if stat == "mean":
        return fmean(values)
    import numpy as np

    return float(_along_rows(np.asarray(values), stat))


def _along_rows(values: "ndarray", stat: Stat) -> "ndarray":
    import numpy as np

    if stat == "p5":
        return np.asarray(np.sort(values)[..., values.shape[-1] // 20])
    if stat == "mean":
        return np.asarray(values.mean(axis=-1))
    return np.asarray(np.quantile(values, 0.5 if stat == "median" else 0.95, axis=-1))


def variance(values: Sequence[float], *, ddof: int) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - ddof)


def score_interval(differences: Sequence[float]) -> Interval:
    """For the mean of differences in [-1, 1].

    Two pseudo-cases, +1 and -1, keep a few ties from looking like certainty. On single binary
    trials this is the interval of Bonett and Price.
    """
    padded = [*differences, 1.0, -1.0]
    return _clipped(fmean(padded), 1.96 * math.sqrt(variance(padded, ddof=0) / len(padded)))


def cluster_interval(clusters: Sequence[Sequence[float]]) -> Interval:
    """As `score_interval`, where the cases of a cluster tend to move together."""
    if len(clusters) < 2:
        return Interval(-1.0, 1.0)
    average_size = fmean(map(len, clusters))
    totals = [*map(math.fsum, clusters), average_size, -average_size]
    sizes = [*map(len, clusters), average_size, average_size]
    mean = math.fsum(totals) / sum(sizes)
    squares = math.fsum((t - mean * n) ** 2 for t, n in zip(totals, sizes, strict=True))
    return _clipped(mean, t_quantile(0.975, len(clusters) - 1) * math.sqrt(squares) / sum(sizes))


def _clipped(centre: float, half_width: float) -> Interval:
    return Interval(max(-1.0, centre - half_width), min(1.0, centre + half_width))


class Change(NamedTuple):
    """The change in a statistic, with its standard error: infinite for a single case."""

    size: float
    error: float
    cases: int

    def margin(self, probability: float, *, padding: float = 0.0) -> float:
        if self.cases < 2:
            return math.inf
        return t_quantile(probability, self.cases - 1) * math.sqrt(self.error**2 + padding)


def difference(before: Sequence[float], after: Sequence[float], stat: Stat) -> Change:
    size = statistic(after, stat) - statistic(before, stat)
    if stat == "mean":
        error = _error_of_mean([b - a for a, b in zip(before, after, strict=True)])
    else:
        error = _bootstrap_error(before, after, stat, log=False)
    return Change(size, error, len(before))


def log_ratio(before: Sequence[float], after: Sequence[float], stat: Stat) -> Change | None:
    """`None` where a statistic is zero, and so has no ratio."""
    old, new = statistic(before, stat), statistic(after, stat)
    if old <= 0 or new <= 0:
        return None
    if stat == "mean" and len(before) >= _LARGE_SAMPLE:
        error = _error_of_mean([b / new - a / old for a, b in zip(before, after, strict=True)])
    else:
        error = _bootstrap_error(before, after, stat, log=True)
    return Change(math.log(new / old), error, len(before))


def ratio_interval(change: Change) -> Interval:
    """For the ratio whose logarithm is `change`, padded like `score_interval`."""
    margin = change.margin(0.975, padding=2 / change.cases**2)
    return Interval(math.exp(change.size - margin), math.exp(change.size + margin))


def _error_of_mean(values: Sequence[float]) -> float:
    return math.sqrt(variance(values, ddof=1) / len(values)) if len(values) > 1 else math.inf


def _bootstrap_error(
    before: Sequence[float], after: Sequence[float], stat: Stat, *, log: bool
) -> float:
    import numpy as np

    # In an order of their own, so that neither that of the cases nor that of the sides matters.
    forward, backward = zip(before, after, strict=True), zip(after, before, strict=True)
    pairs = np.array(min(sorted(forward), sorted(backward)), dtype=float).T
    cases = len(before)
    random = np.random.default_rng(0)
    batch = max(1, min(_RESAMPLES, 1_000_000 // cases))
    changes = []
    for _ in range(math.ceil(_RESAMPLES / batch)):
        drawn = pairs[:, random.integers(cases, size=(batch, cases))]
        old, new = _along_rows(drawn, stat)
        with np.errstate(divide="ignore", invalid="ignore"):
            changes.append(np.log(new / old) if log else new - old)
    resampled = np.concatenate(changes)
    return float(resampled[np.isfinite(resampled)].std(ddof=1))


@cache
def t_quantile(probability: float, degrees: int) -> float:
    if degrees >= _MANY_DEGREES:
        return _near_normal(NormalDist().inv_cdf(probability), degrees)
    # Searching for the angle atan(t / sqrt(degrees)) keeps the search within fixed bounds.
    low, high = -math.pi / 2, math.pi / 2
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        if (1 + _chance_within(angle, degrees)) / 2 < probability:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees) * math.tan((low + high) / 2)


def _chance_within(angle: float, degrees: int) -> float:
    """Of a value between -t and t. It is negative for a negative angle."""
    is_odd, cosine = degrees % 2, math.cos(angle)
    term, series = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * series) if is_odd else math.sin(angle) * series


def _near_normal(z: float, degrees: int) -> float:
    corrections = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**order for order, term in enumerate(corrections, 1))
