"""A request with its reply, whichever client sent it."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_PROMPT_KEYS = (b'"messages"', b'"contents"', b'"input', b'"prompt"')
_WORTH_SHARING = 16_000
_BETWEEN_OBJECTS = re.compile(rb'\}, ?\{"')
_LIKE_A_KEY = re.compile(r"(?=[^/]*\d)[^/]{16,}|[^/]{24,}")
_REFUSED = frozenset(range(400, 500)) - {408, 429}


class Answer(NamedTuple):
    """A reply that comes from no server. Its times are seconds from the start of the request."""

    status: int
    headers: Mapping[str, str]
    chunks: Sequence[tuple[float, bytes]]
    begins: float = 0.0


@dataclass(eq=False)
class Exchange:
    """Its reply grows while the agent reads it. Times are nanoseconds since 1970."""

    client: str
    """The library, and after a space what is known of how it connects."""
    method: str
    url: str
    request_headers: dict[str, str]
    """In memory only. Like the reply's, they have lowercase names."""
    _body: Sequence[bytes] | None
    timeout: float | None = None
    """How many seconds the client would wait for the next part of the reply."""
    start: int = field(default_factory=time.time_ns)
    begun: int | None = None
    """When the headers of the reply came."""
    end: int | None = None
    """When the latest part of the reply came."""
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    error: BaseException | None = None
    is_over: bool = False
    """Whether the agent has read the reply to its end."""
    answer: Answer | None = None
    """A stored or recorded reply. The client delivers it, and sends nothing."""
    damaged_body: bytes | None = None
    """What the client sends in place of the agent's body."""
    on_connection: Callable[[], None] | None = None
    """For a probe, which is sent although it has an answer. It is told if that went well."""
    decompress: Callable[[bytes], bytes] | None = None
    _chunks: list[tuple[int, bytes]] = field(default_factory=list)

    @classmethod
    def of(
        cls, client: str, method: str, url: str, headers: Any, body: object, timeout: object
    ) -> "Exchange":
        """From the values that a client has."""
        content = body.encode(errors="replace") if isinstance(body, str) else body or b""
        known = [bytes(content)] if isinstance(content, bytes | bytearray) else None
        seconds = timeout if isinstance(timeout, int | float) else None
        return cls(client, method.upper(), url, _lowercase(headers), known, seconds)

    @property
    def body(self) -> bytes | None:
        """`None` if the client streams it, so that looking at it would use it up."""
        return None if self._body is None else b"".join(self._body)

    def share_body(self, known: dict[bytes, bytes]) -> None:
        """Keeps only what the attempt's earlier requests lack, since each repeats the history."""
        if (body := self.body) and len(body) > _WORTH_SHARING:
            self._body = [known.setdefault(part, part) for part in parts_of(body)]

    @property
    def place(self) -> str:
        """Its method, host and path. A long part of a path is often a key, as in a webhook's."""
        address = urlsplit(self.url)
        host, path = address.netloc.rpartition("@")[2], _LIKE_A_KEY.sub("…", address.path)
        return f"{self.method} {host}{path[:200]}"

    @property
    def may_be_a_model_call(self) -> bool:
        """A quick first look, since the agent waits for it."""
        body = self.body if self.method == "POST" else None
        return body is not None and any(key in body for key in _PROMPT_KEYS)

    @property
    def is_answered(self) -> bool:
        """Whether the client is to send nothing."""
        return self.answer is not None and self.on_connection is None

    def takes_its_answer(self, status: int) -> bool:
        """After a request was sent. A probe's own reply is discarded, unless that is a refusal."""
        if not self.on_connection or status in _REFUSED:
            self.answer = None
            return False
        self.on_connection()
        return True

    def begin(self) -> None:
        """Waits until the headers of its answer are due."""
        assert self.answer
        self._sleep(self.answer.begins)
        self.receive(self.answer.status, self.answer.headers)

    async def begin_async(self) -> None:
        assert self.answer
        await self._sleep_async(self.answer.begins)
        self.receive(self.answer.status, self.answer.headers)

    def deliver(self) -> Iterator[bytes]:
        """Each further chunk of its answer, when it is due. A client may read in several goes."""
        assert self.answer
        for due, chunk in self.answer.chunks[len(self._chunks) :]:
            self._sleep(due)
            self.add(chunk)
            yield chunk

    async def deliver_async(self) -> AsyncIterator[bytes]:
        assert self.answer
        for due, chunk in self.answer.chunks[len(self._chunks) :]:
            await self._sleep_async(due)
            self.add(chunk)
            yield chunk

    def _sleep(self, due: float) -> None:
        with self._pause(due) as seconds:
            time.sleep(seconds)

    async def _sleep_async(self, due: float) -> None:
        with self._pause(due) as seconds:
            await asyncio.sleep(seconds)

    @contextmanager
    def _pause(self, due: float) -> Iterator[float]:
        """It raises `TimeoutError` if the client would not have waited so long."""
        seconds = max(0.0, due - (time.time_ns() - self.start) / 1e9)
        yield min(seconds, self.timeout or seconds)
        if seconds > (self.timeout or seconds):
            raise TimeoutError("timed out")

    def receive(self, status: int, headers: Any) -> None:
        self.status, self.headers = status, _lowercase(headers)
        self.begun = self.end = time.time_ns()

    def add(self, chunk: bytes) -> None:
        if chunk:
            self.end = time.time_ns()
            self._chunks.append((self.end, bytes(chunk)))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error, self.end = self.error or error, time.time_ns()
            raise

    @property
    def chunks(self) -> list[tuple[int, bytes]]:
        """Each with the time at which it came. A compressed reply is one chunk."""
        chunks = list(self._chunks)
        if self.decompress and chunks:
            return [(chunks[0][0], self.decompress(b"".join(chunk for _, chunk in chunks)))]
        return chunks

    @property
    def content(self) -> bytes:
        return b"".join(chunk for _, chunk in self.chunks)


def parts_of(json: bytes) -> list[bytes]:
    """It is cut between the objects of its lists, so a message is the same part in each request."""
    cuts = [0, *(match.start() for match in _BETWEEN_OBJECTS.finditer(json)), len(json)]
    return [json[start:end] for start, end in pairwise(cuts)]


def _lowercase(headers: Any) -> dict[str, str]:
    pairs = headers.items() if hasattr(headers, "items") else headers or ()
    return {_text(name).lower(): _text(value) for name, value in pairs}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
