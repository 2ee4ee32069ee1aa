"""httpx and httpx2, above the transport, since LiteLLM and others bring their own."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted, needs_whole
from samecase.traffic.clients import timing_out_as, with_length_of
from samecase.traffic.exchange import Exchange


def patch(httpx: Any) -> None:
    def transport(wrapped: Any, _: object, arguments: Any, keywords: Any) -> _Transport:
        return _Transport(httpx, wrapped(*arguments, **keywords))

    for client in (httpx.Client, httpx.AsyncClient):
        wrap_function_wrapper(client, "_transport_for_url", transport)


class _Transport:
    def __init__(self, httpx: Any, real: Any) -> None:
        self._httpx, self._real = httpx, real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def handle_request(self, request: Any) -> Any:
        if is_whole := needs_whole(url := str(request.url)):
            request.read()
        with self._intercepted(request, url) as seen:
            if not (seen and seen.is_answered):
                response = self._real.handle_request(self._to_send(request, seen))
                if not (seen and seen.takes_its_answer(response.status_code)):
                    self._watch(response, seen)
                    if is_whole:
                        response.read()
                    return response
                response.close()
            with _as_their_timeout(self._httpx):
                seen.begin()
            return self._rebuilt(seen)

    async def handle_async_request(self, request: Any) -> Any:
        if is_whole := needs_whole(url := str(request.url)):
            await request.aread()
        with self._intercepted(request, url) as seen:
            if not (seen and seen.is_answered):
                response = await self._real.handle_async_request(self._to_send(request, seen))
                if not (seen and seen.takes_its_answer(response.status_code)):
                    self._watch(response, seen)
                    if is_whole:
                        await response.aread()
                    return response
                await response.aclose()
            with _as_their_timeout(self._httpx):
                await seen.begin_async()
            return self._rebuilt(seen)

    def _intercepted(self, request: Any, url: str) -> AbstractContextManager[Exchange | None]:
        if isinstance(request.stream, self._httpx.ByteStream):
            request.read()  # After a redirect, the body is there but counts as unread.
        timeout = request.extensions.get("timeout", {}).get("read")
        # The class of its pool tells a direct connection from one through a proxy.
        client = f"httpx {type(getattr(self._real, '_pool', self._real)).__name__}"
        return intercepted(client, request.method, url, request.headers, _body(request), timeout)

    def _to_send(self, request: Any, exchange: Exchange | None) -> Any:
        if not (exchange and (body := exchange.damaged_body)):
            return request
        headers = with_length_of(body, request.headers)
        return self._httpx.Request(
            request.method,
            request.url,
            headers=headers,
            content=body,
            extensions=request.extensions,
        )

    def _rebuilt(self, exchange: Exchange) -> Any:
        stream = _as_stream_of(self._httpx, _Delivering)(self._httpx, exchange)
        return self._httpx.Response(exchange.status, headers=exchange.headers, stream=stream)

    def _watch(self, response: Any, exchange: Exchange | None) -> None:
        if not exchange:
            return
        exchange.receive(response.status_code, response.headers)
        if response.is_closed:
            exchange.add(response.content)
            exchange.is_over = True
            return
        response.stream = _as_stream_of(self._httpx, _Copying)(response.stream, exchange)
        if encoding := exchange.headers.get("content-encoding"):
            reply = partial(self._httpx.Response, 200, headers={"content-encoding": encoding})
            exchange.decompress = lambda raw: reply(content=raw).content


@cache
def _as_stream_of(httpx: Any, kind: type) -> Any:
    """Each of the two libraries accepts only subclasses of its own streams."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


def _body(request: Any) -> object:
    try:
        return request.content
    except RuntimeError:  # It has not been read.
        return request.stream


class _Copying:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream, self._exchange = stream, exchange

    def __iter__(self) -> Iterator[bytes]:
        with self._exchange.noting_errors():
            for chunk in self._stream:
                self._exchange.add(chunk)
                yield chunk
        self._exchange.is_over = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._exchange.noting_errors():
            async for chunk in self._stream:
                self._exchange.add(chunk)
                yield chunk
        self._exchange.is_over = True

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Delivering:
    def __init__(self, httpx: Any, exchange: Exchange) -> None:
        self._httpx, self._exchange = httpx, exchange

    def __iter__(self) -> Iterator[bytes]:
        with self._exchange.noting_errors(), _as_their_timeout(self._httpx):
            yield from self._exchange.deliver()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._exchange.noting_errors(), _as_their_timeout(self._httpx):
            async for chunk in self._exchange.deliver_async():
                yield chunk


def _as_their_timeout(httpx: Any) -> AbstractContextManager[None]:
    return timing_out_as(lambda: httpx.ReadTimeout("timed out"))
