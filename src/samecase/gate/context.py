"""What bears on a verdict from outside the two runs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from samecase.model import Doubt, Review, Seen
from samecase.model.checks import METHOD

Origin = Literal["fresh", "stored", "approved"]
"""Where the first pass of a baseline comes from."""


class ScopedReview(NamedTuple):
    """A person's decision, with what it reaches."""

    review: Review
    seen: Sequence[Seen] | None
    """`None` for a ledger entry of format 1, which did not keep it."""
    unchanged: Collection[str] = ()
    """For such an entry: the cases that are as the ledger recorded them before it."""


class GateContext(NamedTuple):
    baseline: Origin = "fresh"
    distrusted: Mapping[str, str] = {}
    """Why, for each judge that may not decide alone."""
    reviews: Sequence[ScopedReview] = ()
    """Those for this candidate's fingerprint, the oldest first."""
    breaches: Mapping[str, Mapping[str, str]] = {}
    """By metric and case: an earlier run in which this same agent failed."""
    doubts: Sequence[Doubt] = ()
    method: int = METHOD
    check: str | None = None
    """Its id, which the replies that it got from a provider carry."""
