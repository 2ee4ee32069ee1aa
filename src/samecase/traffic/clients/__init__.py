"""One module for each HTTP client. It hands requests to `intercepted`, and copies the replies."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from samecase.traffic.exchange import Exchange


def copy_reads(reply: Any, exchange: Exchange) -> None:
    """For a reply that works like a file."""
    is_reading = False  # One of these methods may call another.

    def copying(read: Callable[..., bytes]) -> Callable[..., bytes]:
        def method(*arguments: Any, **keywords: Any) -> bytes:
            nonlocal is_reading
            if is_reading:
                return read(*arguments, **keywords)
            is_reading = True
            try:
                with exchange.noting_errors():
                    exchange.add(data := read(*arguments, **keywords))
            finally:
                is_reading = False
            has_asked_for_nothing = arguments[:1] == (0,)
            exchange.is_over |= reply.isclosed() or not (data or has_asked_for_nothing)
            return data

        return method

    def copying_chunks(read: Callable[..., Iterator[bytes]]) -> Callable[..., Iterator[bytes]]:
        def method(*arguments: Any, **keywords: Any) -> Iterator[bytes]:
            with exchange.noting_errors():
                for chunk in read(*arguments, **keywords):
                    exchange.add(chunk)
                    yield chunk
            exchange.is_over = True

        return method

    for name in ("read", "read1", "readline"):
        if hasattr(reply, name):
            setattr(reply, name, copying(getattr(reply, name)))
    if hasattr(reply, "read_chunked"):
        reply.read_chunked = copying_chunks(reply.read_chunked)


class AnswerFile(io.RawIOBase):
    """An exchange's answer, for a client that reads a reply like a file."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._chunks, self._rest = exchange, exchange.deliver(), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._exchange.noting_errors():
            data = self._rest or next(self._chunks, b"")
        size = min(len(buffer), len(data))
        buffer[:size], self._rest = data[:size], data[size:]
        return size


@contextmanager
def timing_out_as(error: Callable[[], Exception]) -> Iterator[None]:
    """An answer that comes too late must raise what the client's own timeout would."""
    try:
        yield
    except TimeoutError:
        raise error() from None


def with_length_of(body: bytes, headers: Any) -> dict[str, Any]:
    others = {n: v for n, v in dict(headers or {}).items() if n.lower() != "content-length"}
    return others | {"Content-Length": str(len(body))}
