"""The user's own evaluators, of a trial or of a whole run, those written for Langfuse included."""

import inspect
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any, Literal

from msgspec import UNSET
from pydantic import Field, field_validator

from samecase.content import clone, digest, encodable
from samecase.evaluators.base import NO_STATE
from samecase.evaluators.parts import Part
from samecase.functions import Function, Item
from samecase.model import Case, Metric, Run, Score, Table, Trial
from samecase.model.attachments import given
from samecase.model.scores import fitted

_ARGUMENTS = ("input", "context", "output", "expected_output", "metadata")
_OF_THE_WHOLE = {"conversation", "state"}
_BASELINE = "baseline_output"
_RESULTS = {"output", _BASELINE, *_OF_THE_WHOLE}


class Custom(Table):
    """A function of yours."""

    use: str = Field(pattern=":", description="module:function")
    range: list[float] = Field([0.0, 1.0], min_length=2, max_length=2, description="[low, high]")
    better: Literal["higher", "lower"] = "higher"

    @field_validator("range")
    @classmethod
    def _ascends(cls, range: list[float]) -> list[float]:
        if range[0] >= range[1]:
            raise ValueError('write [low, high]. If less is better, add better = "lower"')
        return range


class FunctionEvaluator:
    def __init__(
        self, name: str, table: Custom, call: Callable[..., Any], files: Mapping[str, str]
    ) -> None:
        """`files` are the hashes of the modules that the function imports."""
        self._function = Function(
            call, table.use, _ARGUMENTS, on_request=["trace"], later=[*_OF_THE_WHOLE, _BASELINE]
        )
        self.is_async = self._function.is_async
        wants = self._function.wants_in(conversation=True)
        self.reads_only_trace = "trace" in wants and _RESULTS.isdisjoint(wants)
        self.reads_tools = "trace" in wants and _mentions_tools(call)
        self._checks_turns = "expected_output" in wants and _OF_THE_WHOLE.isdisjoint(wants)
        self.source: object = table.use
        self.metric = Metric(
            name,
            version=digest([table.model_dump(exclude_defaults=True), files]),
            range=(table.range[0], table.range[1]),
            better=table.better,
            use=table.use,
            reads_trace="trace" in wants,
            reads_state="state" in self._function.wants,
            compares=_BASELINE in self._function.wants,
        )

    def applies_to(self, case: Case) -> bool:
        """Where only turns have expectations, a function of one has nothing to say on the whole."""
        return case.has_expectation or not (self._checks_turns and case.expectations)

    def applies_to_turn(self, turn: Case) -> bool:
        return self._checks_turns and turn.has_expectation

    def bind(self, part: Part) -> Callable[[], Any]:
        case, wants = part.case, self._function.wants_in(conversation=bool(part.conversation))
        if self.metric.reads_state and part.state is UNSET:
            return lambda: NO_STATE
        values = {
            "input": case.input,
            "context": case.context,
            "expected_output": case.expected_output if case.has_expectation else None,
            "metadata": case.metadata,
            "conversation": part.messages if "conversation" in wants else None,
        }
        results = {"output": part.output, "trace": part.trace}
        results["state"] = None if part.state is UNSET else part.state
        if part.baseline:
            results[_BASELINE] = part.baseline.output
        arguments = {
            name: given(values[name], part.files) if name in values else clone(results[name])
            for name in wants
            if name != _BASELINE or part.baseline
        }
        return partial(self._function.call, **arguments)

    def read(self, result: Any) -> Score:
        return read_score(result, self.metric.name, self.metric)


def _mentions_tools(function: Callable[..., Any]) -> bool:
    try:
        source = inspect.getsource(inspect.getmodule(function) or function)
    except (OSError, TypeError):
        return False
    return "tool_calls" in source or "tool_requests" in source


def read_score(result: Any, name: str, metric: Metric | None) -> Score:
    """A function's result as a score. What makes no sense is an error, never a low score."""
    if isinstance(result, list | tuple):
        names = [_attribute(item, "name") for item in result]
        if names.count(name) == 1:
            result = result[names.index(name)]
        elif len(result) == 1 and names[0]:
            result = result[0]
        else:
            found = ", ".join(map(str, filter(None, names))) or "nothing that has a name"
            return Score.error(f"it returned a list of {found}. Name its table after one of them")
    reason = encodable(str(_attribute(result, "reason", "comment") or ""))
    if isinstance(result, Score) and result.status != "scored":
        return Score(None, reason, result.status)
    verdict = _plain_number(_attribute(result, "pass", "pass_", "passed", "success"))
    value = _plain_number(_attribute(result, "value", "score"))
    if value is None and isinstance(verdict, bool):
        best, worst = (metric.best, metric.worst) if metric else (1.0, 0.0)
        return Score(best if verdict else worst, reason)
    score = _as_score(_plain_number(result) if value is None else value, reason, metric)
    if verdict is False and metric and score.value == metric.best:
        return Score.error(f"it returned a failure with the best score, {value}. Return only one")
    return score


def _as_score(value: Any, reason: str, metric: Metric | None) -> Score:
    if isinstance(value, bool):
        return Score((metric.range if metric else (0.0, 1.0))[value], reason)
    if not isinstance(value, Real) or not math.isfinite(value):
        shown = "nothing" if value is None else encodable(repr(value)[:200])
        return Score.error(f"it returned {shown} instead of a bool, a number or a Score")
    if not metric:
        return Score(float(value), reason)
    if (fit := fitted(float(value), metric.range)) is None:
        low, high = metric.range
        return Score.error(f"it returned {value}, outside its range, {low:g} to {high:g}")
    return Score(fit, reason)


def _plain_number(value: Any) -> Any:
    """numpy's bool is no bool."""
    return value.item() if getattr(value, "shape", None) == () else value


def _attribute(result: Any, *names: str) -> Any:
    found = (result.get(n) if isinstance(result, dict) else getattr(result, n, None) for n in names)
    return next((value for value in found if value is not None), None)


class RunEvaluatorTable(Table):
    """A function of `trials` and `cases`, or of Langfuse's `item_results`."""

    use: str = Field(pattern=":", description="module:function")


class RunEvaluator:
    def __init__(self, name: str, table: RunEvaluatorTable, call: Callable[..., Any]) -> None:
        self.name = name
        self._function = Function(call, table.use, ["item_results"], on_request=["trials", "cases"])
        self.is_async = self._function.is_async

    def bind(self, run: Run) -> Callable[[], Any]:
        trials, cases = list(run.first_pass_trials()), run.dataset.cases
        values: dict[str, Callable[[], Any]] = {
            "trials": lambda: deepcopy(trials),
            "cases": lambda: deepcopy(cases),
            "item_results": lambda: [_item_result(cases[t.case_id], t) for t in trials],
        }
        return partial(self._function.call, **{n: values[n]() for n in self._function.wants})

    def read(self, result: Any) -> Score:
        return read_score(result, self.name, None)


def _item_result(case: Case, trial: Trial) -> Item:
    """Unlike in Langfuse's runner, a crashed case is there too, with its worst scores."""
    expected = case.expected_output if case.has_expectation else None
    fields = {"input": case.input, "expected_output": expected, "metadata": case.metadata}
    return Item(
        item=Item(id=case.id, **clone(fields)),
        output=clone(trial.output),
        evaluations=[
            Item(name=name, value=score.value, comment=score.reason, metadata=None)
            for name, score in trial.scores.items()
            if score.value is not None
        ],
    )
