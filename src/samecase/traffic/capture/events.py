"""Splits the body of a reply into its JSON values."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import msgspec

# An event-stream parser takes ten times as long, and models send each event's data as one line.
_DATA = re.compile(rb"^data: ?(\{.*\})\s*$", re.MULTILINE)
_LINE = re.compile(rb"^(\{.*\})\s*$", re.MULTILINE)
_decode = msgspec.json.Decoder().decode

Event = tuple[int, dict[str, Any]]
"""With the place in the body at which it ends."""


def events_in(body: bytes, content_type: str) -> list[Event] | None:
    """`None` if the body is one JSON value, and no stream."""
    if "amazon.eventstream" in content_type:
        return list(_amazon_events(body))
    start = body.lstrip()[:1]
    if start == b"[":  # Gemini streams one array, unless it is asked for events.
        return [(len(body), event) for event in _decode(body)]
    if start == b"{" and "ndjson" not in content_type:
        return None
    lines = (_LINE if start == b"{" else _DATA).finditer(body)
    events = []
    for line in lines:
        try:
            events.append((line.end(1), _decode(line[1])))
        except msgspec.DecodeError:
            if body[line.end() :].strip():  # Only the last may have been cut off.
                raise
    return events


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
