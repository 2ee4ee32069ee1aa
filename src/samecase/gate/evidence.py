"""What the procedures read, and what they return."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, NamedTuple

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, Pairs, SideIndex
from samecase.model import Metric, Rule, Slice
from samecase.stats.intervals import Stat

Requirement = Literal["always", "no_regression", "limit", "tolerance"]
Label = Literal["regressed", "fixed", "flaky", "unconfirmed", "drifted"]


class Want(NamedTuple):
    side: SideIndex
    case_id: str
    number: int


@dataclass(frozen=True, eq=False)
class Clause:
    """One requirement of one rule on one slice."""

    name: str
    rule: Rule
    requirement: Requirement
    slice: Slice
    cases: Sequence[str]
    guard: str | None = None

    @property
    def is_against_baseline(self) -> bool:
        return self.requirement in ("no_regression", "tolerance")

    def stat(self, metric: Metric) -> Stat:
        """`p95` reads the bad end, which for most scores is the low one."""
        return "p5" if self.rule.stat == "p95" and metric.better == "higher" else self.rule.stat

    def figure(self, metric: Metric) -> str:
        if self.stat(metric) == "p5":
            return f"the {metric.name} that 95% of the cases reach"
        return f"the {self.rule.stat} of {metric.name}"


class Extent(NamedTuple):
    """How bad a figure over many cases is, and how far noise may move it between two checks."""

    severity: float = 0.0
    noise: float = 0.0


class Settings(NamedTuple):
    deterministic: bool
    rerun: bool
    """Whether wanted trials are to come, or were meant to."""
    clauses: int
    is_quick: bool = False
    """See `Check.is_quick`."""
    is_paired: bool = False
    """Whether trials of the same number share the replies to the same requests."""
    has_stored_baseline: bool = False
    repeats_replies: bool = False
    """Whether a case that is not reached is rerun on the replies of its first pass."""
    asks_otherwise: Callable[[str], bool] = lambda case_id: False
    """Whether a case's traces show that the sides steadily send the model other requests."""


@dataclass
class Evidence:
    """One metric's values, with each missing one filled in for or against the candidate.

    Latency, cost and tokens have no bounds to fill with, so a missing one reads as NaN.
    """

    pairs: Pairs
    filling: Literal["worst", "best"]
    filled: set[str] = field(default_factory=set)
    """The cases for which a missing value was read."""
    labels: dict[str, Label] = field(default_factory=dict)
    """What the procedures concluded about single cases."""

    def __post_init__(self) -> None:
        metric = self.metric = self.pairs.metric
        if metric.is_measure:
            self._fill = {BASELINE: math.nan, CANDIDATE: math.nan}
        elif self.filling == "worst":
            self._fill = {BASELINE: metric.best, CANDIDATE: metric.worst}
        else:
            self._fill = {BASELINE: metric.worst, CANDIDATE: metric.best}

    def repeats(self, side: SideIndex, case_id: str) -> int:
        return self.pairs.runs[side].repeats(case_id)

    def first_pass(self, side: SideIndex, case_id: str) -> list[float]:
        return self._filled(side, case_id, self.pairs.first_pass[case_id][side])

    def stored(self, side: SideIndex, case_id: str) -> list[float]:
        """The first pass and every rerun."""
        trials = self.pairs.runs[side].trials.get(case_id, {})
        reruns = [number for number in trials if number >= self.repeats(side, case_id)]
        return self.first_pass(side, case_id) + self.read(side, case_id, reruns)

    def absent(self, side: SideIndex, case_id: str, numbers: Iterable[int]) -> frozenset[Want]:
        trials = self.pairs.runs[side].trials.get(case_id, {})
        return frozenset(Want(side, case_id, number) for number in numbers if number not in trials)

    def read(self, side: SideIndex, case_id: str, numbers: Iterable[int]) -> list[float]:
        """The values of trials that `absent` has shown to exist."""
        trials = self.pairs.runs[side].trials
        values = [self.pairs.value(side, trials[case_id][number]) for number in numbers]
        return self._filled(side, case_id, values)

    def counts(self, case_id: str) -> str:
        """The passes among the scored trials."""
        before, after = (self.pairs.tally(side, case_id) for side in (BASELINE, CANDIDATE))
        return f"passed {before} trials before, {after} now"

    def means(self, case_id: str) -> str:
        """The means of all trials."""
        before, after = (self.metric.format(fmean(self.stored(s, case_id))) for s in SIDES)
        return f"mean {before} before, {after} now"

    def _filled(self, side: SideIndex, case_id: str, values: Sequence[float | None]) -> list[float]:
        if None in values:
            self.filled.add(case_id)
        return [self._fill[side] if value is None else value for value in values]
