import itertools
import math
import random

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from samecase.stats import intervals, losses, power
from samecase.stats.flips import Tally, fisher


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([0] * 5, (-0.3960, 0.3960)),
        ([-1] * 6 + [1] + [0] * 33, (-0.2543, 0.0162)),
        ([0, -1 / 3, 0, -1, 1 / 3, 0, 0, 0], (-0.4463, 0.2463)),
    ],
)
def test_score_interval(differences, expected):
    assert intervals.score_interval(differences) == approx(expected, abs=5e-5)


def test_cluster_interval():
    totals, sizes = [0, -2, 0, -1, 1], [4, 6, 5, 3, 2]
    clusters = [[total / size] * size for total, size in zip(totals, sizes, strict=True)]
    assert intervals.cluster_interval(clusters) == approx((-0.6727, 0.5298), abs=5e-5)


def test_ratio_interval():
    before = [float(cost) for cost in range(1, 11)]
    change = intervals.log_ratio(before, [1.2 * cost for cost in before], "mean")
    assert intervals.ratio_interval(change) == approx((0.8715, 1.6524), abs=5e-5)


@pytest.mark.parametrize("cases", [60, 2500])
def test_the_error_of_a_ratio_agrees_with_scipys_bootstrap(cases):
    rng = random.Random(1)
    before = [rng.lognormvariate(0, 0.8) for _ in range(cases)]
    after = [cost * rng.lognormvariate(0.1, 0.4) for cost in before]
    reference = stats.bootstrap(
        (before, after),
        lambda a, b, axis: np.log(b.mean(axis) / a.mean(axis)),
        paired=True,
        n_resamples=1000,
        method="percentile",
        random_state=1,
    )
    error = intervals.log_ratio(before, after, "mean").error
    assert error == approx(reference.standard_error, rel=0.1)


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.1), (0.0, 0.2), (0.3, 0.6), (0.9, 0.5)])
def test_rerunning_only_the_flips_gives_an_unbiased_loss(before, after):
    """Over every way in which three pairs can turn out."""
    mean = 0
    for trials in itertools.product((0.0, 1.0), repeat=6):
        old, new = trials[:3], trials[3:]
        chances = [
            p if failed else 1 - p for p, side in ((before, old), (after, new)) for failed in side
        ]
        if old[0] != new[0]:
            size = losses.between(old, new).size / losses.chance_to_differ(old, new, (1, 1))
            mean += math.prod(chances) * size
    assert mean == approx(after - before)


def test_fisher_agrees_with_scipy():
    for a in range(9):
        for b in range(5):
            reference = stats.fisher_exact([[a, 8 - a], [b, 4 - b]], alternative="greater")
            assert fisher(Tally(a, 8), Tally(b, 4)) == approx(reference.pvalue)


def test_cases_needed():
    assert power.cases_needed(0.1, 0.05) == 370


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 7, 39, 200, 499, 500, 100_000])
def test_the_t_quantile_is_scipys(degrees):
    from scipy.special import stdtrit

    from samecase.stats.intervals import t_quantile

    for probability in (0.1, 0.5, 0.95, 0.975, 1 - 0.005 / 70):
        expected = stdtrit(degrees, probability)
        assert t_quantile(probability, degrees) == pytest.approx(expected, rel=1e-8, abs=1e-9)
