"""Joins the texts of a reply that comes as server-sent events, or as JSON Lines."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from typing import Any

import msgspec

from samecase.agents.remote.exchange import AgentError, Chunks
from samecase.agents.remote.protocols import Event, Stream, is_failure
from samecase.content import as_text, excerpt, pick
from samecase.errors import Unavailable
from samecase.outages import RateLimited, by_error_event
from samecase.traffic.capture.events import server_events

_DONE = "[DONE]"
_BROKE_OFF = "its stream broke off before the end"


def joined_text(chunks: Chunks, form: str, path: str | None) -> tuple[str, int, Any]:
    """Also gives the time at which the first text came, and the fields of all events together."""
    body = b"".join(chunk for _, chunk in chunks)
    try:
        body.decode()
    except UnicodeDecodeError as error:
        is_cut = error.reason == "unexpected end of data"
        raise Unavailable(_BROKE_OFF) if is_cut else AgentError("its reply is not UTF-8") from None
    parts = _events(chunks, body) if form == "events" else _lines(chunks)
    events = [_event(time, name, data, path) for time, name, data in parts]
    stream, texts = Stream(events), list[tuple[int, str]]()
    for event in (event for event in events if event.name != _DONE):
        meaning, text = stream.meaning(event), pick(event.data, path)
        if meaning == "failure":
            raise _failure(as_text(event.data))
        if isinstance(text, str) and meaning == "replacement":
            texts = [(texts[0][0] if texts else event.time, text)]
        elif isinstance(text, str) and meaning == "answer":
            texts.append((event.time, text))
    if not (body and stream.is_whole):
        raise Unavailable(_BROKE_OFF)
    if not (first := next((time for time, text in texts if text), None)):
        last = next((event.data for event in reversed(events) if event.name != _DONE), None)
        seen = excerpt(body.decode() if last is None else last)
        raise AgentError(f"its stream has no text{f' at {path}' if path else ''}: {seen}")
    return "".join(text for _, text in texts), first, reduce(_merged, (e.data for e in events), {})


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return earlier if later in (None, "") or isinstance(earlier, dict) else later


def _event(time: int, name: str, data: str, path: str | None) -> Event:
    if data.strip('"') == _DONE:
        return Event(time, _DONE, None)
    return Event(time, name, _plain(data) if path is None else _document(data))


def _events(chunks: Chunks, body: bytes) -> Iterator[tuple[int, str, str]]:
    ends = list(accumulate(len(chunk) for _, chunk in chunks))
    for event in server_events(body):
        name, data = event.name.decode(), event.data.decode()
        if not event.is_whole and not data.rstrip().endswith(_DONE):
            raise Unavailable(_BROKE_OFF)
        if is_failure(name):
            raise _failure(data)
        if data:
            time, _ = chunks[bisect_left(ends, event.end)]
            yield time, name, data if event.is_whole else _DONE


def _lines(chunks: Chunks) -> Iterator[tuple[int, str, str]]:
    rest = b""
    for time, chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from ((time, "", line.decode("utf-8-sig").strip()) for line in lines if line.strip())
    if rest.strip():
        try:
            msgspec.json.decode(rest)
        except msgspec.DecodeError:
            raise Unavailable(_BROKE_OFF) from None
        yield chunks[-1][0], "", rest.decode()


def _plain(data: str) -> str:
    if data.startswith('{"'):
        raise AgentError(f"its events are JSON: {excerpt(data)}. Give the text's path as `output`")
    return data


def _document(data: str) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError):
        raise AgentError(f"a part of its stream is not JSON: {excerpt(data)}") from None


def _failure(error: str) -> Exception:
    """Like the status 500, it means that the agent failed, unless it speaks of a limit."""
    message = f"its stream ended with an error: {excerpt(error)}"
    outage = by_error_event(error, message)
    return outage if isinstance(outage, RateLimited) else AgentError(message)
