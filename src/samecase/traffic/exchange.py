"""A request with its reply, whichever client sent it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

_PROMPT_KEYS = (b'"messages"', b'"contents"', b'"input', b'"prompt"')


@dataclass(eq=False)
class Exchange:
    """Its reply grows while the agent reads it. Times are nanoseconds since 1970."""

    client: str
    method: str
    url: str
    request_headers: dict[str, str]
    """In memory only. Like the reply's, they have lowercase names."""
    body: bytes | None
    """`None` if the client streams it, so that looking at it would use it up."""
    timeout: float | None = None
    """How many seconds the client would wait for the reply to begin."""
    start: int = field(default_factory=time.time_ns)
    end: int | None = None
    """When the latest part of the reply came."""
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    error: BaseException | None = None
    is_answered: bool = False
    """Whether it got a stored or a recorded reply, so that nothing is sent."""
    decompress: Callable[[bytes], bytes] | None = None
    _chunks: list[tuple[int, bytes]] = field(default_factory=list)

    @classmethod
    def of(
        cls, client: str, method: str, url: str, headers: Any, body: object, timeout: object
    ) -> "Exchange":
        """From the values that a client has."""
        content = body.encode(errors="replace") if isinstance(body, str) else body or b""
        known = bytes(content) if isinstance(content, bytes | bytearray) else None
        seconds = timeout if isinstance(timeout, int | float) else None
        return cls(client, method.upper(), url, _lowercase(headers), known, seconds)

    @property
    def may_be_a_model_call(self) -> bool:
        """A quick first look, since the agent waits for it."""
        return self.method == "POST" and any(key in (self.body or b"") for key in _PROMPT_KEYS)

    def answer(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        self.is_answered = True
        self.receive(status, headers)
        for chunk in chunks:
            self.add(chunk)

    def receive(self, status: int, headers: Any) -> None:
        self.status, self.headers, self.end = status, _lowercase(headers), time.time_ns()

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


def _lowercase(headers: Any) -> dict[str, str]:
    pairs = headers.items() if hasattr(headers, "items") else headers or ()
    return {_text(name).lower(): _text(value) for name, value in pairs}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
