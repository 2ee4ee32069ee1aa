"""aiohttp, which the async clients for Gemini and Bedrock use."""

import asyncio
import inspect
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted
from samecase.traffic.clients import with_length_of
from samecase.traffic.exchange import Exchange

_READS = {"read", "readany", "readline", "readuntil", "readexactly", "readchunk"}
_ITERATORS = {"iter_any", "iter_chunked", "iter_chunks"}


def patch(aiohttp: Any) -> None:
    from multidict import CIMultiDict

    async def request(wrapped: Any, session: Any, arguments: Any, keywords: Any) -> Any:
        given = dict(zip(("method", "str_or_url"), arguments, strict=False)) | keywords
        url = session._build_url(given["str_or_url"]).update_query(given.get("params") or {})
        headers = {**session.headers, **dict(given.get("headers") or ())}
        json = given.get("json")
        body = given.get("data") if json is None else session.json_serialize(json)
        total, pause = _timeouts(given.get("timeout"), session.timeout)
        with intercepted("aiohttp", given["method"], str(url), headers, body, pause) as seen:
            deadline = total and asyncio.get_running_loop().time() + total
            if seen and (other := seen.damaged_body):
                own = CIMultiDict(with_length_of(other, given.get("headers")))
                own.setdefault("content-type", "application/json")
                keywords = keywords | {"json": None, "data": other, "headers": own}
            if not (seen and seen.is_answered):
                response = await wrapped(*arguments, **keywords)
                if not seen:
                    return response
                if not seen.takes_its_answer(response.status):
                    seen.receive(response.status, response.headers)
                    response.content = _Copying(response.content, seen)
                    return response
                response.close()
            async with asyncio.timeout_at(deadline or None):
                await seen.begin_async()
            response = _rebuilt(aiohttp, session, url, seen)
            # The loop keeps only a weak reference to a task.
            response._delivery = asyncio.create_task(_feed(response.content, seen, deadline))
            return response

    wrap_function_wrapper(aiohttp.ClientSession, "_request", request)


def _timeouts(own: Any, sessions: Any) -> tuple[float | None, float | None]:
    """For the whole reply, and for each part of it."""
    if isinstance(own, int | float):
        return own, None
    limits = own if hasattr(own, "total") else sessions
    return limits.total, limits.sock_read


async def _feed(reader: Any, exchange: Exchange, deadline: float | None) -> None:
    try:
        with exchange.noting_errors():
            async with asyncio.timeout_at(deadline or None):
                async for chunk in exchange.deliver_async():
                    reader.feed_data(chunk)
        reader.feed_eof()
    except TimeoutError as error:
        reader.set_exception(error)


class _Copying:
    def __init__(self, reader: Any, exchange: Exchange) -> None:
        self._reader, self._exchange = reader, exchange

    def __aiter__(self) -> Any:
        return type(self._reader).__aiter__(self)

    def __getattr__(self, name: str) -> Any:
        if name in _ITERATORS:  # Bound to this object, they read through it.
            return getattr(type(self._reader), name).__get__(self)
        found = getattr(self._reader, name)

        async def read(*arguments: Any, **keywords: Any) -> Any:
            with self._exchange.noting_errors():
                data = await found(*arguments, **keywords)
            self._exchange.add(data[0] if name == "readchunk" else data)
            self._exchange.is_over = self._reader.at_eof()
            return data

        return read if name in _READS else found


class _NoConnection:
    """Stands in for each part of a connection that a response refers to."""

    output_size = 0
    connected = True
    _reading_paused = False

    def pause_reading(self) -> None: ...

    def resume_reading(self, resume_parser: bool = True) -> None: ...


def _rebuilt(aiohttp: Any, session: Any, url: Any, exchange: Exchange) -> Any:
    from multidict import CIMultiDict, CIMultiDictProxy

    loop, headers = asyncio.get_running_loop(), CIMultiDictProxy(CIMultiDict(exchange.headers))
    known = {
        "request_info": aiohttp.RequestInfo(url, exchange.method, headers, url),
        "traces": [],
        "loop": loop,
        "session": session,
        "stream_writer": _NoConnection(),
    }
    # Which further arguments it needs depends on aiohttp's version.
    _, _, *names = inspect.signature(aiohttp.ClientResponse).parameters
    response = aiohttp.ClientResponse(exchange.method, url, **{n: known.get(n) for n in names})
    response.status, response.reason, response._headers = exchange.status, "OK", headers
    response._raw_headers = tuple((k.encode(), v.encode()) for k, v in headers.items())
    assert exchange.answer
    size = sum(len(chunk) for _, chunk in exchange.answer.chunks)
    response.content = aiohttp.StreamReader(_NoConnection(), size + 1, loop=loop)
    return response
