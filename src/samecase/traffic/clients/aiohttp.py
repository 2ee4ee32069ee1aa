"""aiohttp, which the async clients for Gemini and Bedrock use."""

import asyncio
import inspect
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted
from samecase.traffic.exchange import Exchange

_READS = {"read", "readany", "readline", "readuntil", "readexactly", "readchunk"}
_ITERATORS = {"iter_any", "iter_chunked", "iter_chunks"}


def patch(aiohttp: Any) -> None:
    async def request(wrapped: Any, session: Any, arguments: Any, keywords: Any) -> Any:
        given = dict(zip(("method", "str_or_url"), arguments, strict=False)) | keywords
        url = session._build_url(given["str_or_url"]).update_query(given.get("params") or {})
        headers = {**session.headers, **dict(given.get("headers") or ())}
        json = given.get("json")
        body = given.get("data") if json is None else session.json_serialize(json)
        timeout = _timeout(given.get("timeout"), session.timeout)
        with intercepted("aiohttp", given["method"], str(url), headers, body, timeout) as seen:
            if seen and seen.is_answered:
                return _rebuilt(aiohttp, session, url, seen)
            response = await wrapped(*arguments, **keywords)
            if seen:
                seen.receive(response.status, response.headers)
                response.content = _Copying(response.content, seen)
            return response

    wrap_function_wrapper(aiohttp.ClientSession, "_request", request)


def _timeout(own: Any, sessions: Any) -> object:
    if isinstance(own, int | float):
        return own
    limits = own if hasattr(own, "total") else sessions
    return min(filter(None, [limits.total, limits.sock_read]), default=None)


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
    response.content = aiohttp.StreamReader(_NoConnection(), len(exchange.content) + 1, loop=loop)
    for _, chunk in exchange.chunks:
        response.content.feed_data(chunk)
    response.content.feed_eof()
    return response
