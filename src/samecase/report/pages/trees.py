"""Traces side by side as rows with timing bars, aligned step by step."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from samecase.compare.behaviour import steady_traces, variation_of
from samecase.compare.departure import aligned, parting_spans, step_differs
from samecase.compare.details import CaseDetail, TrialDetail
from samecase.model import Span, Trace, Turn
from samecase.report.pages.marks import messages_in

T = TypeVar("T")
_MOST_ROWS, _FEW_ROWS = 500, 4
_DECIDING = ("node", "edge", "model", "tool", "retrieval")


class Branch(NamedTuple):
    span: Span
    compared: Span
    """The same, without what varies by itself."""
    depth: int
    left: float
    width: float
    repeated: frozenset[int]
    """The places of the messages that an earlier model call of the trace had too."""


Branches = list[Branch | None]
"""One for each trace. A trace that lacks this step has `None`."""


class Row(NamedTuple):
    branches: Branches
    differs: bool
    is_parting: bool
    """Whether this is the difference that explains the others."""

    def twin(self, at: int) -> Span | None:
        """The span to mark the differences from: the first trace's, and for that one the last."""
        other = self.branches[0 if at else -1] if self.branches[1:] else None
        return other.span if other else None


class Steps(NamedTuple):
    rows: list[Row]
    hidden: int

    @property
    def stretches(self) -> list[tuple[bool, list[Row]]]:
        """Each with whether it is folded: a longer run of equal steps, where some steps differ."""
        runs = [(differs, list(own)) for differs, own in groupby(self.rows, lambda r: r.differs)]
        return [
            (not differs and len(own) > _FEW_ROWS and bool(runs[1:]), own) for differs, own in runs
        ]


def steady(sides: Sequence[tuple[CaseDetail, TrialDetail]]) -> list[Trace | None]:
    """The traces of the shown trials, with a mark for what varied in the first side's controls."""
    traces = [shown.traces[-1] if shown.traces else None for _, shown in sides]
    baseline, shown = sides[0]
    if len(traces) != 2 or not (traces[0] and traces[1]):
        return traces
    variation = variation_of(each.trial for each in baseline.trials)
    return [*steady_traces(shown.trial, (traces[0], traces[1]), variation)]


def steps(traces: Sequence[Trace | None], compared: Sequence[Trace | None]) -> Steps:
    """On one time scale. Of very long traces, only the differences are kept beyond the start."""
    known = [trace for trace in traces if trace]
    partings = {id(span) for span in _parting(list(filter(None, compared)))}
    longest = max((_end(trace) - trace.spans[0].start for trace in known), default=0) or 1
    merged: list[Branches] = []
    for at, (trace, marked) in enumerate(zip(traces, compared, strict=True)):
        column = list(_branches(trace, marked, longest)) if trace and marked else []
        merged = list(_merged(merged, at, column))
    rows = []
    for branches in merged:
        own = [branch for branch, trace in zip(branches, traces, strict=True) if trace]
        is_parting = any(id(branch.compared) in partings for branch in own if branch)
        rows.append(Row(branches, is_parting or _differ(own), is_parting))
    kept = [row for at, row in enumerate(rows) if at < _MOST_ROWS or row.is_parting]
    kept += [row for row in rows[_MOST_ROWS:] if row.differs and not row.is_parting][:_MOST_ROWS]
    order = {id(row): at for at, row in enumerate(rows)}
    return Steps(sorted(kept, key=lambda row: order[id(row)]), len(rows) - len(kept))


def _parting(traces: Sequence[Trace]) -> list[Span]:
    """Between the first trace and the last one that differs from it."""
    for other in reversed(traces[1:]):
        if spans := [span for span in parting_spans(traces[0], other) if span]:
            return spans
    return []


def _end(trace: Trace) -> int:
    return max(span.end or span.start for span in trace.spans)


def _branches(trace: Trace, compared: Trace, longest: int) -> Iterator[Branch]:
    began, ended = trace.spans[0].start, _end(trace)
    sent: set[int] = set()
    for (depth, span), (_, marked) in zip(trace.walk(), compared.walk(), strict=True):
        start, length = max(span.start - began, 0), (span.end or ended) - span.start
        left, width = (round(100 * each / longest, 2) for each in (start, length))
        messages = (
            list(map(id, span.input)) if span.kind == "model" and messages_in(span.input) else []
        )
        repeated = frozenset(at for at, message in enumerate(messages) if message in sent)
        sent.update(messages)
        yield Branch(span, marked, min(depth, 12), left, width, repeated)


def _merged(rows: list[Branches], columns: int, new: list[Branch]) -> Iterator[Branches]:
    """The rows with one more column."""
    known = [next(filter(None, row)).compared for row in rows]
    for row, branch in aligned(known, [each.compared for each in new]):
        yield [
            *([None] * columns if row is None else rows[row]),
            None if branch is None else new[branch],
        ]


def _differ(branches: Branches) -> bool:
    spans = [branch.compared for branch in branches if branch]
    if len(spans) < len(branches) or len({span.kind for span in spans}) > 1:
        return any(span.kind in _DECIDING for span in spans)
    return any(step_differs(spans[0], span) for span in spans[1:])


class Exchange(NamedTuple):
    """One turn of each conversation. One that was over by then has `None`."""

    number: int
    turns: list[Turn | None]
    steps: Steps
    traces: list[Trace | None]
    is_at_fault: bool


def exchanges(
    trials: Sequence[TrialDetail], compared: Sequence[Trace | None], metric: str | None
) -> list[Exchange]:
    said = [one.trial.conversation.turns if one.trial.conversation else [] for one in trials]
    parts = [one.traces[-1].turns if one.traces else [] for one in trials]
    marked = [trace.turns if trace else [] for trace in compared]
    rows = []
    for at in range(max(map(len, said))):
        traces = [_at(own, at) for own in parts]
        drawn = steps(traces, [_at(own, at) for own in marked])
        rows.append(Exchange(at + 1, [_at(own, at) for own in said], drawn, traces, False))
    fault = _turn_at_fault(trials[-1], metric) or next(
        (row.number for row in rows if any(step.is_parting for step in row.steps.rows)), None
    )
    return [row._replace(is_at_fault=row.number == fault) for row in rows]


def _at(items: Sequence[T], at: int) -> T | None:
    return items[at] if at < len(items) else None


def _turn_at_fault(shown: TrialDetail, metric: str | None) -> int | None:
    trial = shown.trial
    if trial.status != "ok":
        return trial.turns
    turns = {name: score.turn for name, score in trial.scores.items() if score.turn}
    return turns.get(metric or "") or min(turns.values(), default=None)
