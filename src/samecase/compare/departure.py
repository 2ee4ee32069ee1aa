"""Why a case regressed: the first step at which the candidate leaves the baseline's path."""

from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from typing import Any, Literal, NamedTuple

from samecase.content import as_json, same
from samecase.model import Metric, Result, Span, Trace, Trial

Kind = Literal[
    "route", "tool", "argument", "tool result", "retrieved data", "model reply", "crash", "output",
    "score", "final state",
]  # fmt: skip
_NO_DECISION = ("task", "turn", "step")
_SHARED_LETTERS = 40
_MOST_TO_MATCH = 2000
_Key = Callable[[Span], object]
Cause = Literal["product", "evaluator", "environment"]


class Departure(Result):
    case: str
    metric: str
    kind: Kind
    step: str
    """The name of the span at which the two part; empty if their traces agree."""
    baseline: Any
    candidate: Any
    points_at: Cause
    reason: str
    """The reason of the candidate's score."""
    trials: tuple[int, int]
    """The numbers of the baseline's and the candidate's trial."""
    other_reasons: dict[str, str] = {}
    """Of the further metrics on which the candidate's trial is worse."""
    turn: int | None = None
    """In a conversation: the turn that broke, or else the one in which the two part."""
    input: str = ""
    """The start of the case's input."""


class _Fork(NamedTuple):
    kind: Kind
    step: str
    baseline: Any
    candidate: Any
    points_at: Cause = "product"


def departure(metric: Metric, good: tuple[Trial, Trace], bad: tuple[Trial, Trace]) -> Departure:
    """Explains a bad trial of the candidate by a good trial of the baseline."""
    (before, old_trace), (after, new_trace) = good, bad
    turn = after.scores[metric.name].turn or None
    if turn and turn <= min(len(old_trace.turn_spans), len(new_trace.turn_spans)):
        old_trace, new_trace = old_trace.turns[turn - 1], new_trace.turns[turn - 1]
    old, new = parting_spans(old_trace, new_trace)
    fork = _fork(old, new) if old or new else None
    outputs = _judged(before, metric, turn), _judged(after, metric, turn)
    if after.status == "task_error":
        # Steps that never ran because of the crash are not its cause.
        if fork is None or fork.candidate is None:
            fork = _Fork("crash", "", before.output, after.error)
    elif not same(*outputs):
        fork = fork or _Fork("final state" if metric.reads_state else "output", "", *outputs)
    elif fork is None or not metric.reads_trace:
        values = (trial.scores[metric.name].value for trial in (before, after))
        fork = _Fork("score", "", next(values), next(values), "evaluator")
    return Departure(
        case=after.case_id,
        metric=metric.name,
        reason=after.scores[metric.name].reason,
        trials=(before.number, after.number),
        turn=turn or _turn_of(new, new_trace) or _turn_of(old, old_trace),
        **fork._asdict(),
    )


def _judged(trial: Trial, metric: Metric, turn: int | None) -> Any:
    turns = trial.conversation.turns if trial.conversation else []
    if turn and turns:
        return turns[min(turn, len(turns)) - 1].output
    return trial.judged_by(metric)


def _turn_of(span: Span | None, trace: Trace) -> int | None:
    numbered = enumerate(trace.turns, 1) if span else ()
    return next((number for number, turn in numbered if span in turn.spans), None)


def _steps(trace: Trace) -> list[Span]:
    """The spans that decide something, with the parallel nodes of a graph step in name order."""
    spans = [span for _, span in trace.walk()]
    order: dict[str | None, tuple[Any, ...]] = {None: ()}
    for position, span in enumerate(spans):
        step = span.attributes.get("graph.step")
        place = (0, step, span.name, position) if step is not None else (1, position)
        order[span.id] = (*order[span.parent], place)
    spans.sort(key=lambda span: order[span.id])
    billed = trace.billed_calls
    # A provider's refusal that was retried is no decision of the agent's.
    retried = [call for call in trace.model_calls[:-1] if call not in billed]
    return [span for span in spans if span.kind not in _NO_DECISION and span not in retried]


def aligned(old: Sequence[Span], new: Sequence[Span]) -> Iterator[tuple[int | None, int | None]]:
    """The places of the steps that belong side by side.

    Equal steps come first, so that one other call in a loop of the same tools moves no later one.
    The steps between them go by their names, and what is then left goes by its order.
    """

    def match(
        ours: range, theirs: range, keys: list[_Key]
    ) -> Iterator[tuple[int | None, int | None]]:
        if not (keys and ours and theirs):
            yield from zip_longest(ours, theirs)
            return
        one, other = [keys[0](old[at]) for at in ours], [keys[0](new[at]) for at in theirs]
        matcher = SequenceMatcher(None, one, other, autojunk=len(other) > _MOST_TO_MATCH)
        for kind, start, end, other_start, other_end in matcher.get_opcodes():
            finer = [] if kind == "equal" else keys[1:]
            yield from match(ours[start:end], theirs[other_start:other_end], finer)

    return match(range(len(old)), range(len(new)), [_content, _name])


def _name(span: Span) -> tuple[str, str]:
    """A model's name is often what the change is about."""
    return span.kind, "" if span.kind in ("model", "task") else span.name


def _content(span: Span) -> object:
    said = {"tool": span.input, "retrieval": span.input, "model": _decision(span.output)}
    return *_name(span), as_json(said.get(span.kind))


def parting_spans(before: Trace, after: Trace) -> tuple[Span | None, Span | None]:
    """The steps at which two traces part. One that has ended by then has none.

    Models reword their replies all the time, so wording counts only if nothing else differs.
    """
    reworded = decided = None
    ours, theirs = _steps(before), _steps(after)
    for at, other in aligned(ours, theirs):
        old, new = None if at is None else ours[at], None if other is None else theirs[other]
        if not (fork := _fork(old, new)):
            continue
        if not (old and new) and any(span and span.kind == "model" for span in (old, new)):
            decided = decided or (old, new)  # The tool that it asks for says more.
            continue
        if fork.kind != "model reply":
            # A structured reply explains the route better than the route does.
            return decided if decided and fork.kind == "route" else (old, new)
        reworded = reworded or (old, new)
        if not same(_decision(fork.baseline), _decision(fork.candidate)):
            decided = decided or (old, new)
    return decided or reworded or (None, None)


def _decision(reply: Any) -> Any:
    return reply.get("tool_calls") if isinstance(reply, dict) else None


def _fork(old: Span | None, new: Span | None) -> _Fork | None:
    # A model's name and prompt are what the change set out to alter; its reply is the effect.
    if not old or not new or old.kind != new.kind or (old.name != new.name and old.kind != "model"):
        spans = [span for span in (new, old) if span]
        kind: Kind = "tool" if any(span.kind == "tool" for span in spans) else "route"
        return _Fork(kind, spans[0].name, old.name if old else None, new.name if new else None)
    if old.kind in ("tool", "retrieval") and not same(old.input, new.input):
        return _Fork("argument", new.name, old.input, new.input)
    before, after = old.error or old.output, new.error or new.output
    if old.kind == "node" or same(before, after):
        return None
    match old.kind:
        case "tool":
            return _Fork("tool result", new.name, before, after, "environment")
        case "retrieval":
            return _Fork("retrieved data", new.name, before, after, "environment")
        case "edge":
            return _Fork("route", new.name, before, after)
    return _Fork("model reply", new.name, before, after)


def differing_parts(before: Any, after: Any) -> tuple[Any, Any]:
    """Two values without what they share, to be shown side by side."""
    if type(before) is list and type(after) is list and len(before) == len(after) == 1:
        return differing_parts(before[0], after[0])
    if type(before) is str and type(after) is str:
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
        start = len(list(shared)) - _SHARED_LETTERS
        return (
            (f"…{before[start:]}", f"…{after[start:]}")
            if start > _SHARED_LETTERS
            else (before, after)
        )
    if not (type(before) is dict and type(after) is dict):
        return before, after
    keys = [key for key in before | after if not same(before.get(key, ...), after.get(key, ...))]
    if len(keys) == 1 and _is_long(before.get(keys[0])) and keys[0] in after:
        return differing_parts(before[keys[0]], after[keys[0]])
    old, new = ({key: side[key] for key in keys if key in side} for side in (before, after))
    return old, new


def _is_long(value: Any) -> bool:
    return type(value) in (dict, list) or (type(value) is str and len(value) > _SHARED_LETTERS)


def step_differs(old: Span, new: Span) -> bool:
    """Of two spans at the same place in their traces."""
    return old.kind not in _NO_DECISION and _fork(old, new) is not None
