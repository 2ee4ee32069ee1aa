"""Splits the body of a reply into its events, or its JSON values."""

import base64
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

_LINE = re.compile(rb"^\{.*\}", re.MULTILINE)
_decode = msgspec.json.Decoder().decode

Event = tuple[int, dict[str, Any]]
"""With the place in the body at which it ends."""


class ServerEvent(NamedTuple):
    name: bytes
    lines: list[tuple[int, bytes]]
    """Its lines of data, each with the place in the body at which it ends."""
    is_whole: bool = True
    """A stream that was cut off may end inside an event."""

    @property
    def data(self) -> bytes:
        return b"\n".join(line for _, line in self.lines)

    @property
    def end(self) -> int:
        return self.lines[-1][0]


def server_events(body: bytes) -> Iterator[ServerEvent]:
    """As the HTML standard defines them. A client's own parser tells neither place nor cut."""
    name, is_open, start = b"", False, 0
    lines: list[tuple[int, bytes]] = []
    for whole_line in body.splitlines(keepends=True):
        line = whole_line.rstrip(b"\r\n")
        field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if field == b"data":
            lines.append((start + len(line), value.removeprefix(b" ")))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif not line and is_open:
            yield ServerEvent(name, lines)
            name, lines, is_open = b"", [], False
        is_open = is_open or field.startswith((b"d", b"e"))  # The cut may be in a field's name.
        start += len(whole_line)
    if is_open:
        yield ServerEvent(name, lines, is_whole=False)


def events_in(body: bytes, content_type: str) -> list[Event] | None:
    """`None` if the body is one JSON value, and no stream."""
    if "amazon.eventstream" in content_type:
        return list(_amazon_events(body))
    start = body.lstrip()[:1]
    if start == b"[":  # Gemini streams one array, unless it is asked for events.
        return [(len(body), event) for event in _decode(body)]
    if start == b"{" and "ndjson" not in content_type:
        return None
    if start == b"{":
        texts = [(line.end(), line[0]) for line in _LINE.finditer(body)]
    else:
        texts = [text for event in server_events(body) for text in _objects_in(event)]
    events = []
    for end, text in texts:
        try:
            events.append((end, _decode(text)))
        except msgspec.DecodeError:
            if end != texts[-1][0]:  # Only the last may have been cut off.
                raise
    return events


def _objects_in(event: ServerEvent) -> list[tuple[int, bytes]]:
    """One object may span the lines, but some servers send no empty line between their events."""
    if event.lines and not _is_object(event.lines[0][1]) and _is_object(event.data):
        return [(event.end, event.data)]
    return [(end, line) for end, line in event.lines if _is_object(line)]


def _is_object(text: bytes) -> bool:
    return text.startswith(b"{") and text.rstrip().endswith(b"}")


def _amazon_events(body: bytes) -> Iterator[Event]:
    from botocore.eventstream import EventStreamBuffer  # Every client of Bedrock has it.

    buffer, end = EventStreamBuffer(), 0
    buffer.add_data(body)
    for message in buffer:
        end += message.prelude.total_length
        kind, payload = message.headers.get(":event-type"), _decode(message.payload or b"{}")
        if kind == "chunk":  # It wraps an event of the model's own API.
            yield end, _decode(base64.b64decode(payload["bytes"]))
        elif kind:
            yield end, {kind: payload}
        else:
            yield end, {"error": {"type": message.headers.get(":exception-type"), **payload}}
