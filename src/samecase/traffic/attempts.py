"""The HTTP requests of one attempt, and the one place through which each of them passes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from wrapt import register_post_import_hook

from samecase.threads import carried
from samecase.traffic.exchange import Exchange

if TYPE_CHECKING:
    from samecase.traffic.reuse import Reuse

_CLIENTS = {
    "httpx": "clients.httpx:patch",
    "httpx2": "clients.httpx:patch",
    "requests": "clients.urllib3:patch_requests",
    "urllib3": "clients.urllib3:patch",
    "urllib.request": "clients.urllib:patch",
    "aiohttp": "clients.aiohttp:patch",
}

Watcher = Callable[[Exchange], None]

_by_id: dict[str, "Traffic"] = {}
current: ContextVar["Traffic | None"] = carried(ContextVar("samecase_traffic", default=None))
"""How a client in this process finds its attempt. Any other program must give the id."""
_is_sending = ContextVar("samecase_sending", default=False)
"""One client may send through another, as requests does through urllib3."""
_watchers_of_strays: list[Watcher] = []


class Recorded(Protocol):
    """The dependencies that answer from a recording."""

    def freezes(self, url: str) -> bool: ...

    def around(self, exchange: Exchange) -> AbstractContextManager[None] | None: ...


class Traffic:
    """Of one attempt, or of one call of an evaluator or of the simulated user."""

    __slots__ = ("_on_model_call", "_parts", "exchanges", "id", "others", "recorded", "reuse")

    def __init__(self, id: str, on_model_call: Watcher) -> None:
        self.id, self._on_model_call = id, on_model_call
        self.exchanges: list[Exchange] = []
        """Those that may be model calls. They are read at the end, outside the latency."""
        self.others: list[Exchange] = []
        self._parts: dict[bytes, bytes] = {}
        self.recorded: Recorded | None = None
        self.reuse: Reuse | None = None
        _by_id[id] = self

    @staticmethod
    def find(id: str) -> "Traffic | None":
        """Of an attempt that has not ended."""
        return _by_id.get(id)

    def around(self, exchange: Exchange) -> AbstractContextManager[None] | None:
        """Enter it to send the request, unless that then `is_answered`. `None` is no interest."""
        played = self.recorded.around(exchange) if self.recorded else None
        if not exchange.may_be_a_model_call:
            self.others.append(exchange)
            return played
        self.exchanges.append(exchange)
        self._on_model_call(exchange)
        if self.reuse and not (self.recorded and self.recorded.freezes(exchange.url)):
            self.reuse.answer(exchange)
        exchange.share_body(self._parts)
        return played or nullcontext()

    def end(self, on_late_model_call: Watcher) -> None:
        """The agent's threads may go on, and still have this as their traffic."""
        del _by_id[self.id]
        self._on_model_call = on_late_model_call


def watch_strays(watcher: Watcher) -> None:
    """It is told of each request that belongs to no attempt."""
    if watcher not in _watchers_of_strays:
        _watchers_of_strays.append(watcher)


@cache
def intercept_clients() -> None:
    """Each is patched only when the agent imports it."""
    for module, patch in _CLIENTS.items():
        register_post_import_hook(f"samecase.traffic.{patch}", module)


def needs_whole(url: str) -> bool:
    """Whether the request's body must be read before it is sent, and the reply's after."""
    traffic = None if _is_sending.get() else current.get()
    return bool(traffic and traffic.recorded and traffic.recorded.freezes(url))


@contextmanager
def intercepted(
    client: str, method: str, url: str, headers: Any, body: object, timeout: object = None
) -> Iterator[Exchange | None]:
    """Around a client's sending of a request. It gives `None` if that is of no interest."""
    if _is_sending.get():
        yield None
        return
    exchange, traffic = Exchange.of(client, method, url, headers, body, timeout), current.get()
    for watcher in () if traffic else _watchers_of_strays:
        watcher(exchange)
    manager = traffic.around(exchange) if traffic else None
    with manager or nullcontext():
        token = _is_sending.set(True)
        try:
            with exchange.noting_errors():
                yield exchange if manager else None
        finally:
            _is_sending.reset(token)
