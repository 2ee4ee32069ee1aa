"""The two kinds of evaluator: those that answer at once, and those that must be called."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

from samecase.content import digest
from samecase.model import Case, Metric, Score, Table, Trace

PASS = Score(1.0)


def fail(reason: str) -> Score:
    return Score(0.0, reason)


class Instant(NamedTuple):
    """An evaluator that is ours and quick, and so needs no thread, timeout or retry."""

    metric: Metric
    applies_to: Callable[[Case], bool]
    score: Callable[[Case, Any, Trace], Score]
    score_so_far: Callable[[Case, Trace], Score | None]

    @property
    def reads_only_trace(self) -> bool:
        return self.metric.reads_trace


class Called(Protocol):
    """An evaluator that may be slow, cost money or fail."""

    metric: Metric
    is_async: bool
    reads_only_trace: bool
    reads_tools: bool
    source: object
    """Evaluators with the same source share one call, and each reads its own score from it."""

    def applies_to(self, case: Case) -> bool: ...

    def bind(self, case: Case, output: Any, trace: Trace) -> Callable[[], Any]: ...

    def read(self, result: Any) -> Score: ...


Evaluator = Instant | Called


class BuiltIn(Table):
    """A built-in evaluator is its own table: its fields are its settings."""

    reads_trace: ClassVar[bool] = False
    use: str

    def applies_to(self, case: Case) -> bool:
        return True

    @property
    def needs(self) -> str:
        """What a case must have for this to apply."""
        return "an expectation"

    def score(self, case: Case, output: Any, trace: Trace) -> Score:
        raise NotImplementedError

    def score_so_far(self, case: Case, trace: Trace) -> Score | None:
        """For a trial that broke off: a failure that nothing later could have made up for."""
        return None

    def evaluator(self, name: str) -> Instant:
        version = digest(self.model_dump(mode="json", exclude_defaults=True))
        field = getattr(self, "field", None)
        metric = Metric(name, version, use=self.use, field=field, reads_trace=self.reads_trace)
        return Instant(metric, self.applies_to, self.score, self.score_so_far)
