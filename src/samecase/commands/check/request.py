from typing import NamedTuple

from samecase.model import Selection


class Request(NamedTuple):
    """What `check` was asked for."""

    baseline: str | None
    candidate: str | None
    selection: Selection
    repeats: int | None
    resume: bool
    reuse_baseline: bool
    common: bool
    locked: bool
