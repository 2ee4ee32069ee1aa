"""The two kinds of evaluator: those that answer at once, and those that must be called."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from samecase.content import digest
from samecase.evaluators.parts import Part
from samecase.model import Case, Metric, Score, Table, Trace

PASS = Score(1.0)
NOT_APPLICABLE = Score.not_applicable("the case has no expectation for it")
NO_STATE = Score.error("this trial was stored without a final state. Run it again")


def fail(reason: str) -> Score:
    return Score(0.0, reason)


class Called(Protocol):
    """An evaluator that may be slow, cost money or fail."""

    metric: Metric
    is_async: bool
    reads_only_trace: bool
    reads_tools: bool
    source: object
    """Evaluators with the same source share one call, and each reads its own score from it."""

    def applies_to(self, case: Case) -> bool: ...

    def applies_to_turn(self, turn: Case) -> bool: ...

    def bind(self, part: Part) -> Callable[[], Any]: ...

    def read(self, result: Any) -> Score: ...


class BuiltIn(Table):
    """A built-in evaluator is its own table: its fields are its settings."""

    reads_trace: ClassVar[bool] = False
    use: str

    @property
    def reads_state(self) -> bool:
        return False

    def applies_to(self, case: Case) -> bool:
        return True

    def applies_to_turn(self, turn: Case) -> bool:
        return False

    @property
    def needs(self) -> str:
        """What a case must have for this to apply."""
        return "an expectation"

    def score(self, case: Case, output: Any, trace: Trace) -> Score:
        raise NotImplementedError

    def single_scorer(self) -> Callable[[Part], Score]:
        """For cases of one turn, whether this applies to them or not."""
        return lambda part: self.score_part(part) if self.applies_to(part.case) else NOT_APPLICABLE

    def score_part(self, part: Part) -> Score:
        if self.reads_state:
            is_known = part.state is not UNSET
            return self.score(part.case, part.state, part.trace) if is_known else NO_STATE
        score = self.score(part.case, part.output, part.trace)
        if part.conversation and not part.turn and score.value != 1:
            return replace(score, turn=self._turn_at_fault(part, len(part.conversation.turns)))
        return score

    def _turn_at_fault(self, whole: Part, last: int) -> int | UnsetType:
        return last

    def score_so_far(self, case: Case, trace: Trace) -> Score | None:
        """For a trial that broke off: a failure that nothing later could have made up for."""
        return None

    def evaluator(self, name: str) -> "Instant":
        metric = Metric(
            name,
            version=digest(
                self.model_dump(mode="json", exclude_defaults=True, exclude=self.unversioned)
            ),
            use=self.use,
            field=getattr(self, "field", None),
            reads_trace=self.reads_trace,
            reads_state=self.reads_state,
        )
        return Instant(metric, self)


class Instant(NamedTuple):
    """An evaluator that is ours and quick, and so needs no thread, timeout or retry."""

    metric: Metric
    table: BuiltIn

    @property
    def reads_only_trace(self) -> bool:
        return self.metric.reads_trace

    def applies_to(self, case: Case) -> bool:
        return self.table.applies_to(case)

    def applies_to_turn(self, turn: Case) -> bool:
        return self.table.applies_to_turn(turn)


Evaluator = Instant | Called
