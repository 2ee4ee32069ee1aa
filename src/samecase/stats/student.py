"""Student's t distribution, by formulas 26.7.3 to 26.7.5 of Abramowitz and Stegun.

scipy has this too, and would double the size of the install.
"""

import math
from functools import cache
from statistics import NormalDist

_MANY_DEGREES = 500
"""From here on, the expansion around the normal distribution is exact to nine digits."""
_HALVINGS = 60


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
