"""Answers one attempt's requests, from its own case's part of the recording."""

import json
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any

import msgspec

from samecase.content import as_json, clone, digest, observed, pick
from samecase.errors import Unavailable
from samecase.model import Case, Trace
from samecase.model.traces import SAVED
from samecase.privacy import MASK, Secrets, without_credentials
from samecase.replay.recording import Exchange, Recording, Replay, describe
from samecase.threads import carried
from samecase.tracing import current_recorder, own_tracer

_EXCHANGES = "samecase.exchanges"
_SECONDS = "samecase.replayed_seconds"
_ANY_MASK = re.compile(r"\[(credential|secret:[\w.-]+)\]")
_current: ContextVar["Tape | None"] = carried(ContextVar("samecase_tape", default=None))
_playing: set["Tape"] = set()


class NotRecorded(Unavailable):
    pass


class Turn:
    """One request. Unless it `is_answered`, the caller fetches its reply and sets it here."""

    is_answered = False
    reply: Any = None


class Tape:
    def __init__(self, replay: Replay, case: Case, secrets: Secrets) -> None:
        self.table = replay.table
        self.seconds: float | None = None
        """How long the replayed requests took when they were recorded."""
        self.miss: NotRecorded | None = None
        """Kept here, since an agent may catch the error and carry on."""
        self._replay, self._case, self._secrets = replay, case, secrets
        self._snapshot = Recording(_in_snapshot(case))
        self._asked: Counter[str] = Counter()
        self._exchanges: list[Exchange] = []
        self._lock = threading.Lock()

    def start(self, context: Context) -> None:
        context.run(_current.set, self)
        _playing.add(self)

    def finish(self, trace: Trace) -> None:
        _playing.discard(self)
        for span, turn in zip(trace.turn_spans, trace.turns, strict=True):
            seconds = sum(each.attributes.get(_SECONDS, 0) for each in turn.spans)
            span.attributes = {SAVED: span.attributes.get(SAVED, 0) + seconds}
        if self._replay.is_recording:
            trace.spans[0].attributes[_EXCHANGES] = msgspec.to_builtins(self._exchanges)

    @contextmanager
    def turn(self, request: dict[str, Any]) -> Iterator[Turn]:
        request, turn = self._harmless(request), Turn()
        if known := self._known(request):
            self._mark(known)
            if known.error:
                raise _rebuilt(*known.error)
            turn.is_answered, turn.reply = True, clone(known.reply)
            yield turn
            return
        if not self._replay.is_recording:
            miss = NotRecorded(f"{describe(request)}. To add it: `samecase replay record`.")
            self.miss = self.miss or miss
            raise miss
        exchange, began = Exchange(self._case.id, request), time.perf_counter()
        try:
            yield turn
            exchange.reply = self._harmless(turn.reply)
        except Exception as error:
            if "tool" not in request or isinstance(error, Unavailable):
                raise
            kind = f"{type(error).__module__}:{type(error).__name__}"
            exchange.error = kind, self._harmless(str(error))
            self._exchanges.append(exchange)
            raise
        finally:
            exchange.seconds = round(time.perf_counter() - began, 4)
        self._exchanges.append(exchange)

    def _known(self, request: dict[str, Any]) -> Exchange | None:
        with self._lock:
            self._asked[key := digest(request)] += 1
            nth = self._asked[key]
        own = self._replies(self._snapshot, request)
        replies = own or self._replies(self._replay.recording, request)
        if not replies or (nth > len(replies) and self._replay.is_recording and not own):
            return None
        exchange = replies[min(nth, len(replies)) - 1]
        if not own:
            self._exchanges.append(exchange)
        return exchange

    def _replies(self, recording: Recording, request: dict[str, Any]) -> list[Exchange]:
        """A secret may have had another mask when it was recorded, or none."""
        if exact := recording.replies(self._case.id, request):
            return exact
        if not _ANY_MASK.search(as_json(request)):
            return []
        wanted, exchanges = self._unlabelled(request), recording.of_case(self._case.id)
        return [exchange for exchange in exchanges if self._unlabelled(exchange.request) == wanted]

    def _unlabelled(self, request: dict[str, Any]) -> str:
        return _ANY_MASK.sub(MASK, json.dumps(self._harmless(request), sort_keys=True))

    def _mark(self, exchange: Exchange) -> None:
        with self._lock:
            self.seconds = (self.seconds or 0.0) + exchange.seconds
        request = exchange.request
        name = request.get("tool") or f"{request['method']} {request['url']}"
        attributes = {_SECONDS: exchange.seconds}
        own_tracer().start_span(f"replayed: {name}", attributes=attributes).end()

    def _harmless(self, value: Any) -> Any:
        return without_credentials(self._secrets.scrub(observed(value), unnamed=lambda _: MASK))


def tape_for(*, tool: str | None = None, url: str | None = None) -> Tape | None:
    """The running attempt's tape, if it freezes that tool or address."""

    def freezes(tape: Tape) -> bool:
        return bool(tape.table.host_of(url)) if url else tool in tape.table.tools

    if tape := _current.get():
        return tape if freezes(tape) else None
    if not current_recorder() and any(map(freezes, list(_playing))):
        raise Unavailable(
            f"{tool or 'A frozen host'} was called from a thread that belongs to no trial, so it "
            "cannot be replayed. Give that work to a thread pool, or to a thread of its own."
        )
    return None


def exchanges_in(trace: Trace) -> list[Exchange]:
    """What an attempt asked for and got while recording."""
    return msgspec.convert(trace.spans[0].attributes.get(_EXCHANGES, []), list[Exchange])


def _in_snapshot(case: Case) -> Iterator[Exchange]:
    calls = pick(case.context, "snapshot.tools")
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and "name" in call:
            request = {"tool": call["name"], "arguments": call.get("arguments", {})}
            error = ("builtins:RuntimeError", call["error"]) if call.get("error") else None
            yield Exchange(case.id, request, call.get("result"), error)


def _rebuilt(kind: str, message: str) -> Exception:
    """Only from modules that are loaded already: a recording must not be able to run code."""
    module, _, name = kind.partition(":")
    found = getattr(sys.modules.get(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Exception)):
        return RuntimeError(message)
    error = found.__new__(found)
    error.args = (message,)
    return error
