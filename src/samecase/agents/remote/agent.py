"""One attempt at a case by an agent outside this process."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from time import monotonic, time_ns
from typing import Any

import msgspec

from samecase.agents.base import Attempt
from samecase.agents.remote import template
from samecase.agents.remote.exchange import AgentError, Question, Transport
from samecase.agents.remote.table import TaskTable, case_values
from samecase.content import excerpt, pick
from samecase.errors import Unavailable, UsageError, describe, suggest
from samecase.model import Case, Span
from samecase.model.replies import Stock
from samecase.scheduler import Call, Steps
from samecase.tracing import Recorder

_LOOK_EVERY = 0.02


class RemoteAgent:
    def __init__(
        self,
        table: TaskTable,
        params: Mapping[str, Any],
        folder: Path,
        place: str,
        environment: Mapping[str, str] | None,
    ) -> None:
        self._table = table
        self._settings = {"params": dict(params), "env": variables(table)}
        for path in table.paths:
            source, _, name = path.partition(".")
            if source in self._settings and pick(self._settings, path) is msgspec.UNSET:
                problem = f"there is no {path}. {suggest(name, params)}"
                if source == "env":
                    problem = f"the environment variable {name} is not set. Set it."
                raise UsageError(f"{place}: {problem}")
        # These are slow to import, and most suites need none of them.
        self._transport: Transport
        if table.url:
            from samecase.agents.remote.endpoint import Endpoint

            self._transport = Endpoint(table, self._settings, place)
        else:
            from samecase.agents.remote.command import Command

            self._transport = Command(
                table, self._settings, folder, place, environment or os.environ
            )
        self._receiver = None
        if table.command or table.otlp_port:
            from samecase.agents.remote.receiver import receiver_on

            self._receiver = receiver_on(table.otlp_port or 0)

    def attempt(self, case: Case, timeout: float, stock: Stock | None) -> Steps[Attempt]:
        recorder, receiver = Recorder(self._table.name), self._receiver
        trace_id = recorder.trace_id
        with ExitStack() as cleanup:
            spans = cleanup.enter_context(receiver.expecting(trace_id)) if receiver else {}
            question = Question(
                values=self._settings | case_values(case) | {"trace_id": trace_id},
                traceparent=f"00-{trace_id}-{recorder.root.id}-01",
                timeout=timeout,
                otlp_endpoint=f"{receiver.url}/{trace_id}" if receiver else None,
                cleanup=cleanup,
            )

            try:
                wait_for_reply = self._transport(question)
            except (OSError, ValueError) as error:
                unstarted = Unavailable(f"it could not be started: {describe(error)}")
                return Attempt.failed(unstarted, recorder, None)

            def answer() -> tuple[Any, float]:
                began, chunks = time_ns(), wait_for_reply()
                if self._table.reply not in ("events", "lines"):
                    return self._output(b"".join(c for _, c in chunks)), call.clock.elapsed
                from samecase.agents.remote.streams import joined_text

                text, first = joined_text(chunks, self._table.reply, self._table.output)
                recorder.root.first_token = (first - began) / 1e9
                return text, (chunks[-1][0] - began) / 1e9

            call = Call(answer, is_async=False, timeout=timeout)
            yield call
            output, latency = call.value or (None, call.clock.elapsed)
            recorder.root.end, note = time_ns(), None
            was_answered = call.error is None or isinstance(call.error, AgentError)
            if self._table.otlp_port and was_answered:
                note = yield from self._await_spans(spans, recorder.root)
        # A part of a trace would pass for an agent that did less.
        recorder.remote_spans = [] if note and not call.error else list(spans.values())
        if call.error:
            return Attempt.failed(call.error, recorder, latency)
        trace = recorder.finish()
        return Attempt(
            output=output, latency=latency, trace=trace, lost_spans=bool(note), note=note
        )

    def _output(self, reply: bytes) -> Any:
        try:
            text = reply.decode("utf-8-sig")
            if self._table.reply == "text":
                return text.removesuffix("\n").removesuffix("\r")
            document = msgspec.json.decode(text)
        except UnicodeDecodeError:
            raise AgentError("its reply is not UTF-8") from None
        except (msgspec.DecodeError, RecursionError):
            hint = 'If it is meant as text, set reply = "text"'
            raise AgentError(f"its reply is not JSON: {excerpt(text)}. {hint}") from None
        if (output := pick(document, self._table.output)) is msgspec.UNSET:
            raise AgentError(f"its reply has no {self._table.output}: {excerpt(document)}")
        return output

    def _await_spans(self, spans: dict[str, Span], root: Span) -> Steps[str | None]:
        """Servers export in batches, after they answer. Their outermost span ends last."""
        deadline = monotonic() + self._table.otlp_wait
        while not any(span.parent == root.id for span in list(spans.values())):
            if monotonic() > deadline:
                return (
                    f"the server's spans did not reach port {self._table.otlp_port} within "
                    f"{self._table.otlp_wait:g} s, so the trace is empty. It must continue the "
                    "request's traceparent, and export by OTLP over HTTP"
                )
            yield _LOOK_EVERY
        return None


def variables(table: TaskTable) -> dict[str, str]:
    """Those that the table names and that are set. CI gives a missing secret as empty."""
    names = (path.removeprefix("env.") for path in table.paths if template.source_of(path) == "env")
    return {name: value for name in names if (value := os.environ.get(name, "").strip())}
