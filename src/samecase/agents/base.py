"""What every kind of agent does, and what it gives back."""

from typing import Any, Protocol

from msgspec import UNSET, Struct, UnsetType

from samecase.content import decoded, digest
from samecase.model import (
    Case,
    Conversation,
    Hashes,
    Manifest,
    Reads,
    Score,
    Status,
    ToolCall,
    Trace,
    Trial,
)
from samecase.model.replies import TrialReplies
from samecase.model.traces import NO_SIGN_OF_TOOLS, ROLE
from samecase.outages import RateLimited
from samecase.scheduler import Displaced, Overran, Steps, failures
from samecase.tracing import Recorder
from samecase.traffic.reuse import Reuse, ReuseResult

_LONGEST_TEXT, _KEPT_TEXT = 1000, 200


class LoadedCode(Struct, omit_defaults=True):
    """What only the task's process can tell. `Manifest` describes each field."""

    state_readers: Hashes = {}
    unfit_evaluators: dict[str, str] = {}
    replayed_code: Hashes = {}
    shared_code: Hashes = {}

    def add_to(self, run: Manifest) -> None:
        if self.state_readers:
            run.state_readers = (run.state_readers or {}) | self.state_readers
        run.unfit_evaluators = self.unfit_evaluators | run.unfit_evaluators
        run.replayed_code, run.shared_code = self.replayed_code, self.shared_code


class Attempt(Struct, kw_only=True):
    status: Status = "ok"
    output: Any = None
    error: str | None = None
    timed_out_after: float | UnsetType = UNSET
    latency: float | None = None
    trace: Trace
    conversation: Conversation | None = None
    user_trace: Trace | None = None
    state: Any = UNSET
    retry_after: float | None = None
    was_displaced: bool = False
    """It was lost through no fault of the agent or its environment, and so uses up no retry."""
    replayed: float | None = None
    left_the_recording: bool = False
    """It asked for what was never recorded. A retry would hide what the agent did."""
    was_limited: bool = False
    """A provider asked it to slow down, even if it then succeeded."""
    was_refused: bool = False
    """A server found fault with its request, as with an unknown model."""
    outages: int = 0
    """See `Trial.outages`. The runner counts them."""
    lost_spans: bool = False
    """Its cost is then unknown, and not nothing."""
    note: str | None = None
    """What the user should know about it, beside its outcome."""
    left_work: bool = False
    secrets: dict[str, str] = {}
    """From another process: the names of those in it, for the store to take them out."""
    crash: str | None = None
    """How the agent's process ended, if by the agent's own doing."""
    scores: dict[str, Score] = {}
    """Of the evaluators that ran in the agent's process."""
    code: LoadedCode | None = None
    """From another process, if it has anything new to say."""
    evaluation_traces: list[Trace] = []
    reuse_results: list[ReuseResult] = []
    """What the task, and those evaluators, did with the stored replies."""
    reads: Reads | None = None
    """From another process: the files that it has read, if there are new ones."""

    @classmethod
    def failed(
        cls,
        error: BaseException,
        recorder: Recorder,
        latency: float | None,
        *,
        outside: str | None = None,
    ) -> "Attempt":
        """`outside` names what failed if that is not the task, such as its setup."""
        text = str(error) if isinstance(error, Overran) else failures.message(error)
        if outside:
            text = f"{outside} failed: {text}"
        elif recorder.turns:
            text = f"{text} (in turn {len(recorder.turns)})"
        unavailable = failures.as_unavailable(error)
        return cls(
            status="environment_error" if unavailable or outside else "task_error",
            error=text,
            timed_out_after=error.seconds if isinstance(error, Overran) and not outside else UNSET,
            latency=latency,
            trace=recorder.finish(text),
            retry_after=unavailable.retry_after if unavailable else None,
            was_displaced=isinstance(error, Displaced),
            was_refused=failures.is_refusal(error),
            was_limited=isinstance(unavailable, RateLimited),
        )

    def add_model_calls(self, recorder: Recorder, reuse: Reuse | None) -> None:
        self.was_limited |= recorder.was_limited
        if reuse:
            self.reuse_results = [reuse.finish(recorder.model_calls)]
        if outage := recorder.outage:
            # Also if the agent caught the error: what it then said shows nothing about it.
            self.error = self.error or f"a model call failed: {outage}"
            self.status, self.output = "environment_error", None
            self.retry_after = outage.retry_after

    def as_trial(self, case_id: str, number: int) -> Trial:
        trial = Trial(
            case_id,
            number,
            self.status,
            self.output,
            self.error,
            latency=self.latency,
            cost=0.0,
            tokens=0,
            first_token=self.trace.spans[0].first_token,
            scores=self.scores,
            replayed=self.replayed,
            crash=self.crash,
            turns=len(self.conversation.turns) if self.conversation else 1,
            conversation=self.conversation,
            state=self.state,
            outages=self.outages or UNSET,
            timed_out_after=self.timed_out_after,
            tools=(),
            bad_endings=(),
            left_work=self.left_work or UNSET,
            writes=(self.trace.requests and self.trace.writes) or UNSET,
            sent_numbers=self.trace.sent_numbers or UNSET,
        )
        if not (trace := self.trace).is_empty:
            trial.cost, trial.tokens, trial.first_token = (
                trace.cost,
                trace.tokens,
                trace.first_token,
            )
            trial.models = tuple(sorted({call.model or call.name for call in trace.model_calls}))
            trial.tools, trial.bad_endings = _tool_calls(trace), trace.bad_endings
            trial.uncounted = trace.uncounted or UNSET
        if self.lost_spans:
            trial.cost = trial.tokens = None
            trial.tools = UNSET
        return trial


def _tool_calls(trace: Trace) -> list[ToolCall] | UnsetType:
    if trace.unseen.get("tools", NO_SIGN_OF_TOOLS) != NO_SIGN_OF_TOOLS:
        return UNSET
    return [
        ToolCall(call.name, _shortened(call.input), _shortened(call.output), _shortened(call.error))
        for call in trace.tool_requests
        if call.attributes.get(ROLE) != "final answer"
    ]


def _shortened(value: Any) -> Any:
    if type(value) is dict:
        return {key: _shortened(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_shortened, value))
    if type(value) is str and len(value) > _LONGEST_TEXT:
        if type(read := decoded(value)) in (dict, list):  # One id in it must not hide the rest.
            return _shortened(read)
        # It ends at a space, so that no secret is cut in two and then missed by the mask.
        return f"{value[:_KEPT_TEXT].rpartition(' ')[0]} … {digest(value)[:12]}"
    return value


class Agent(Protocol):
    """A variant that can be run, here or elsewhere."""

    def attempt(
        self, case: Case, timeout: float, replies: TrialReplies | None
    ) -> Steps[Attempt]: ...
