"""Built-ins on the trace: the way that the agent took, and how a conversation ended."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Literal, Self

from msgspec import UNSET, UnsetType
from msgspec.structs import replace
from pydantic import Field, model_validator

from samecase.content import digest, each, excerpt
from samecase.errors import count, some
from samecase.evaluators.arguments import Matcher
from samecase.evaluators.base import PASS, BuiltIn, fail
from samecase.evaluators.calls import Expected, expected_groups, most_in_order, pairing
from samecase.evaluators.expecting import Expecting, Unseen, Unusable
from samecase.evaluators.parts import Part
from samecase.model import Case, Score, Span, Trace
from samecase.model.traces import ASKED_WITH, EMBEDDING, MAY_HAVE_FAILED, ROLE, Aspect

_UNTRACED = Score.error(
    "nothing in the task was traced, so its way is unknown. Put @samecase.tool on its tools, or "
    "use OpenTelemetry"
)


class OnTrace(BuiltIn):
    reads_trace: ClassVar[bool] = True

    @property
    def aspects(self) -> list[Aspect]:
        """What must be complete for a pass."""
        return ["tools"]

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterable[str]:
        """Unless the trace `is_whole`, only those that nothing later could make up for."""
        raise NotImplementedError

    def score(self, case: Case, output: Any, trace: Trace) -> Score:
        if gaps := [trace.unseen[aspect] for aspect in self.aspects if aspect in trace.unseen]:
            return self.score_so_far(case, trace) or Score.error(gaps[0])
        if trace.is_blind:
            return _UNTRACED
        try:
            faults, unseen = self._found(case, trace, is_whole=True)
        except Unusable as error:
            return Score.error(f"{self.needs}: {error}")
        if faults:
            return Score(self.partial_credit(case, trace), "; ".join(faults[:5]))
        return Score.error(unseen) if unseen else PASS

    def partial_credit(self, case: Case, trace: Trace) -> float:
        return 0.0

    def score_so_far(self, case: Case, trace: Trace) -> Score | None:
        with suppress(Unusable):
            if faults := self._found(case, trace, is_whole=False)[0]:
                return fail("; ".join(faults[:5]))
        return None

    def _turn_at_fault(self, whole: Part, last: int) -> int | UnsetType:
        """The first turn after which the conversation could no longer pass."""
        spans = whole.trace.spans[:1]
        for number, turn in enumerate(whole.trace.turns, 1):
            spans = spans + turn.spans[1:]
            if self.score_so_far(whole.case, replace(whole.trace, spans=spans)):
                return number
        return UNSET

    def _found(self, case: Case, trace: Trace, *, is_whole: bool) -> tuple[list[str], str | None]:
        """The faults that were seen, and what could not be seen."""
        faults: dict[str, None] = {}
        try:
            for fault in self.faults(case, trace, is_whole=is_whole):
                faults[fault] = None
        except Unseen as unseen:
            return list(faults), str(unseen)
        return list(faults), None


def _require_clear_results(calls: Iterable[Span]) -> None:
    for call in calls:
        if MAY_HAVE_FAILED in call.attributes:
            raise Unseen(
                f"the trace does not show whether {call.name} failed: it gave "
                f"{excerpt(call.output, 80)}. Put @samecase.tool on it"
            )


def _shown(call: Span) -> str:
    return f"{call.name}({excerpt(call.input, 100) if call.input else ''})"


class Tools(OnTrace, Expecting):
    """The agent makes the expected tool calls, each as often as it is listed."""

    use: Literal["tools"]
    usual_place: ClassVar[str] = "tools"
    ordered: bool = False
    succeed: bool = Field(False, description="A call that ended in an error does not count.")
    extra: Literal["refuse", "allow"] = Field("refuse", description="Calls that are not expected.")
    ignore: list[str] = Field([], description="Tools that may be called freely.")
    harmless: dict[str, Any] = Field({}, description="Further arguments that a call may have.")
    subset: bool = Field(False, description="A call may have more arguments, at any depth.")
    ignore_case: bool = Field(False, description="In the values of arguments.")
    numbers_as_text: bool = Field(False, description='"900" counts as 900.')
    graded: bool = Field(False, description="The score is the share of expected calls.")

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.subset, self.ignore_case, self.numbers_as_text)

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterator[str]:
        groups, calls = self._compared(case, trace)
        expected = [one for group in groups for one in group]
        paired = pairing(self._fits(expected, calls, is_whole))
        spare = [call for at, call in enumerate(calls) if at not in paired]
        unmet = [one for at, one in enumerate(expected) if at not in paired.values()]
        for one in unmet if is_whole or self.extra == "refuse" else ():
            if call := next((call for call in spare if call.name == one.name), None):
                spare.remove(call)
                faults = list(one.faults(call, self._matcher, self.harmless))
                yield from faults or [f"{one.name} failed: {call.error}"]
            elif is_whole:
                made, due = (sum(c.name == one.name for c in cs) for cs in (calls, expected))
                yield f"{one.name} was called {count(made, 'time')}, not {due}" + _hint(one, trace)
        if self.extra == "refuse":
            yield from (f"{_shown(call)} was not expected" for call in spare)
        if self.ordered and is_whole and not unmet and self._met(groups, calls) < len(expected):
            wanted = [" and ".join(one.name for one in group) for group in groups if group]
            yield f"the order was {some([call.name for call in calls], 12)}, not {some(wanted, 12)}"
        _require_clear_results(calls[at] for at in paired if self.succeed and is_whole)

    def partial_credit(self, case: Case, trace: Trace) -> float:
        """Each call that is refused counts like one more that is missing."""
        if not self.graded:
            return 0.0
        groups, calls = self._compared(case, trace)
        due = Counter(one.name for group in groups for one in group)
        refused = Counter(call.name for call in calls if self.extra == "refuse") - due
        return self._met(groups, calls) / (due.total() + refused.total())

    def score_so_far(self, case: Case, trace: Trace) -> Score | None:
        return None if self.graded else super().score_so_far(case, trace)

    def _compared(self, case: Case, trace: Trace) -> tuple[list[list[Expected]], list[Span]]:
        groups = expected_groups(self.expectation(case))
        named = {one.name for group in groups for one in group}
        # A handoff or a final answer is a call only for a case that expects it as one.
        calls = [
            call
            for call in trace.tool_requests
            if call.kind == "tool" or (call.name in named and call.attributes[ROLE] != "not run")
        ]
        return (
            [[one for one in group if one.name not in self.ignore] for group in groups],
            [call for call in calls if call.name not in self.ignore],
        )

    def _met(self, groups: list[list[Expected]], calls: list[Span]) -> int:
        if not self.ordered:
            groups = [[one for group in groups for one in group]]
        return most_in_order([self._fits(group, calls, is_whole=True) for group in groups])

    def _fits(self, expected: list[Expected], calls: list[Span], is_whole: bool) -> list[list[int]]:
        """For each expectation, the places of the calls that would meet it."""

        def fits(one: Expected, call: Span) -> bool:
            if call.name != one.name or (self.succeed and is_whole and call.error):
                return False
            return not any(one.faults(call, self._matcher, self.harmless))

        return [[at for at, call in enumerate(calls) if fits(one, call)] for one in expected]


def _hint(expected: Expected, trace: Trace) -> str:
    unrun = (call for call in trace.tool_requests if call.attributes.get(ROLE) == "not run")
    if any(call.name == expected.name for call in unrun):
        return ". The model asked for it, but no span or result shows that it ran"
    return ""


def _as_asked_and_as_run(trace: Trace) -> Iterator[Span]:
    for call in trace.tool_requests:
        yield call
        if ASKED_WITH in call.attributes:
            yield replace(call, input=call.attributes[ASKED_WITH])


def _ascend(choices: Iterable[Iterable[int]]) -> bool:
    """Whether one of each can be chosen so that they rise."""
    last: int | None = -1
    for among in choices:
        last = next((at for at in among if last is not None and at > last), None)
    return last is not None


class ForbiddenTools(OnTrace, Expecting):
    """The agent does not even try these tools, or these tools with these arguments."""

    use: Literal["forbidden_tools"]
    usual_place: ClassVar[str] = "forbidden_tools"
    ignore_case: bool = Field(False, description="In the values of arguments.")

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterator[str]:
        matcher = Matcher(True, self.ignore_case, numbers_as_text=True, is_wary=True)
        unseen = None
        for forbidden in chain.from_iterable(expected_groups(self.expectation(case))):
            for call in _as_asked_and_as_run(trace):
                try:
                    if forbidden.forbids(call, matcher):
                        did = "called" if call.kind == "tool" else "asked for"
                        yield f"it {did} {_shown(call)}"
                except Unseen as error:
                    unseen = error
        if unseen:
            raise unseen


class ToolsSucceed(OnTrace):
    """No tool call ends in an error."""

    use: Literal["tools_succeed"]

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterator[str]:
        # In a trial that broke off, the error may be the environment's.
        for call in trace.tool_requests if is_whole else ():
            if call.error and call.attributes.get(ROLE) != "final answer":
                yield f"{_shown(call)} failed: {call.error[:200]}"
        _require_clear_results(trace.tool_calls if is_whole else ())


class Route(OnTrace, Expecting):
    """The graph's nodes run in the expected order."""

    use: Literal["route"]
    usual_place: ClassVar[str] = "route"
    extra: Literal["refuse", "allow"] = Field("refuse", description="Other nodes in between.")

    @property
    def aspects(self) -> list[Aspect]:
        return ["route"]

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterator[str]:
        expected = [str(node) for node in each(self.expectation(case)) if node != "__start__"]
        taken = [node for node in trace.route if node != "__start__"]
        if self.extra == "allow":
            places = ([at for at, node in enumerate(taken) if node == due] for due in expected)
            is_right = not is_whole or _ascend(places)
        else:
            is_right = taken == (expected if is_whole else expected[: len(taken)])
        if not is_right:
            yield f"it went {' → '.join(taken) or 'through no node'}, not {' → '.join(expected)}"


class Steps(OnTrace):
    """The agent stays within limits."""

    use: Literal["steps"]
    max_model_calls: int | None = Field(None, ge=0)
    max_tool_calls: int | None = Field(None, ge=0)
    max_visits: int | None = Field(None, ge=1, description="To any one node of the graph.")
    max_repeats: int | None = Field(None, ge=1, description="Of one tool call with one input.")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.model_fields_set == {"use"}:
            raise ValueError("add max_model_calls, max_tool_calls, max_visits or max_repeats")
        return self

    @property
    def aspects(self) -> list[Aspect]:
        limits: list[tuple[Aspect, int | None]] = [
            ("model_calls", self.max_model_calls),
            ("tools", self.max_tool_calls),
            ("tools", self.max_repeats),
            ("route", self.max_visits),
        ]
        return [aspect for aspect, limit in limits if limit is not None]

    def faults(self, case: Case, trace: Trace, *, is_whole: bool) -> Iterator[str]:
        model_calls = [call for call in trace.billed_calls if EMBEDDING not in call.attributes]
        repeats = Counter((_shown(call), digest(call.input)) for call in trace.tool_calls)
        counted = [
            ("model calls", len(model_calls), self.max_model_calls),
            ("tool calls", len(trace.tool_calls), self.max_tool_calls),
            *(
                (f"visits to {node}", n, self.max_visits)
                for node, n in Counter(trace.route).items()
            ),
            *((f"calls of {call}", n, self.max_repeats) for (call, _), n in repeats.items()),
        ]
        for what, number, limit in counted:
            if limit is not None and number > limit:
                yield f"{number} {what}, and the limit is {limit}"


class UserStops(BuiltIn):
    """The simulated user ends the conversation before it reaches max_turns."""

    use: Literal["user_stops"]

    def applies_to(self, case: Case) -> bool:
        return case.user is not None

    @property
    def needs(self) -> str:
        return "a simulated user"

    def score_part(self, part: Part) -> Score:
        if part.conversation and part.conversation.reached_max_turns:
            return fail(f"the user still had more to say at max_turns = {part.case.most_turns}")
        return PASS
