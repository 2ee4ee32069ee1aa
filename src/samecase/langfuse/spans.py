"""Our spans as OTLP, with the attributes that Langfuse reads."""

from datetime import UTC, datetime
from typing import Any

from samecase.content import as_json, as_text, digest
from samecase.model import Span, Trace
from samecase.model.traces import REUSED

Json = dict[str, Any]

ENVIRONMENT = "sdk-experiment"
"""That of Langfuse's own runner, which its pages keep apart from production."""
SCORE_PREFIX = "samecase-"
_TYPES = {"model": "generation", "tool": "tool", "retrieval": "retriever", "node": "chain"}
_METADATA = "langfuse.observation.metadata"
_LONGEST_VALUE = 1_000_000
_LONGEST_COMMENT = 10_000


def to_otlp(trace_id: str, span: Span, extra: Json) -> Json:
    observation = {
        "type": _TYPES.get(span.kind, "span"),
        "input": span.input,
        "output": span.output,
        "level": "ERROR" if span.error else None,
        "status_message": span.error,
        "model.name": span.model,
        "model.parameters": span.params or None,
        "usage_details": span.usage and _usage(span),
        "cost_details": _cost(span),
        "metadata": span.attributes or None,
    }
    attributes = prefixed("langfuse.observation", observation) | extra
    attributes["langfuse.environment"] = ENVIRONMENT
    return {
        "traceId": trace_id,
        "spanId": span.id,
        **({"parentSpanId": span.parent} if span.parent else {}),
        "name": span.name,
        "kind": 1,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end or span.start),
        "attributes": [{"key": k, "value": _value(v)} for k, v in attributes.items()],
    }


def prefixed(prefix: str, values: Json) -> Json:
    """As attributes, which hold no null and no object."""
    return {f"{prefix}.{key}": as_text(value) for key, value in values.items() if value is not None}


def score(target: Json, name: str, value: float | str, comment: str, nanoseconds: int) -> Json:
    """Its id depends on its target and name alone, so sending it again updates it."""
    comment = comment[:_LONGEST_COMMENT]
    return {
        "id": SCORE_PREFIX + digest([target, name]),
        **target,
        "name": name,
        "value": int(value) if isinstance(value, bool) else value,
        "dataType": {str: "CATEGORICAL", bool: "BOOLEAN"}.get(type(value), "NUMERIC"),
        "comment": comment,
        "metadata": {"hash": digest([value, comment])},
        "environment": ENVIRONMENT,
        "timestamp": datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat(),
    }


def graph_attributes(trace: Trace) -> dict[str, Json]:
    """By span: what Langfuse draws its graph from. A subgraph counts as one node."""
    nodes: dict[str, Json] = {}
    within_a_node = set()
    steps: dict[object, int] = {}
    for _, span in trace.walk():
        if span.parent in nodes or span.parent in within_a_node:
            within_a_node.add(span.id)
        elif span.kind == "node":
            # Parallel nodes share a step. Each turn of a conversation may count its own from 1.
            step = span.parent, span.attributes.get("graph.step", span.id)
            nodes[span.id] = {
                f"{_METADATA}.langgraph_node": span.name,
                f"{_METADATA}.langgraph_step": steps.setdefault(step, len(steps) + 1),
            }
    return nodes


def _cost(span: Span) -> Json | None:
    """Given no cost, the server would price the tokens of a reply that was reused."""
    if REUSED in span.attributes:
        return {"total": 0}
    return None if span.cost is None else {"total": span.cost}


def _usage(span: Span) -> Json:
    assert span.usage
    cached = {
        "input_cache_read": span.usage.cache_read,
        "input_cache_creation": span.usage.cache_write,
    }
    used = {name: tokens for name, tokens in cached.items() if tokens}
    return {"input": span.usage.input, "output": span.usage.output} | used


def _value(value: Any) -> Json:
    if isinstance(value, list):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    if isinstance(value, int):
        return {"intValue": value}
    if len(data := value.encode()) > _LONGEST_VALUE:
        start = data[:_LONGEST_VALUE].decode(errors="ignore")
        value = as_json(f"{start}… (cut here; `samecase show --full` has all of it)")
    return {"stringValue": value}
