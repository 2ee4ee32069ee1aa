"""Takes the model calls of other programs on loopback, and sends them on from this process.

They leave through httpx as part of their attempt's traffic. So they are captured and shared by the
same code as a Python task's own.
"""

import asyncio
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import httpx
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from samecase.traffic.attempts import Traffic, current, intercept_clients
from samecase.traffic.loopback import serve

_OF_ONE_CONNECTION = {
    *(b"connection", b"keep-alive", b"transfer-encoding", b"te", b"trailer", b"upgrade"),
    *(b"host", b"expect", b"proxy-authorization", b"proxy-connection"),
}
_LONGEST_REQUEST = 256_000_000

FindTraffic = Callable[[str | None], Traffic | None]
"""From the trace id in a request's `traceparent`, if it has one, to the attempt that made it."""


class _Route(NamedTuple):
    addresses: list[str]
    find_traffic: FindTraffic


@cache
def gateway() -> "Gateway":
    """All sides in this process share it."""
    return Gateway()


class Gateway:
    def __init__(self) -> None:
        intercept_clients()
        self._routes: dict[str, _Route] = {}
        self._tls = httpx.create_ssl_context()
        self._idle: list[httpx.AsyncClient] = [self._new_client()]
        self._url = serve(self._handle)

    @contextmanager
    def route(self, addresses: Mapping[str, str], find: FindTraffic) -> Iterator[dict[str, str]]:
        """Gives the variables for a program. They lead only to these addresses."""
        token = secrets.token_hex(16)
        self._routes[token] = _Route(list(addresses.values()), find)
        try:
            own = {name: f"{self._url}/{token}/{at}" for at, name in enumerate(addresses)}
            yield own | _past_the_proxy()
        finally:
            del self._routes[token]

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        _, token, number, *rest = f"{scope['raw_path'].decode('latin-1')}//".split("/")
        route, path = self._routes.get(token), "/".join(["", *rest])[:-2]
        is_known = route and number in map(str, range(len(route.addresses)))
        if not (route and is_known) or ".." in unquote(path).replace("\\", "/").split("/"):
            return await _refusal(404, "this is no address of the gateway")(scope, receive, send)
        if (body := await _body(receive)) is None:
            return await _refusal(413, "the request is too large")(scope, receive, send)
        headers = [(name, v) for name, v in scope["headers"] if name not in _OF_ONE_CONNECTION]
        traceparent = dict(headers).get(b"traceparent", b"").decode("latin-1").split("-")
        current.set(route.find_traffic(traceparent[1] if traceparent[1:] else None))
        request = httpx.Request(
            scope["method"],
            _joined(route.addresses[int(number)], path, scope["query_string"].decode("latin-1")),
            headers=headers,
            content=body,
            extensions={"timeout": httpx.Timeout(None, connect=10).as_dict()},
        )
        request.headers["accept-encoding"] = "identity"  # A compressed stream has no first token.
        forwarding = asyncio.create_task(self._forward(request, scope, receive, send))
        hanging_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([forwarding, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
        if not forwarding.done():
            forwarding.cancel()
        elif error := forwarding.exception():
            raise error  # The server then drops the connection, as the provider did.
        return None

    async def _forward(
        self, request: httpx.Request, scope: Scope, receive: Receive, send: Send
    ) -> None:
        # One client for each request in flight, since a pool slows down with its connections.
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            try:
                response = await client.send(request, stream=True)
            except httpx.TransportError as error:
                problem = f"{request.url.host} could not be reached ({type(error).__name__})"
                return await _refusal(502, problem)(scope, receive, send)
            async with aclosing(response):
                raw = response.headers.raw
                headers = [(n, value) for n, value in raw if n.lower() not in _OF_ONE_CONNECTION]
                start = {"status": response.status_code, "headers": headers}
                await send({"type": "http.response.start", **start})
                async for chunk in response.aiter_raw():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            return await send({"type": "http.response.body"})
        finally:
            client.cookies.clear()
            self._idle.append(client)

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(verify=self._tls)


async def _body(receive: Receive) -> bytes | None:
    body = bytearray()
    while len(body) <= _LONGEST_REQUEST:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            return bytes(body) if message["type"] == "http.request" else None
    return None


def _joined(address: str, path: str, query: str) -> str:
    base, _, own_query = address.partition("?")
    queries = "&".join(filter(None, [own_query, query]))
    return f"{base.rstrip('/') if path else base}{path}{'?' * bool(queries)}{queries}"


def _refusal(status: int, problem: str) -> JSONResponse:
    return JSONResponse({"error": {"message": f"samecase: {problem}"}}, status)


def _past_the_proxy() -> dict[str, str]:
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        return {}
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [direct, "127.0.0.1"])))
