"""Turns a request and its reply into a span, and says who failed if it failed."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from samecase.content import as_text, each, encodable, excerpt
from samecase.errors import Unavailable, describe
from samecase.model import Span
from samecase.model.traces import (
    EMBEDDING,
    ENDING,
    EXTRAS,
    SERVER,
    SERVICE_TIER,
    UNKNOWN_ENDING,
    UNREADABLE,
)
from samecase.outages import by_error_event, by_status
from samecase.traffic.capture.events import events_in
from samecase.traffic.capture.replies import NoReply, Reply, read_reply
from samecase.traffic.capture.requests import Request, read_request
from samecase.traffic.capture.streams import join
from samecase.traffic.capture.usage import extras_of, reported_cost
from samecase.traffic.endings import asks_for_a_tool, ending_of
from samecase.traffic.exchange import Exchange
from samecase.traffic.messages import Message, ToolUse, as_one, read_messages, shown

_SUCCESS = range(200, 300)
_REDIRECT = range(300, 400)
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)


@dataclass(eq=False)
class ModelCall:
    exchange: Exchange
    request: Request
    span: Span
    tools: ToolUse
    is_finished: bool = False
    """Whether the whole reply came, and was understood."""
    outage: Unavailable | None = None
    """If it failed, and through no fault of the request."""
    question: Any = None
    """Its last message, which a retry and a call to another model would repeat."""


class KnownMessages:
    """Each call of a tool loop repeats the history. This reads and holds each message once."""

    def __init__(self) -> None:
        self._by_json: dict[bytes, _Read] = {}

    def read(self, sent: Any) -> "_Read":
        if (key := msgspec.json.encode(sent)) not in self._by_json:
            self._by_json[key] = _Read(sent, messages := read_messages([sent]), shown(messages))
        return self._by_json[key]


class _Read(NamedTuple):
    sent: Any
    messages: list[Message]
    shown: list[Any]


def model_call(
    exchange: Exchange, span_id: str, parent: str, known: KnownMessages | None = None
) -> ModelCall | None:
    """`None` for any other request. A call that cannot be read is marked, and raises nothing."""
    if exchange.status in _REDIRECT or not (request := read_request(exchange)):
        return None
    address = urlsplit(exchange.url)
    span = Span(
        span_id,
        parent,
        name=request.model or "model",
        kind="model",
        start=exchange.start,
        end=exchange.end,
        model=request.model,
        provider=request.provider,
        params=request.params | ({"model": request.model} if request.model else {}),
        attributes={SERVER: f"{address.scheme}://{address.netloc.rpartition('@')[2]}"},
    )
    if request.is_embedding:
        span.attributes[EMBEDDING] = True
    call = ModelCall(exchange, request, span, ToolUse())
    try:
        _read_failure(call)
        _read_prompt(call, known or KnownMessages())
        if exchange.status in _SUCCESS and (exchange.content or exchange.is_over):
            _read_reply(call)
    except Exception as error:  # Whatever a server sends, the trial must not be lost.
        is_no_reply = isinstance(error, NoReply | msgspec.DecodeError) and exchange.is_over
        if is_no_reply and request.is_standard:
            said = excerpt(exchange.content.decode(errors="replace"), 300)
            _note_outage(call, f"the provider sent no model reply: {said}")
        elif not span.error:
            span.attributes[UNREADABLE] = encodable(describe(error))[:200]
    if span.error and not call.outage:
        span.attributes[ENDING] = "failed"
    return call


def _read_prompt(call: ModelCall, known: KnownMessages) -> None:
    request = call.request
    if request.is_embedding:
        call.span.input = call.question = request.prompt
        return
    history = [known.read(sent) for sent in each(request.prompt or [])]
    if isinstance(request.prompt, list):
        request.prompt[:] = [one.sent for one in history]
    system = (
        [replace(as_one(read_messages(request.system)), role="system")] if request.system else []
    )
    call.span.input = shown(system) + [message for one in history for message in one.shown]
    call.question = call.span.input[-1:]
    call.tools.read_prompt(system + [message for one in history for message in one.messages])
    call.tools.read_params(request.params)


def _read_failure(call: ModelCall) -> None:
    exchange = call.exchange
    status = exchange.status or getattr(exchange.error, "status", 0)
    if status and status not in _SUCCESS:
        said = exchange.content.decode(errors="replace")
        call.span.error = f"the provider answered {status}" + f": {said[:500]}" * bool(said)
        call.outage = by_status(status, exchange.headers, said, call.span.error)
    elif exchange.error:
        call.span.error = encodable(describe(exchange.error))
        call.outage = Unavailable(call.span.error)


def _read_reply(call: ModelCall) -> None:
    exchange, span = call.exchange, call.span
    body = exchange.content
    if (events := events_in(body, exchange.headers.get("content-type", ""))) is None:
        _note_error(call, document := msgspec.json.decode(body))
        is_finished = True
    else:
        for _, event in events[-2:]:
            _note_error(call, event)
        document, is_finished, first_text = join([event for _, event in events])
        is_finished = is_finished or bool(_DONE.search(body[-40:]))
        if first_text is not None:
            span.first_token = (_arrival(exchange, events[first_text][0]) - span.start) / 1e9
    reply = read_reply(document)
    span.usage, span.model = reply.usage, str(reply.model or span.model or "") or None
    span.cost = reported_cost(document)
    if document.get("system_fingerprint") == "fp_ollama":
        span.provider = "ollama"
    if reply.tier:
        span.attributes[SERVICE_TIER] = reply.tier
    if extras := extras_of(document, call.request.params):
        span.attributes[EXTRAS] = extras
    if reply.said is not None:
        call.tools.read_reply(message := as_one(read_messages(reply.said, "assistant")))
        span.output = shown([message])[-1]
    if is_finished and span.error and exchange.error:
        span.error = call.outage = None  # The connection was lost after the reply's end.
    elif exchange.is_over and not is_finished:
        _note_outage(call, "the provider's stream stopped before its end")
    if is_finished:
        _read_ending(call, reply)
    call.is_finished = is_finished and not span.error and UNREADABLE not in span.attributes


def _read_ending(call: ModelCall, reply: Reply) -> None:
    attributes = call.span.attributes
    match ending := ending_of(reply.ending):
        case "outage":
            _note_outage(call, f"the provider's reply ended with {excerpt(reply.ending, 40)}")
        case "pending":
            attributes[UNREADABLE] = "it goes on in the background"
        case "unknown":
            attributes[UNKNOWN_ENDING] = str(reply.ending)[:60]
        case "whole":
            if asks_for_a_tool(reply.ending) and not call.tools.requests:
                attributes[UNREADABLE] = "it asks for a tool, and does not say for which"
        case _:
            attributes[ENDING] = ending


def _note_outage(call: ModelCall, error: str) -> None:
    if not call.span.error:
        call.span.error, call.outage = error, Unavailable(error)


def _note_error(call: ModelCall, event: dict[str, Any]) -> None:
    """A provider that fails after it has sent the status 200 says so in the body."""
    inner = event.get("response") if isinstance(event.get("response"), dict) else event
    first = next(iter(each(event.get("choices") or [])), None)
    errors = (part.get("error") for part in (inner, first) if isinstance(part, dict))
    if error := next(filter(None, errors), event.get("type") == "error" and event):
        call.span.error = f"the provider sent an error: {excerpt(error, 500)}"
        call.outage = by_error_event(as_text(error), call.span.error)


def _arrival(exchange: Exchange, place: int) -> int:
    chunks = exchange.chunks
    ends = accumulate(len(chunk) for _, chunk in chunks)
    return next(time for (time, _), end in zip(chunks, ends, strict=True) if end >= place)
