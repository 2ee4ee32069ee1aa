"""What the two processes say to each other, one JSON line each time."""

from msgspec import Struct

from samecase.agents.base import Attempt
from samecase.model import Case

HEARTBEAT = b"\n"


class Request(Struct):
    id: int
    case: Case
    timeout: float


class Reply(Struct):
    """The first reply answers the spec, and has no attempt."""

    id: int = 0
    attempt: Attempt | None = None
    refusal: str | None = None
