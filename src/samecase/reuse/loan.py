"""The stored replies in the hands of one attempt, or of one evaluator."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING

from msgspec import Struct

from samecase import traffic
from samecase.content import digest
from samecase.model import Requests, Trace
from samecase.model.replies import Stock, StoredReply, live_seconds
from samecase.model.traces import REUSED, SAVED
from samecase.reuse.deadlines import Deadlines
from samecase.reuse.order import Order
from samecase.reuse.requests import identity, is_always_live
from samecase.threads import carried
from samecase.tracing import Recorder
from samecase.tracing.hooks import may_be_a_model_call

if TYPE_CHECKING:
    from samecase.tracing.capture import ModelCall

_KEY_LENGTH = 24
_current: ContextVar["Loan | None"] = carried(ContextVar("samecase_loan", default=None))


class Returned(Struct):
    requests: Requests
    new: list[tuple[StoredReply, object]]
    """Each with what it says, in which a secret can be found even if a stream has split it."""
    saved_seconds: float


class Loan:
    def __init__(self, stock: Stock, borrower: str, context: Context) -> None:
        """`borrower` keeps the requests of the task and of each evaluator apart."""
        self._stock, self._borrower = stock, borrower
        self._asked: dict[str, list[traffic.Exchange]] = defaultdict(list)
        self._keys: dict[traffic.Exchange, str] = {}
        self._lent: dict[traffic.Exchange, StoredReply] = {}
        self._order = Order()
        self._lock = threading.Lock()
        self.deadlines = Deadlines(context)
        traffic.listen(_listener)
        context.run(_current.set, self)

    def lend(self, exchange: traffic.Exchange) -> None:
        request = identity(exchange, self._stock.salt)
        with self._lock:
            # Two equal requests never share a reply: an agent that votes needs its several samples.
            equal = self._asked[request]
            # A request that failed gives its place to the retry.
            failed = (at for at, earlier in enumerate(equal) if _has_failed(earlier))
            place = next(failed, len(equal))
            equal[place : place + 1] = [exchange]
            key = self._keys[exchange] = digest([self._borrower, request, place])[:_KEY_LENGTH]
        if reply := self._stock.replies.get(key):
            with self._lock:
                self._lent[exchange] = self._order.placed(reply)
                self.deadlines.add(exchange, self._lent[exchange])
            exchange.answer(200, {"content-type": reply.content_type}, reply.chunks)

    def give_back(self, recorder: Recorder, trace: Trace) -> Returned:
        """It marks the reused calls in the trace, and gives them their times as recorded."""
        calls = [call for call in recorder.model_calls if call.exchange in self._keys]
        origins, new, reused = {}, [], {}
        for call in calls:
            key = self._keys[call.exchange]
            if call.exchange.is_answered:
                reply = reused[call] = self._lent[call.exchange]
                call.span.attributes = call.span.attributes | {REUSED: reply.seconds}
                call.span.first_token, origins[key] = reply.first_token, reply.origin
            elif not call.outage:
                origins[key] = self._stock.origin
        answered = [call for call in calls if call.is_finished and call not in reused]
        storable = [call for call in answered if not is_always_live(call)]
        if self._stock.keeps_new:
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
                (self._stock.replies[self._keys[call.exchange]].at for call in reused), default=None
            ),
        )
        return Returned(requests, new, live_seconds(reused.values()))

    def _stored(self, call: "ModelCall") -> StoredReply:
        exchange = call.exchange
        return StoredReply(
            self._keys[exchange],
            self._stock.origin,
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


def _has_failed(exchange: traffic.Exchange) -> bool:
    return exchange.error is not None or exchange.status >= 400


class _Listener:
    def needs_whole(self, url: str) -> bool:
        return False

    def around(self, exchange: traffic.Exchange) -> AbstractContextManager[None] | None:
        loan = _current.get()
        is_frozen = traffic.needs_whole(exchange.url)  # Then the recording answers it.
        if not loan or is_frozen or not may_be_a_model_call(exchange):
            return None
        loan.lend(exchange)
        return nullcontext()


_listener = _Listener()
