"""All that is seen of one attempt.

Work reaches its recorder through the context that it runs in, so concurrent trials cannot mix. A
span is taken when it starts, so a task that hangs or crashes still leaves its trace.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar, Token, copy_context
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel_context
from opentelemetry import trace as otel

from samecase.content import encodable, observed
from samecase.errors import Unavailable
from samecase.model import Span, Trace
from samecase.model.traces import PRINTED, TRACES_TOOLS
from samecase.outages import RateLimited
from samecase.printing import Printed, printed
from samecase.threads import (
    carried,
    current_command,
    own_thread,
    runs_replaced_code,
    started_work,
    waits_for_work,
)
from samecase.tracing import known_tools
from samecase.tracing.conventions import from_otel
from samecase.tracing.tree import Tree, converted
from samecase.traffic import Exchange, Traffic
from samecase.traffic.attempts import current as current_traffic

if TYPE_CHECKING:
    from opentelemetry.sdk import trace as sdk

    from samecase.traffic.capture import ModelCall
    from samecase.traffic.messages import ToolUse

# Not the global generator, which a task may seed alike in every trial.
_ids = random.Random()
_SAMPLED = otel.TraceFlags(otel.TraceFlags.SAMPLED)
(_SPAN_KEY,) = otel.set_span_in_context(otel.INVALID_SPAN, otel_context.Context())
_current: ContextVar["Recorder | None"] = carried(ContextVar("samecase_recorder", default=None))
_by_trace_id: dict[int, "Recorder"] = {}


def new_span_id() -> str:
    return f"{_ids.getrandbits(64):016x}"


def current_span_id() -> str:
    return f"{otel.get_current_span().get_span_context().span_id:016x}"


def current_recorder() -> "Recorder | None":
    return _current.get()


def recorder_for_work(what: str) -> "Recorder | None":
    """For a tool or a model call. One that belongs to no trial could belong to any of them."""
    recorder = _current.get()
    if is_stray():
        report_stray(what)
        return None
    if recorder and (thread := own_thread.get()):
        recorder.working_threads.add(thread)
    return recorder


def is_stray() -> bool:
    """A task that was given up on may go on by itself, and that harms no other trial."""
    recorder = _current.get()
    return recorder is None or (recorder.is_finished and not recorder.root.error)


def running_tasks() -> list["Recorder"]:
    return [recorder for recorder in list(_by_trace_id.values()) if recorder.is_task]


def report_stray(what: "str | sdk.ReadableSpan") -> None:
    """To each task that may have asked for it. No task can reach code that has been replaced."""
    origin = _current.get()
    for task in running_tasks():
        if not (origin and origin.is_finished and origin.command is not task.command):
            task.strays.append((what, None))
        elif not runs_replaced_code():
            task.strays.append((what, origin))


def report_stray_request(exchange: Exchange) -> None:
    from samecase.traffic.capture import read_request

    if exchange.may_be_a_model_call and running_tasks() and read_request(exchange):
        report_stray("a model call")


def _call_in(stray: "str | sdk.ReadableSpan") -> str | None:
    if isinstance(stray, str):
        return stray
    span = converted(stray)
    return span.name if span.kind in ("tool", "model") else None


def _ignore(exchange: Exchange) -> None: ...


def record_span(span: "sdk.Span") -> bool:
    """Whether it belongs to an attempt."""
    recorder = _by_trace_id.get(span.get_span_context().trace_id)
    if recorder or (recorder := None if is_stray() else _current.get()):
        recorder.add_span(span)
        return True
    report_stray(span)
    return False


class _RootSpan(otel.NonRecordingSpan):
    """The parent of the task's own spans. It is stored with them, and exported nowhere."""

    def __init__(self, trace_id: int, span_id: int) -> None:
        self._trace_id, self._span_id = trace_id, span_id
        self.attributes: dict[str, Any] = {}

    @cached_property
    def _context(self) -> otel.SpanContext:  # type: ignore[override]
        return otel.SpanContext(self._trace_id, self._span_id, False, _SAMPLED)

    def is_recording(self) -> bool:
        return True

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)


class Recorder:
    def __init__(self, name: str, *, is_task: bool = False) -> None:
        """`is_task` is for a task in this process, as against an evaluator or a server."""
        trace_id, span_id = _ids.getrandbits(128), _ids.getrandbits(64)
        self.trace_id = trace_id.to_bytes(16).hex()
        self.root = Span(span_id.to_bytes(8).hex(), None, name, "task", time.time_ns())
        self.is_task, self.is_finished = is_task, False
        self.turns: list[Span] = []
        self.langchain_spans: dict[object, Span] = {}
        self.langchain_tool_uses: dict[str, ToolUse] = {}
        self.current_langchain_span: Callable[[], Span | None] | None = None
        self.remote_spans: Sequence[Span] = ()
        """Those of an agent in another process."""
        self.command = current_command.get()
        self.strays: list[tuple[str | sdk.ReadableSpan, Recorder | None]] = []
        """Each with the trial that started it, if that was in an earlier command."""
        self.started: list[tuple[Any, object]] = []
        """The task's threads, futures and asyncio tasks, each with its function."""
        self.working_threads: set[threading.Thread] = set()
        self.has_dropped_spans = False
        self.printed = Printed()
        self.model_calls: list[ModelCall] = []
        """Those that were captured, once it has finished."""
        self._missed: str | None = None
        self._otel_root = _RootSpan(trace_id, span_id)
        self._otel_spans: dict[int, tuple[sdk.ReadableSpan, Span | None]] = {}
        self._parents: dict[Exchange, tuple[str, Span | None]] = {}
        self.traffic = Traffic(self.trace_id, self._note_parent)
        self._trace_id = trace_id
        _by_trace_id[trace_id] = self

    def context(self) -> Context:
        """A context whose spans are recorded here."""
        context = copy_context()
        context.run(self._enter)
        if self.is_task:
            context.run(started_work.set, self.started.append)
            context.run(printed.set, self.printed)
        return context

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """For work that must stay in the running context."""
        before, traffic, token = _current.get(), current_traffic.get(), self._enter()
        self.traffic.recorded = traffic.recorded if traffic else None
        try:
            yield
        finally:
            otel_context.detach(token)
            _current.set(before)
            current_traffic.set(traffic)

    def _enter(self) -> Token[otel_context.Context]:
        _current.set(self)
        current_traffic.set(self.traffic)
        return otel_context.attach(otel_context.Context({_SPAN_KEY: self._otel_root}))

    def begin_turn(self, message: Any) -> Span:
        name, now = f"turn {len(self.turns) + 1}", time.time_ns()
        self.turns.append(Span(new_span_id(), self.root.id, name, "turn", now, input=message))
        return self.turns[-1]

    def add_span(self, span: "sdk.ReadableSpan") -> None:
        if id(span) not in self._otel_spans:
            self._otel_spans[id(span)] = span, self._around()

    def _note_parent(self, exchange: Exchange) -> None:
        if thread := own_thread.get():
            self.working_threads.add(thread)
        self._parents[exchange] = current_span_id(), self._around()

    def miss(self, why: str) -> None:
        """Some of the task's work cannot be in its trace."""
        self._missed = self._missed or why

    def _around(self) -> Span | None:
        return self.current_langchain_span() if self.current_langchain_span else None

    def finish(self, error: str | None = None) -> Trace:
        if self.strays or self.working_threads:
            self._look_for_strays()
        del _by_trace_id[self._trace_id]
        self.traffic.end(_ignore if error else report_stray_request)
        root, self.is_finished = self.root, True
        root.end, root.error = root.end or time.time_ns(), error
        if self._otel_root.attributes:
            from_otel(root, observed(self._otel_root.attributes))
        if said := self.printed.finish():
            root.attributes[PRINTED] = encodable(said)
        has_traced_tools = self.is_task and known_tools.exist()
        has_spans = self.langchain_spans or self._otel_spans or self.remote_spans
        if has_spans or self._parents or self.has_dropped_spans:
            trace = self._assembled(has_traced_tools)
        else:
            trace = Trace(self.trace_id, [root, *map(copy, self.turns)])
            if has_traced_tools:
                root.attributes[TRACES_TOOLS] = True
        if self.traffic.others or len(self.traffic.exchanges) > len(self.model_calls):
            from samecase.tracing.other_requests import add_other_requests

            add_other_requests(trace, self.traffic, (call.exchange for call in self.model_calls))
        if self._missed:
            trace.unseen |= dict.fromkeys(("model_calls", "tools", "route"), self._missed)
        return trace

    def _look_for_strays(self) -> None:
        if any(map(waits_for_work, self.working_threads)) and len(running_tasks()) > 1:
            report_stray("work")
        for stray, earlier in list(self.strays):
            # What has ended was that trial's own work. What goes on may be serving this one.
            is_a_leftover = earlier and not earlier._has_running_work()
            if not is_a_leftover and (what := _call_in(stray)):
                self.miss(f"{what} ran outside every trial, as on a thread that serves them all")

    def _has_running_work(self) -> bool:
        return any(
            work.is_alive() if isinstance(work, threading.Thread) else not work.done()
            for work, _ in list(self.started)
        )

    def _assembled(self, has_traced_tools: bool) -> Trace:
        # A task that makes no spans never loads these.
        from samecase.tracing.assembly import assemble
        from samecase.traffic.capture import KnownMessages, model_call

        tree = Tree(self.root, list(map(copy, self.turns)))
        # Copies: a task that overran may still be adding to them.
        tree.add_local(list(self.langchain_spans.values()), list(self._otel_spans.values()))
        tree.add_remote(self.remote_spans)
        messages = KnownMessages()
        for exchange, (parent, around) in list(self._parents.items()):
            if call := model_call(exchange, new_span_id(), parent, messages):
                tree.add(call.span, around=around)
                self.model_calls.append(call)
        trace = assemble(
            self.trace_id,
            tree,
            self.model_calls,
            dict(self.langchain_tool_uses),
            has_traced_tools=has_traced_tools,
            has_dropped_spans=self.has_dropped_spans,
        )
        trace.share_messages()
        return trace

    @property
    def was_limited(self) -> bool:
        return any(isinstance(call.outage, RateLimited) for call in self.model_calls)

    @property
    def outage(self) -> Unavailable | None:
        """A provider's failure that no retry and no other model made up for."""
        for at, call in reversed(list(enumerate(self.model_calls))):
            later = (other for other in self.model_calls[at + 1 :] if not other.outage)
            if call.outage and not any(other.question == call.question for other in later):
                return call.outage
        return None
