"""Model replies that are kept, so that a request need not be paid for again."""

from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from samecase.model.bases import Result

_shared = lru_cache(maxsize=10_000)(str)
"""One object for equal hashes. Each request of a tool loop repeats those of the one before."""


class StoredReply(Struct):
    key: str
    """A hash of the request, of who made it, and of its place among equal ones in its trial."""
    origin: str
    """The check or run in which the provider gave it."""
    at: float
    """When the provider was asked for it, in seconds since 1970."""
    seconds: float
    first_token: float | None
    content_type: str
    chunks: list[bytes]

    # Release 0.2.0 stored none of these.
    status: int = 200
    headers: dict[str, str] = {}
    times: list[float] = []
    """The seconds until its headers came, and until each chunk did."""
    request: "StoredRequest | None" = None
    client: str | None = None
    """See `Exchange.client`."""
    is_for_one_check: bool = False
    """Its request has a setting that may stand for something at the provider, which can change."""


class StoredRequest(Struct):
    """What it takes to tell whether another request differs only by what varies by itself."""

    shape: str
    """A hash of its sender and of all but its words and numbers."""
    parts: list[str]
    """The hashes of the parts of its JSON: path, body and headers. Each part is kept only once.

    Each header's value is a salted hash, and secrets are masked.
    """
    at: float

    def __post_init__(self) -> None:
        self.parts = list(map(_shared, self.parts))


class TokenPair(NamedTuple):
    """One token in which two values of one shape differ."""

    place: str
    old: str
    new: str


class ReplyFile(Struct):
    """Where a trial can look up the replies that it was not sent."""

    path: str
    case_id: str
    number: int
    oldest: float
    """Of those from other checks."""
    finds_similar: bool = False
    """See `TrialReplies.similar`."""


class Damage(Struct, frozen=True, omit_defaults=True):
    """What is done to a task's requests on their way to the model."""

    kind: Literal["instruction", "tool", "wrong result", "failed result", "injection"]
    text: str = ""
    """The instruction to remove, or the one to inject."""
    tool: str = ""
    after: str = ""
    """For an injection into a document: the text that it follows. Else it goes into results."""


class TrialReplies(Struct):
    """The replies that one trial may use."""

    salt: str
    origin: str
    """For the replies that it gets from a provider."""
    stored: dict[str, StoredReply] = {}
    file: ReplyFile | None = None
    parts: dict[str, bytes] = {}
    """Those of the `similar` requests, by hash."""
    keeps_new: bool = False
    similar: list[str] = []
    """The keys of those that may also answer a request that differs in single tokens. The runner
    then has the control confirm that these tokens vary by themselves."""
    real: list[tuple[str, str]] = []
    """Each place where a difference is known to be real, with the new token, or "" for any."""
    harmless: list[tuple[str, str]] | None = None
    """If given: the only old and new tokens by which a request may differ, all confirmed."""
    is_control: bool = False
    """Then no model call goes out. One that has no reply is refused."""
    probes: bool = False
    """Whether one request for each client and host also goes out, to show that it can connect."""
    damage: list[Damage] = []

    @property
    def allows_similar(self) -> bool:
        return bool(self.similar or (self.file and self.file.finds_similar))

    def allow_no_similar(self) -> None:
        self.similar, self.parts = [], {}
        if self.file:
            self.file.finds_similar = False


class ModelCalls(Result):
    live: int = 0
    reused: int = 0
