"""Joins the texts of a reply that comes as server-sent events, or as JSON Lines."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import msgspec

from samecase.agents.remote.exchange import AgentError, Chunks
from samecase.content import as_text, excerpt, pick
from samecase.errors import Unavailable
from samecase.outages import RateLimited, by_error_event
from samecase.traffic.capture.events import server_events

_DONE = "[DONE]"
_BROKE_OFF = "its stream broke off before the end"
# OpenAI's and Anthropic's streams, which many agents copy, say when they are complete.
_PROMISES_AN_END = re.compile(rb'"finish_reason": ?null|"type": ?"message_start"')
_END = re.compile(rb'"finish_reason": ?"|"type": ?"message_stop"|\[DONE\]')
# The types of events in the protocols of Vercel's AI SDK, AG-UI and OpenAI's Responses API. They
# put the model's reasoning and a tool's arguments under the same key as the answer.
_NO_ANSWER = re.compile(r"reasoning|thinking|tool.call.(args|chunk)|call.arguments", re.IGNORECASE)
_FAILED = re.compile(r"((run|response|stream)[._-])?(error|failed)", re.IGNORECASE)


def joined_text(chunks: Chunks, form: str, path: str | None) -> tuple[str, int]:
    """Also gives the time at which the first text came."""
    body = b"".join(chunk for _, chunk in chunks)
    try:
        body.decode()
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data"
        raise Unavailable(_BROKE_OFF) if is_cut else AgentError("its reply is not UTF-8") from None
    texts, last = [], None
    for time, data in _events(chunks, body) if form == "events" else _lines(chunks):
        if data != _DONE:
            last = _plain(data) if path is None else _document(data)
            if isinstance(text := pick(last, path), str) and not _NO_ANSWER.search(_kind(last)):
                texts.append((time, text))
    if not body or (_PROMISES_AN_END.search(body) and not _END.search(body)):
        raise Unavailable(_BROKE_OFF)
    if not (first := next((time for time, text in texts if text), None)):
        seen = excerpt(body.decode() if last is None else last)
        raise AgentError(f"its stream has no text{f' at {path}' if path else ''}: {seen}")
    return "".join(text for _, text in texts), first


def _events(chunks: Chunks, body: bytes) -> Iterator[tuple[int, str]]:
    ends = list(accumulate(len(chunk) for _, chunk in chunks))
    for event in server_events(body):
        data = event.data.decode()
        if not event.is_whole and not data.rstrip().endswith(_DONE):
            raise Unavailable(_BROKE_OFF)
        if _FAILED.fullmatch(event.name.decode()):
            raise _failure(data)
        if data and event.is_whole:
            time, _ = chunks[bisect_left(ends, event.end)]
            yield time, data


def _lines(chunks: Chunks) -> Iterator[tuple[int, str]]:
    rest = b""
    for time, chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from ((time, line.decode("utf-8-sig").strip()) for line in lines if line.strip())
    if rest.strip():
        try:
            msgspec.json.decode(rest)
        except msgspec.DecodeError:
            raise Unavailable(_BROKE_OFF) from None
        yield chunks[-1][0], rest.decode()


def _plain(data: str) -> str:
    if data.startswith('{"'):
        raise AgentError(f"its events are JSON: {excerpt(data)}. Give the text's path as `output`")
    return data


def _document(data: str) -> Any:
    try:
        document = msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError):
        raise AgentError(f"a part of its stream is not JSON: {excerpt(data)}") from None
    has_error = isinstance(document, dict) and document.get("error")
    if has_error or _FAILED.fullmatch(_kind(document)):
        raise _failure(as_text(document))
    return document


def _kind(event: Any) -> str:
    return str(event.get("type", "")) if isinstance(event, dict) else ""


def _failure(error: str) -> Exception:
    """Like the status 500, it means that the agent failed, unless it speaks of a limit."""
    message = f"its stream ended with an error: {excerpt(error)}"
    outage = by_error_event(error, message)
    return outage if isinstance(outage, RateLimited) else AgentError(message)
