"""One case's trials, and what they say about it."""

from collections.abc import Sequence
from typing import NamedTuple

from samecase.compare.readings import SIDES, SideIndex, tally
from samecase.gate.evidence import Label
from samecase.gate.flips import direction_of, has_flipped
from samecase.model import Metric
from samecase.stats.flips import Discord, Effect, Tally, effect, paired_effect

Values = Sequence[Sequence[float]]
"""Of the baseline's trials, and of the candidate's."""


class Scale(NamedTuple):
    metric: Metric
    is_paired: bool


class CaseTrials:
    """A case: the trials that may pick it as flipped, and the fresh ones since."""

    def __init__(self, id: str, opening: Values, fresh_from: Sequence[int], scale: Scale) -> None:
        self.id, self.fresh_from, self._scale = id, fresh_from, scale
        self.opening = opening
        self.fresh: Values = [[], []]
        self.label: Label = "unconfirmed"

    def tallies(self, values: Values) -> tuple[Tally, Tally]:
        return tally(values[0], self._scale.metric), tally(values[1], self._scale.metric)

    @property
    def has_flipped(self) -> bool:
        if self._scale.is_paired:
            return list(self.opening[0]) != list(self.opening[1])
        return has_flipped(*self.tallies(self.opening))

    @property
    def direction(self) -> int:
        return direction_of(*self.tallies(self.opening))

    @property
    def values(self) -> Values:
        return [[*self.opening[side], *self.fresh[side]] for side in SIDES]

    @property
    def effect(self) -> Effect:
        before, after = self.values
        drawn = len(self.opening[0]), len(self.opening[1])
        if not self._scale.is_paired:
            return effect(*self.tallies([before, after]), drawn)
        harms = [self._scale.metric.harm(new - old) for old, new in zip(before, after, strict=True)]
        worse, better = sum(harm > 0 for harm in harms), sum(harm < 0 for harm in harms)
        return paired_effect(Discord(worse, better, len(harms)), drawn[0])

    def numbers(self, side: SideIndex, fresh: int) -> range:
        return range(self.fresh_from[side], self.fresh_from[side] + fresh)
