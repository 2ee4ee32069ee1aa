"""A request with its reply, whichever client sent it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

from wrapt import register_post_import_hook

_CLIENTS = {
    "httpx": "httpx_client:patch",
    "httpx2": "httpx_client:patch",
    "requests": "urllib3_client:patch_requests",
    "urllib3": "urllib3_client:patch",
    "urllib.request": "urllib_client:patch",
    "aiohttp": "aiohttp_client:patch",
}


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
    """Whether a listener gave the reply, so that nothing is sent."""
    decompress: Callable[[bytes], bytes] | None = None
    _chunks: list[tuple[int, bytes]] = field(default_factory=list)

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


class Listener(Protocol):
    def needs_whole(self, url: str) -> bool:
        """Whether the request's body must be read before it is sent, and the reply's after."""

    def around(self, exchange: Exchange) -> AbstractContextManager[object] | None:
        """It is entered before the request is sent, and may answer it. `None` is no interest."""


_listeners: list[Listener] = []
_is_sending = ContextVar("samecase_sending", default=False)
"""One client may send through another, as requests does through urllib3."""


def listen(listener: Listener) -> None:
    if listener not in _listeners:
        _listeners.append(listener)
    _patch_clients()


@cache
def _patch_clients() -> None:
    """Each is patched only when the agent imports it."""
    for module, patch in _CLIENTS.items():
        register_post_import_hook(f"samecase.traffic.{patch}", module)


def needs_whole(url: str) -> bool:
    return not _is_sending.get() and any(listener.needs_whole(url) for listener in _listeners)


@contextmanager
def intercepted(
    client: str, method: str, url: str, headers: Any, body: object, timeout: object = None
) -> Iterator[Exchange | None]:
    """Around sending a request. It gives `None` if nobody listens to this one."""
    if _is_sending.get():
        yield None
        return
    content = body.encode(errors="replace") if isinstance(body, str) else body or b""
    known = bytes(content) if isinstance(content, bytes | bytearray) else None
    seconds = timeout if isinstance(timeout, int | float) else None
    exchange = Exchange(client, method.upper(), url, _lowercase(headers), known, seconds)
    with ExitStack() as stack:
        managers = list(filter(None, (listener.around(exchange) for listener in _listeners)))
        for manager in managers:
            stack.enter_context(manager)
        stack.callback(_is_sending.reset, _is_sending.set(True))
        with exchange.noting_errors():
            yield exchange if managers else None


def _lowercase(headers: Any) -> dict[str, str]:
    pairs = headers.items() if hasattr(headers, "items") else headers or ()
    return {_text(name).lower(): _text(value) for name, value in pairs}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
