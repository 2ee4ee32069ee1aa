"""Model replies that are kept, so that an identical request need not be paid for again."""

from collections.abc import Iterable

from msgspec import Struct

from samecase.model.bases import Result


class StoredReply(Struct):
    key: str
    """A hash of the request, of who made it, and of its place among equal ones in its trial."""
    origin: str
    """The check or run in which the provider gave it."""
    at: float
    """When it was asked for, in seconds since 1970."""
    seconds: float
    first_token: float | None
    content_type: str
    chunks: list[bytes]


def live_seconds(replies: Iterable[StoredReply]) -> float:
    """How long they took when they were live. Calls that ran side by side count once."""
    total = reached = 0.0
    for reply in sorted(replies, key=lambda reply: reply.at):
        end = reply.at + reply.seconds
        total += max(0.0, end - max(reply.at, reached))
        reached = max(reached, end)
    return total


class TrialReplies(Struct):
    """The replies that one trial may use."""

    salt: str
    origin: str
    """For the replies that it gets from a provider."""
    stored: dict[str, StoredReply] = {}
    keeps_new: bool = False


class ModelCalls(Result):
    live: int = 0
    reused: int = 0
