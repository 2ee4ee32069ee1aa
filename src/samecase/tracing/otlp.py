"""Traces in OTLP's JSON form."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from samecase.model import Span
from samecase.tracing.conventions import from_otel
from samecase.tracing.tree import SCOPE

Json = dict[str, Any]


def is_otlp(document: Any) -> bool:
    return isinstance(document, dict) and ("resourceSpans" in document or "batches" in document)


def otlp_spans(document: Json) -> dict[str, list[Span]]:
    """By the id of their trace."""
    traces = defaultdict(list)
    for scope, raw in _raw_spans(document):
        status = raw.get("status") or {}
        has_failed = status.get("code") in (2, "STATUS_CODE_ERROR")
        span = Span(
            id=_hex(raw["spanId"]),
            parent=_hex(raw["parentSpanId"]) if raw.get("parentSpanId") else None,
            name=str(raw.get("name", "")),
            kind="step",
            start=int(raw.get("startTimeUnixNano", 0)),
            end=int(raw.get("endTimeUnixNano", 0)) or None,
            error=status.get("message") or "it failed" if has_failed else None,
        )
        attributes = _attributes(raw.get("attributes")) | ({SCOPE: scope} if scope else {})
        traces[_hex(raw["traceId"])].append(from_otel(span, attributes))
    return traces


def _raw_spans(document: Json) -> Iterator[tuple[str | None, Json]]:
    # Tempo keeps the names from before OTLP 1.0.
    for resource in document.get("resourceSpans") or document.get("batches") or ():
        for scope in (
            resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        ):
            name = (scope.get("scope") or {}).get("name")
            yield from ((name, span) for span in scope.get("spans") or ())


def _hex(id: str) -> str:
    """OTLP asks for hex, and protobuf's own JSON gives base64."""
    return id.lower() if re.fullmatch(r"[0-9a-fA-F]+", id) else base64.b64decode(id).hex()


def _attributes(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(typed: Json) -> Any:
    match typed:
        case {"intValue": number}:
            return int(number)
        case {"arrayValue": array}:
            return [_value(item) for item in array.get("values", ())]
        case {"kvlistValue": pairs}:
            return _attributes(pairs.get("values"))
    return next(iter(typed.values()), None)
