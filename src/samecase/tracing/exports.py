"""Traces that were recorded elsewhere: by Langfuse, as OTLP, or as a list of chat messages."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from samecase.content import decoded, digest, plain
from samecase.model import Span, SpanKind, Trace
from samecase.tracing.otlp import Json, is_otlp, otlp_spans

SESSION = "session.id"
_KINDS: dict[str, SpanKind] = {"GENERATION": "model", "TOOL": "tool", "RETRIEVER": "retrieval"}
_TRANSCRIPTS = ("traj", "messages")
# With this, tau-bench's simulated user ends a conversation. The agent never sees it.
_GOODBYE = "###STOP###"


def traces_in(document: Any) -> Iterator[Trace]:
    """Nothing, if the document is none of the known forms."""
    if is_otlp(document):
        yield from (_rooted(id, spans) for id, spans in otlp_spans(document).items())
    elif isinstance(document, list) and document and all(map(_is_message, document)):
        yield from traces_in({"messages": document})
    elif isinstance(document, list):
        for item in document:
            yield from traces_in(item)
    elif not isinstance(document, dict):
        return
    elif "observations" in document or "trace" in document:
        yield _from_langfuse(document)
    elif key := next((key for key in _TRANSCRIPTS if key in document), None):
        named = [str(document[part]) for part in ("id", "task_id", "trial") if part in document]
        yield _from_transcript("-".join(named) or digest(document)[:12], document[key])


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item


def _rooted(id: str, spans: list[Span], input: Any = None) -> Trace:
    """Under one root, since an export may lack its own or have several."""
    spans, known = sorted(spans, key=lambda span: span.start), {span.id for span in spans}
    tops = [span for span in spans if span.parent not in known]
    for span in tops:
        span.parent = "root"
    if input is None and tops:
        input = tops[0].input
    start = spans[0].start if spans else 0
    return Trace(id, [Span("root", None, "trace", "task", start, input=input), *spans])


def _from_langfuse(document: Json) -> Trace:
    head = document.get("trace") or document
    observations = document.get("observations") or head.get("observations") or []
    names = {row["id"]: row.get("name") for row in observations}
    spans = []
    for row in observations:
        parent, name = row.get("parentObservationId"), row.get("name") or ""
        # Before Langfuse had a type for tools, they were plain spans under LangGraph's node.
        kind = _KINDS.get(row.get("type"), "tool" if names.get(parent) == "tools" else "step")
        has_failed = row.get("level") == "ERROR"
        span = Span(
            id=row["id"],
            parent=parent,
            name=re.sub(r"^(running tool: |execute_tool )", "", name) if kind == "tool" else name,
            kind=kind,
            start=int(datetime.fromisoformat(row["startTime"]).timestamp() * 1e9),
            input=decoded(row.get("input")),
            output=decoded(row.get("output")),
            error=row.get("statusMessage") or "it failed" if has_failed else None,
        )
        if kind == "tool":
            span.input, span.output = _arguments(span.input), _result(span.output)
        spans.append(span)
    trace = _rooted(str(head["id"]), spans, decoded(head.get("input")))
    sessions = filter(None, (row.get("sessionId") for row in (head, *observations)))
    if session := next(sessions, None):
        trace.spans[0].attributes = {SESSION: session}
    return trace


def _arguments(input: Any) -> Any:
    if isinstance(input, str) and input.startswith("{"):
        # LangChain reports them as Python would print them.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain(ast.literal_eval(input))
    is_wrapped = isinstance(input, dict) and input.keys() == {"input"}
    return input["input"] if is_wrapped and isinstance(input["input"], dict) else input


def _result(output: Any) -> Any:
    is_message = isinstance(output, dict) and "tool_call_id" in output
    return decoded(output.get("content")) if is_message else output


def _from_transcript(id: str, messages: list[Json]) -> Trace:
    """In OpenAI's form. Its input is the whole conversation, and its spans are all of its calls."""
    spans: list[Span] = []
    waiting: dict[str, Span] = {}
    for message in messages:
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], decoded(call["function"]["arguments"])
            spans.append(Span(str(len(spans)), None, name, "tool", len(spans), input=arguments))
            waiting[call["id"]] = spans[-1]
        if span := waiting.pop(message.get("tool_call_id", ""), None):
            span.output = decoded(message.get("content"))
            if isinstance(span.output, str) and span.output.startswith("Error"):
                span.error = span.output
    said = [message for message in messages if _GOODBYE not in str(message.get("content"))]
    has_user = any(str(m.get("role")).lower() in ("user", "human") for m in said)
    return _rooted(id, spans, said if has_user else None)
