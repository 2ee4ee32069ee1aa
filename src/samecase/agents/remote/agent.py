"""One attempt at a case by an agent outside this process."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, time_ns
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from samecase import template
from samecase.agents.base import Attempt
from samecase.agents.conversation import Dialogue, Harness
from samecase.agents.remote.exchange import AgentError, Launch, Question, Transport
from samecase.agents.remote.service import Service
from samecase.agents.remote.table import TaskTable
from samecase.content import excerpt, pick, plain
from samecase.errors import Unavailable, UsageError, describe, suggest
from samecase.model import Case, File, Span
from samecase.model.attachments import given, with_files
from samecase.model.replies import TrialReplies
from samecase.scheduler import Call, Displaced, Overran, Steps
from samecase.scheduler.scheduler import resolved
from samecase.tracing import Recorder
from samecase.traffic.reuse import TASK, Reuse

_LOOK_EVERY = 0.02
_TO_SEE_AN_END = 1
_STRAYS = (
    "the server made a model call that belongs to no trial, as after its reply. It was sent on, "
    "but it is in no trace"
)


@dataclass
class _Progress:
    """Of one attempt."""

    case: Case
    dialogue: Dialogue
    recorder: Recorder
    timeout: float
    spans: dict[str, Span] = field(default_factory=dict)
    latency: float = 0.0
    ended: int | None = None
    final_state: Any = UNSET
    error: BaseException | None = None
    outside: str | None = None
    """What raised the error, if not the agent."""
    note: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """For the placeholders `port` and `reply`, once they are known."""
    variables: Mapping[str, str] = field(default_factory=dict)
    crash: str | None = None

    def call(self, name: str, function: Callable[[], Any]) -> Steps[Any]:
        """A part of the harness. It gives `UNSET` if that fails."""
        yield (call := Call(function, is_async=False, timeout=self.timeout))
        if call.error:
            self.error, self.outside = call.error, name
        return UNSET if call.error else call.value


class RemoteAgent:
    def __init__(
        self,
        table: TaskTable,
        params: Mapping[str, Any],
        launch: Launch,
        place: str,
        harness: Harness,
    ) -> None:
        self._table, self._harness, self._gateway = table, harness, launch.gateway
        self._settings = {"params": dict(params), "env": variables(table)}
        for path in table.paths:
            source, _, name = path.partition(".")
            if source in self._settings and pick(self._settings, path) is UNSET:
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

            self._transport = Command(table, self._settings, launch, place)
        self._service = Service(table, self._settings, launch, place) if table.start else None
        self._receiver = None
        if table.command or table.otlp_port:
            from samecase.agents.remote.receiver import receiver_on

            self._receiver = receiver_on(table.otlp_port or 0)

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Steps[Attempt]:
        recorder, receiver = Recorder(self._table.name), self._receiver
        dialogue = Dialogue(case, self._harness.user, recorder, replies)
        progress = _Progress(case, dialogue, recorder, timeout)
        reuse = None
        if replies and self._gateway:
            # The agent connects to the gateway in any case, which is all that a probe would show.
            reuse = recorder.traffic.reuse = Reuse(replace(replies, probes=False), TASK)
        with ExitStack() as cleanup:
            if receiver:
                progress.spans = cleanup.enter_context(receiver.expecting(recorder.trace_id))
            if self._gateway and self._table.command:
                from samecase.traffic.gateway import gateway

                route = gateway().route(self._gateway, lambda _: recorder.traffic)
                progress.variables = cleanup.enter_context(route)
            if self._service:
                yield from self._converse_with(self._service, progress)
            else:
                yield from self._converse(progress)
        recorder.root.end = progress.ended
        # A part of a trace would pass for an agent that did less.
        is_partial = progress.note and not progress.error
        recorder.remote_spans = [] if is_partial else list(progress.spans.values())
        if progress.error:
            attempt = Attempt.failed(
                progress.error, recorder, progress.latency or None, outside=progress.outside
            )
        else:
            attempt = Attempt(
                output=dialogue.turns[-1].output,
                latency=progress.latency,
                trace=recorder.finish(),
                state=progress.final_state,
                lost_spans=bool(progress.note),
                note=progress.note,
            )
        attempt.crash = progress.crash
        if recorder.model_calls:
            attempt.add_model_calls(recorder, reuse)
        dialogue.complete(attempt)
        return attempt

    def _converse_with(self, service: Service, progress: _Progress) -> Steps[None]:
        recorder = progress.recorder
        server = yield from service.take(recorder.traffic)
        recorder.root.start, progress.values["port"] = time_ns(), server.port
        was_alone = server.users == 1
        yield from self._converse(progress)
        if progress.error and not progress.outside:
            has_answered = isinstance(progress.error, AgentError | Overran)
            patience = 0 if has_answered else _TO_SEE_AN_END
            yield (call := Call(partial(server.how_it_ended, patience), is_async=False, timeout=60))
            if call.value:
                progress.crash = f"its server {call.value}{server.last_words}"
                is_the_cause = was_alone and server.users == 1
                progress.error = (AgentError if is_the_cause else Displaced)(progress.crash)
                service.isolate_trials()
            elif isinstance(progress.error, Overran) and self._gateway:
                server.retire()  # It may go on with this trial while it has the next.
        yield from service.give_back(server, recorder.traffic)
        if service.has_strays:
            recorder.miss(_STRAYS)

    def _converse(self, progress: _Progress) -> Steps[None]:
        dialogue = progress.dialogue
        while not progress.error:
            if dialogue.is_users_move:
                message = yield from progress.call("the simulated user", dialogue.next_message)
            else:
                message = dialogue.next_message()
            if message is UNSET:
                break
            with ExitStack() as cleanup:
                yield from self._turn(message, progress, cleanup)
        if (read := self._harness.final_state) and not progress.error:
            case = progress.case
            values = {"input": case.opening, "context": case.context, "session": dialogue.session}
            values = given(values | self._settings, self._harness.files_of(case))
            call = partial(read.call, **{name: values[name] for name in read.wants})
            progress.final_state = yield from progress.call(
                "final_state", lambda: plain(resolved(call()))
            )

    def _turn(self, message: Any, progress: _Progress, cleanup: ExitStack) -> Steps[None]:
        case, dialogue, recorder = progress.case, progress.dialogue, progress.recorder
        values = {"input": message, "context": case.context, "history": dialogue.history}
        values = with_files(values, self._harness.files_of(case), File.data_url)
        dialogue.begin_turn(message)
        trace_id, parent = recorder.trace_id, (recorder.turns or [recorder.root])[-1]
        ids = {"trace_id": trace_id, "session": dialogue.session}
        if lacking := self._lacking_in(progress.values):
            progress.error = AgentError(f"its reply before this turn has no {lacking}")
            return
        question = Question(
            values=self._settings | values | progress.values | ids,
            body=self._table.body_for(case),
            traceparent=f"00-{trace_id}-{parent.id}-01",
            timeout=progress.timeout,
            otlp_endpoint=f"{self._receiver.url}/{trace_id}" if self._receiver else None,
            cleanup=cleanup,
            printed=recorder.printed,
            variables=progress.variables,
        )
        try:
            wait_for_reply = self._transport(question)
        except (OSError, ValueError, LookupError) as error:
            progress.error = Unavailable(f"it could not be started: {describe(error)}")
            return

        def answer() -> tuple[Any, float]:
            began, chunks = time_ns(), wait_for_reply()
            if self._table.reply not in ("events", "lines"):
                output, progress.values["reply"] = self._read(b"".join(c for _, c in chunks))
                return output, call.clock.elapsed
            from samecase.agents.remote.streams import joined_text

            table = self._table
            text, first, progress.values["reply"] = joined_text(chunks, table.reply, table.output)
            parent.first_token = (first - began) / 1e9
            return text, (chunks[-1][0] - began) / 1e9

        call = Call(answer, is_async=False, timeout=progress.timeout)
        yield call
        output, latency = call.value or (None, call.clock.elapsed)
        progress.latency += latency
        progress.error, progress.ended = call.error, time_ns()
        if not call.error:
            dialogue.end_turn(output, latency)
        was_answered = call.error is None or isinstance(call.error, AgentError)
        if self._table.otlp_port and was_answered and not progress.note:
            progress.note = yield from self._await_spans(progress.spans, parent)

    def _lacking_in(self, values: Mapping[str, Any]) -> str | None:
        paths = self._table.paths if "reply" in values else ()
        wanted = (path for path in paths if template.source_of(path) == "reply")
        return next((p.partition(".")[2] for p in wanted if pick(values, p) is UNSET), None)

    def _read(self, reply: bytes) -> tuple[Any, Any]:
        """The output, and the whole reply."""
        try:
            text = reply.decode("utf-8-sig")
            if self._table.reply == "text":
                text = text.removesuffix("\n").removesuffix("\r")
                return text, text
            document = msgspec.json.decode(text)
        except UnicodeDecodeError:
            raise AgentError("its reply is not UTF-8") from None
        except (msgspec.DecodeError, RecursionError):
            hint = 'If it is meant as text, set reply = "text"'
            raise AgentError(f"its reply is not JSON: {excerpt(text)}. {hint}") from None
        if (output := pick(document, self._table.output)) is UNSET:
            raise AgentError(f"its reply has no {self._table.output}: {excerpt(document)}")
        return output, document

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
