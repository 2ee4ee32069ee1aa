"""One metric's trials as the sequential test reads them: so many pairs of a case, as a loss."""

import math
import operator
from collections.abc import Iterable, Sequence

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, SideIndex
from samecase.gate.evidence import Evidence, Settings, Want
from samecase.model.scores import PAIRWISE
from samecase.stats.losses import Loss, between, chance_to_differ, within_pairs

_GROWTH = 1.5

Shortfalls = tuple[float, ...]


def more(pairs: int, growth: float = _GROWTH) -> int:
    """How many pairs the next look reads."""
    return math.ceil(pairs * growth)


class Trials:
    """A case's first pass always counts, also where that has more trials than are asked for."""

    def __init__(self, evidence: Evidence, settings: Settings) -> None:
        self.evidence, self._settings = evidence, settings
        self._metric = evidence.metric
        self._ends = self._metric.best, self._metric.worst
        self._first: dict[tuple[SideIndex, str], Shortfalls] = {}
        self._reruns: dict[tuple[SideIndex, str], Shortfalls] = {}

    def repeats(self, id: str) -> int:
        return min(self.evidence.repeats(side, id) for side in SIDES)

    def absent(self, ids: Iterable[str], pairs: int) -> frozenset[Want]:
        evidence = self.evidence
        lacking = ((side, id) for id in ids for side in SIDES if self._had(side, id) < pairs)
        return frozenset(
            want
            for side, id in lacking
            for want in evidence.absent(side, id, range(evidence.repeats(side, id), pairs))
        )

    def shortfalls(self, side: SideIndex, id: str, trials: int) -> Shortfalls:
        evidence = self.evidence
        repeats = evidence.repeats(side, id)
        if (side, id) not in self._first:
            self._first[side, id] = self._scaled(evidence.first_pass(side, id))
        first, reruns = self._first[side, id], self._reruns.get((side, id), ())
        if numbers := range(repeats + len(reruns), trials):
            reruns = self._reruns[side, id] = reruns + self._scaled(
                evidence.read(side, id, numbers)
            )
        return first + reruns[: max(0, trials - repeats)]

    def differ(self, id: str, pairs: int) -> bool:
        before, after = self.evidence.pairs.first_pass[id]
        is_plain = before == after and len(before) == 1 and None not in before
        if is_plain and pairs <= 1:  # Most cases of a large suite.
            return False
        old, new = self._sides(id, pairs)
        return len({*old, *new}) > 1

    def loss(self, id: str, pairs: int) -> Loss:
        if self._metric.use == PAIRWISE:
            return within_pairs(self._sides(id, pairs)[CANDIDATE])
        before, after = self.shortfalls(BASELINE, id, pairs), self.shortfalls(CANDIDATE, id, pairs)
        apart = between(before, after)
        if not self._is_paired(id, before, after):
            return apart
        paired = within_pairs(self._sides(id, pairs)[CANDIDATE])
        return min(apart, paired, key=lambda loss: loss.variance)

    def loss_of_a_flip(self, id: str, pairs: int, *, picked_by: int) -> Loss:
        """Only cases whose first `picked_by` pairs differ get more.

        Dividing by the chance of that lets the case stand also for those like it that happened to
        agree. So the sum over such cases is an unbiased estimate for all.
        """
        loss = self.loss(id, pairs)
        if pairs == picked_by:
            return loss
        old, new = self._sides(id, picked_by)
        chance = chance_to_differ(*self._sides(id, pairs), (len(old), len(new)))
        return Loss(loss.size / chance, loss.variance / chance**2)

    def _had(self, side: SideIndex, id: str) -> int:
        """So many trials are known to be there."""
        return self.evidence.repeats(side, id) + len(self._reruns.get((side, id), ()))

    def _scaled(self, values: Iterable[float]) -> Shortfalls:
        best, worst = self._ends
        return tuple((value - best) / (worst - best) for value in values)

    def _sides(self, id: str, pairs: int) -> tuple[Shortfalls, Shortfalls]:
        """Where the trials come in pairs, only the gap within each pair counts."""
        after = self.shortfalls(CANDIDATE, id, pairs)
        if self._metric.use == PAIRWISE:  # The baseline's score only mirrors the candidate's.
            return (0.0,) * len(after), tuple(2 * shortfall - 1 for shortfall in after)
        before = self.shortfalls(BASELINE, id, pairs)
        if self._is_paired(id, before, after):
            return (0.0,) * len(after), tuple(map(operator.sub, after, before))
        return before, after

    def _is_paired(self, id: str, before: Sequence[float], after: Sequence[float]) -> bool:
        """Whether the two trials of one number get at least one model reply in common."""
        if not self._settings.is_paired or len(before) != len(after):
            return False
        old, new = (run.trial(id, 0) for run in self.evidence.pairs.runs)
        return bool(old and new and old.requests.origins.keys() & new.requests.origins.keys())
