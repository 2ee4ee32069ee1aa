"""How much evidence a tolerance needs. Differences and tolerances are on a scale of 0 to 1."""

import math

MARGIN = 1e-9
"""Keeps a rounding error from deciding a comparison that is an exact tie."""


def allowed_losses(tolerance: float, cases: int) -> int:
    return math.floor(tolerance * cases + MARGIN)


def cases_needed(variance: float, tolerance: float) -> int:
    """Sampled cases with which an unchanged candidate's interval clears the tolerance."""
    return math.ceil(7.85 * variance / tolerance**2 + 2.8 / tolerance - MARGIN)


def detectable_drop(variance: float, cases: int) -> float:
    """The smallest true drop that so many sampled cases detect about four times in five."""
    padded_variance = (variance * cases + 2) / (cases + 2)
    return min(1.0, 1.43 * 1.96 * math.sqrt(padded_variance / (cases + 2)))


def repeats_needed(loss: float) -> int:
    """Repeats that show an intermittent loss of so many cases' worth 95% of the time."""
    return math.ceil(3 / loss - MARGIN)


def loss_to_catch(tolerance: float, cases: int) -> float:
    """The loss, in cases, that must hardly ever pass, even if it comes and goes."""
    limit = tolerance * cases
    return max(2 * limit, limit + min(2, cases / 20), 1)


def trials_to_catch(loss: float) -> int:
    """For each case whose trials are free, so that such a loss shows in about eight."""
    return math.ceil(8 / loss - MARGIN)
