"""Answers a model call with the stored reply to an identical request of the same case and trial."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextvars import Context
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct

from samecase.content import digest
from samecase.model import Requests, Trace
from samecase.model.replies import StoredReply, TrialReplies, live_seconds
from samecase.model.traces import REUSED, SAVED
from samecase.traffic.exchange import Exchange
from samecase.traffic.timing import Deadlines, Order

_KEY_LENGTH = 24
if TYPE_CHECKING:
    from samecase.traffic.capture import ModelCall

# Any other header may change the reply, as a gateway's choice of model does.
_NO_PART_OF_IT = re.compile(
    r"host|connection|content-length|accept-encoding|user-agent|date|cookie|idempotency-key|"
    r"traceparent|tracestate|baggage|b3|sentry-trace|langsmith-trace|x-(stainless|b3|datadog)-.*|"
    r"(x-)?(ms-)?(client-)?request-id|amz-sdk-.*|x-amz-(date|content-sha256|security-token)|"
    r"x-amzn-trace-id|x-goog-api-client|x-server-timeout"
)
_AWS_KEY = re.compile(
    r"Credential=([^/]+)/"
)  # The rest of that header is a new signature each time.
_WORK_AT_THE_PROVIDER = (
    *("store", "background", "conversation", "previous_response_id", "container", "mcp_servers"),
    *("web_search_options", "enable_search", "search_parameters", "data_sources", "plugins"),
    "promptVariables",
)
_OWN_TOOLS = ("function", "custom")
_OWN_TOOL_KEYS = {"name", "functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
_SEARCHES = re.compile(r"search|sonar|:online|compound")


class ReuseResult(Struct):
    requests: Requests
    new: list[tuple[StoredReply, object]]
    """Each with what it says, in which a secret can be found even if a stream has split it."""
    saved_seconds: float


class Reuse:
    def __init__(self, replies: TrialReplies, sender: str, context: Context) -> None:
        """`sender` keeps the requests of the task and of each evaluator apart."""
        self._replies, self._sender = replies, sender
        self._asked: dict[str, list[Exchange]] = defaultdict(list)
        self._keys: dict[Exchange, str] = {}
        self._reused: dict[Exchange, StoredReply] = {}
        self._order = Order()
        self._lock = threading.Lock()
        self.deadlines = Deadlines(context)

    def answer(self, exchange: Exchange) -> None:
        request = identity(exchange, self._replies.salt)
        with self._lock:
            # Two equal requests never share a reply: an agent that votes needs its several samples.
            equal = self._asked[request]
            # A request that failed gives its place to the retry.
            failed = (at for at, earlier in enumerate(equal) if _has_failed(earlier))
            place = next(failed, len(equal))
            equal[place : place + 1] = [exchange]
            key = self._keys[exchange] = digest([self._sender, request, place])[:_KEY_LENGTH]
        if reply := self._replies.stored.get(key):
            with self._lock:
                self._reused[exchange] = self._order.placed(reply)
                self.deadlines.add(exchange, self._reused[exchange])
            exchange.answer(200, {"content-type": reply.content_type}, reply.chunks)

    def finish(self, model_calls: Iterable["ModelCall"], trace: Trace) -> ReuseResult:
        """It marks the reused calls in the trace, and gives them their times as recorded."""
        calls = [call for call in model_calls if call.exchange in self._keys]
        origins, new, reused = {}, [], {}
        for call in calls:
            key = self._keys[call.exchange]
            if call.exchange.is_answered:
                reply = reused[call] = self._reused[call.exchange]
                call.span.attributes = call.span.attributes | {REUSED: reply.seconds}
                call.span.first_token, origins[key] = reply.first_token, reply.origin
            elif not call.outage:
                origins[key] = self._replies.origin
        answered = [call for call in calls if call.is_finished and call not in reused]
        storable = [call for call in answered if not is_always_live(call)]
        if self._replies.keeps_new:
            new = [(self._stored(call), call.span.output) for call in storable]
        for span, part in zip(trace.turn_spans, trace.turns, strict=True) if reused else ():
            own = {c: r for c, r in reused.items() if c.span.id in {s.id for s in part.spans}}
            span.attributes = {SAVED: live_seconds(own.values())}
            span.first_token = _first_token(part, calls, own)
        if reused and not trace.turn_spans:
            trace.spans[0].first_token = _first_token(trace, calls, reused)
        requests = Requests(
            origins,
            reused=len(reused),
            always_live=len(answered) - len(storable),
            oldest=min(
                (self._replies.stored[self._keys[call.exchange]].at for call in reused),
                default=None,
            ),
        )
        return ReuseResult(requests, new, live_seconds(reused.values()))

    def _stored(self, call: "ModelCall") -> StoredReply:
        exchange = call.exchange
        return StoredReply(
            self._keys[exchange],
            self._replies.origin,
            at=exchange.start / 1e9,
            seconds=((exchange.end or exchange.start) - exchange.start) / 1e9,
            first_token=call.span.first_token,
            content_type=exchange.headers.get("content-type", "application/json"),
            chunks=[chunk for _, chunk in exchange.chunks],
        )


def _first_token(
    trace: Trace, calls: Iterable["ModelCall"], reused: Mapping["ModelCall", StoredReply]
) -> float | None:
    """With the time that the reused calls before it would have taken."""
    start, waited = trace.spans[0].start, trace.first_token
    streamed = (call.exchange.start for call in calls if call.span.first_token is not None)
    first = min((time for time in streamed if time >= start), default=None)
    if waited is None or first is None:
        return waited
    return waited + live_seconds(r for call, r in reused.items() if call.exchange.start < first)


def _has_failed(exchange: Exchange) -> bool:
    return exchange.error is not None or exchange.status >= 400


def identity(exchange: Exchange, salt: str) -> str:
    """The credential is among the headers, so it is kept only as part of this salted hash."""
    parts = [salt, exchange.method, exchange.url]
    for name, value in sorted(exchange.request_headers.items()):
        if not _NO_PART_OF_IT.fullmatch(name):
            parts += [name, key[1] if (key := _AWS_KEY.search(value)) else value]
    head = "\n".join(parts).encode(errors="replace")
    return sha256(b"%b\n\n%b" % (head, exchange.body or b"")).hexdigest()


def is_always_live(call: "ModelCall") -> bool:
    """Its reply depends on the provider's tools or state, or it changes that state."""
    request, params = call.request, call.request.params
    tools = params.get("tools") or (params.get("toolConfig") or {}).get("tools") or ()
    names_a_stored_prompt = isinstance(request.prompt, dict) or "prompt" in params
    return (
        any(params.get(key) for key in _WORK_AT_THE_PROVIDER)
        or not all(map(_runs_here, tools))
        or names_a_stored_prompt
        or bool(_SEARCHES.search(request.model or ""))
    )


def _runs_here(tool: object) -> bool:
    if not isinstance(tool, dict):
        return False
    if "type" in tool:
        return tool["type"] in _OWN_TOOLS
    return "name" in tool or tool.keys() <= _OWN_TOOL_KEYS
