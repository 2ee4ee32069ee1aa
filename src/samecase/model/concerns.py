"""Anything that limits a verdict, or that a user should know beside a result."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Level = Literal["review", "caveat", "note"]


class Concern(Struct, frozen=True, omit_defaults=True):
    """`report/concerns.py` has every kind, with its words."""

    kind: str
    level: Level
    """With a `review`, no rule passes by itself. A `caveat` stands in a report's first lines."""
    text: str
    step: str | None = None
    """What to do about it. Like `text`, it has no full stop."""
    cases: tuple[str, ...] = ()
    subject: str | None = None
    """Tells it from others of its kind, so that approving one does not approve the next."""
    files: tuple[str, ...] = ()
    """Those that a side lacks. If the task turns out to use one, the concern needs a review."""

    @property
    def key(self) -> str:
        """What an approval covers."""
        return f"{self.kind} {self.subject}" if self.subject else self.kind

    @property
    def reason(self) -> str:
        return f"{self.text}. {self.step}" if self.step else self.text

    def __str__(self) -> str:
        return f"{self.reason}."


def at_level(level: Level, concerns: Iterable[Concern]) -> list[Concern]:
    return [concern for concern in concerns if concern.level == level]


def as_notes(concerns: Iterable[Concern]) -> list[str]:
    """For a result's `notes`: the caveats, and then the others. A review is in the rules."""
    every = list(concerns)
    return list(dict.fromkeys(map(str, [*at_level("caveat", every), *at_level("note", every)])))
