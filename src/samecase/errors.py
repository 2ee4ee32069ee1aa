"""The exceptions that cross the public surface."""

import errno
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from difflib import get_close_matches


class UsageError(Exception):
    """A mistake in a command, suite or input file. Nothing was judged."""


class Damaged(UsageError):
    """Something in the store cannot be read."""

    def __init__(self, place: str) -> None:
        super().__init__(place)
        self.place = place

    def __str__(self) -> str:
        return (
            f"The store is damaged: {self.place} cannot be read. `samecase store verify` lists all "
            "the damage, and `samecase export FILE.zip` saves the rest."
        )


class NeedsConsent(UsageError):
    """The command would run the agent's real tools in a way that its owner has not planned for."""

    def __init__(self, risk: str) -> None:
        super().__init__(f"{risk} If that is safe, add --live-tools.")
        self.risk = risk


class Unavailable(Exception):
    """Raise this from a task when something that it depends on is down.

    The trial is retried, and then counts as missing instead of as the product's failure.
    """

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known word, or else the choices."""
    choices = list(known)
    if nearest := get_close_matches(word, choices[:2000], n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {some(choices, 12)}." if choices else "There are none."


def some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def is_disk_full(error: Exception) -> bool:
    """No mistake of the user's, so it is never a `UsageError`."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


def age(created: datetime, now: datetime | None = None) -> str:
    seconds = ((now or datetime.now(UTC)) - created).total_seconds()
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next((pair for pair in units if seconds >= pair[1]), ("second", 1))
    return count(int(seconds // length), unit)
