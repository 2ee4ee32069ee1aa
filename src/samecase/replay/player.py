"""Gives each attempt its tape, and answers its HTTP requests to the frozen hosts."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import Context
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from samecase import traffic
from samecase.content import as_json
from samecase.model import Case
from samecase.privacy import MASK, Secrets, is_credential
from samecase.replay import tools
from samecase.replay.recording import Replay
from samecase.replay.tape import Tape, tape_for
from samecase.traffic import Traffic, watch_strays
from samecase.traffic.exchange import Answer

# The others may hold credentials, or describe an encoding that is undone by then.
_KEPT_HEADERS = ("content-type", "location", "link")
# Recordings of format 1 have no requests of other clients, which must therefore stay live.
_FROZEN_CLIENTS = ("httpx", "requests", "urllib")


class FrozenHosts:
    """Those of one attempt."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def freezes(self, url: str) -> bool:
        return self._tape.table.host_of(url) is not None

    def around(self, exchange: traffic.Exchange) -> AbstractContextManager[None] | None:
        is_frozen = exchange.client.split()[0] in _FROZEN_CLIENTS and self.freezes(exchange.url)
        return _played(self._tape, exchange) if is_frozen else None


def refuse_stray(exchange: traffic.Exchange) -> None:
    if exchange.client.split()[0] in _FROZEN_CLIENTS:
        tape_for(url=exchange.url)


@contextmanager
def _played(tape: Tape, exchange: traffic.Exchange) -> Iterator[None]:
    with tape.turn(_request(exchange)) as turn:
        if turn.is_answered:
            status, headers = turn.reply["status"], turn.reply["headers"]
            exchange.answer = Answer(status, headers, [(0.0, _content(turn.reply))])
        yield
        turn.reply = _reply(exchange.status, exchange.headers, exchange.content)


def _request(exchange: traffic.Exchange) -> dict[str, Any]:
    """What identifies a request. Its headers do not, so its credentials are never written."""
    data = exchange.body or b""
    kind, _, boundary = exchange.request_headers.get("content-type", "").partition("; boundary=")
    if kind.startswith("application/x-www-form-urlencoded"):
        data = _masked_query(data.decode(errors="replace")).encode()
    elif boundary:  # It is random.
        data = data.replace(boundary.encode(), b"boundary")
    body = _body(data) if data else None
    return {"method": exchange.method, "url": _masked_url(exchange.url), "body": body}


def _masked_url(url: str) -> str:
    parts = urlsplit(url)
    host, query = parts.netloc.rpartition("@")[2], _masked_query(parts.query)
    return parts._replace(netloc=host, query=query, fragment="").geturl()


def _masked_query(query: str) -> str:
    pairs = sorted(parse_qsl(query, keep_blank_values=True), key=lambda pair: pair[0])
    masked = [(k, MASK if is_credential(k) or k in ("key", "sig") else v) for k, v in pairs]
    return urlencode(masked, safe="[]")


def _body(data: bytes) -> dict[str, Any]:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
    with suppress(ValueError, RecursionError):
        return {"json": json.loads(text)}
    return {"text": text}


def _reply(status: int, headers: Mapping[str, str], data: bytes) -> dict[str, Any]:
    kept = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
    if "location" in kept:
        kept["location"] = _masked_url(kept["location"])
    return {"status": status, "headers": kept, **_body(data)}


def _content(reply: dict[str, Any]) -> bytes:
    if "base64" in reply:
        return base64.b64decode(reply["base64"])
    return str(reply["text"] if "text" in reply else as_json(reply["json"])).encode()


class Player:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._secrets = Secrets()
        watch_strays(refuse_stray)
        tools.intercept_langchain()

    def start(self, case: Case, context: Context, traffic: Traffic) -> Tape:
        tape = Tape(self._replay, case, self._secrets)
        tape.start(context)
        traffic.recorded = FrozenHosts(tape)
        return tape
