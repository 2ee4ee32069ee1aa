"""How far two sets of labels agree."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

_Z = 1.959964
Confusion = dict[str, dict[str, int]]
"""Counts by expected label, then by predicted label."""


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share."""
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def kappa(pairs: Sequence[tuple[str, str]]) -> float | None:
    """Cohen's, for any number of classes. `None` if both sides only ever give the same one."""
    ones, others = (Counter(side) for side in zip(*pairs, strict=True))
    by_chance = sum(ones[label] * others[label] for label in ones) / len(pairs) ** 2
    agreed = sum(one == other for one, other in pairs) / len(pairs)
    return None if by_chance == 1 else (agreed - by_chance) / (1 - by_chance)


def corrected_rate(
    passed: tuple[int, int], sensitivity: tuple[int, int], specificity: tuple[int, int]
) -> tuple[float, float, float] | None:
    """Rogan and Gladen's estimate with its 95% interval. Each argument is hits and total."""
    (x, n), (tp, m1), (tn, m0) = passed, sensitivity, specificity
    p, se, sp = (x + 2) / (n + 4), (tp + 1) / (m1 + 2), (tn + 1) / (m0 + 2)
    if (youden := se + sp - 1) <= 0:
        return None
    rate = (p + sp - 1) / youden
    variance = (
        p * (1 - p) / (n + 4)
        + rate**2 * se * (1 - se) / (m1 + 2)
        + (1 - rate) ** 2 * sp * (1 - sp) / (m0 + 2)
    )
    half = _Z * math.sqrt(variance) / youden
    estimate, low, high = (min(max(v, 0.0), 1.0) for v in (rate, rate - half, rate + half))
    return estimate, low, high


def confusion(pairs: Iterable[tuple[str, str]]) -> Confusion:
    matrix: Confusion = {}
    for (expected, predicted), number in sorted(Counter(pairs).items()):
        matrix.setdefault(expected, {})[predicted] = number
    return matrix


def macro_f1(matrix: Confusion) -> float:
    """The mean F1 of the expected labels. Any other prediction counts as a miss."""
    predicted: Counter[str] = Counter()
    for row in matrix.values():
        predicted.update(row)
    return fmean(
        2 * row.get(label, 0) / (sum(row.values()) + predicted[label])
        for label, row in matrix.items()
    )
