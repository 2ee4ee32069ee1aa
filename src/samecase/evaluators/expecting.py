"""Where a built-in finds what it expects, and the part of the output that it looks at."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal

from msgspec import UNSET
from pydantic import Field

from samecase.content import pick
from samecase.evaluators.base import BuiltIn, fail
from samecase.evaluators.parts import Part
from samecase.model import Case, Score, Trace

_PARTS = ("input", "context", "metadata", "expected_output")


def in_case(case: Case, path: str | None) -> Any:
    """A path is inside `expected_output`, unless it starts with another part of the case."""
    if (found := pick(case.expected_output, path)) is not UNSET:
        return found
    part, _, rest = (path or "").partition(".")
    return pick(getattr(case, part), rest or None) if part in _PARTS else UNSET


class Unusable(ValueError):
    """The expectation is not of a kind that the evaluator can work with.

    It is a `ValueError` so that pydantic reports one in the suite file as that key's mistake.
    """


class Unseen(Exception):
    """The trace does not show what the evaluator needs. That is never a pass."""


class Expecting(BuiltIn):
    usual_place: ClassVar[str | None] = None
    expected: str | None = Field(None, description="The path of the expectation in the case.")
    value: Any = Field(
        None, description="One expectation for all cases, instead of each one's own."
    )

    @cached_property
    def place(self) -> str | None:
        return self.expected or self.usual_place or getattr(self, "field", None)

    @property
    def needs(self) -> str:
        if self.place and self.place.partition(".")[0] in _PARTS:
            return self.place
        return "expected_output" + (f".{self.place}" if self.place else "")

    def expectation(self, case: Case) -> Any:
        return in_case(case, self.place) if self.value is None else self.value

    def applies_to(self, case: Case) -> bool:
        return self.expectation(case) is not UNSET

    def applies_to_turn(self, turn: Case) -> bool:
        if self.reads_state or self.value is not None:
            return self.reads_every_reply and not self.reads_state
        own = Case(turn.id, UNSET, UNSET, turn.expected_output)
        return self.place != "metadata" and self.applies_to(own)

    @property
    def reads_every_reply(self) -> bool:
        """Whether its `value` holds for every reply of a conversation, and not only the last."""
        return False

    def score(self, case: Case, output: Any, trace: Trace) -> Score:
        try:
            return self.compare(self.expectation(case), output, trace)
        except Unusable as error:
            return Score.error(f"{'value' if self.value is not None else self.needs}: {error}")

    def compare(self, expected: Any, output: Any, trace: Trace) -> Score:
        raise NotImplementedError


class OnOutput(Expecting):
    field: str | None = Field(
        None, description="A path in the output and the expected output. Left out: the whole value."
    )
    on: Literal["output", "state"] = Field("output", description="state is the final state.")

    @property
    def reads_state(self) -> bool:
        return self.on == "state"

    def single_scorer(self) -> Callable[[Part], Score]:
        """Large runs spend much time here, so the usual case takes a short way."""
        in_general, place, compare = super().single_scorer(), self.place, self.compare

        def score(part: Part) -> Score:
            if (expected := pick(part.case.expected_output, place)) is UNSET:
                return in_general(part)
            try:
                return compare(expected, part.output, part.trace)
            except Unusable:
                return in_general(part)

        return in_general if self.reads_state or self.value is not None else score

    def compare(self, expected: Any, output: Any, trace: Trace) -> Score:
        if (actual := pick(output, self.field)) is UNSET:
            return fail(f"the {self.on} has no {self.field}")
        return self.check(expected, actual)

    def check(self, expected: Any, actual: Any) -> Score:
        raise NotImplementedError
