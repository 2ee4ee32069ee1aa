"""Finds the fewest parts that must be taken back to fix the cases that got worse.

It searches by taking parts back, and not by adding them. A mixture that does not build, or that
crashes, has then fixed nothing, and so can never make a part look guilty. What the search finds
is a guess. Only fresh trials make it a cause.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, groupby
from statistics import fmean
from typing import NamedTuple

from samecase.commands.blame.parts import Part
from samecase.stats.losses import Loss, between

Parts = frozenset[Part]
Shortfalls = tuple[float, ...]
Measure = Callable[[Parts, Mapping[str, range]], Mapping[str, Shortfalls] | None]
"""From the parts that are taken back, and each case's trial numbers. `None` if it does not run."""

# A check of the rest counts its trials from 0, and none of these may share replies with them.
_FRESH, _SEARCHING = 2_000, 3_000

_MOST_SUSPECTS = 24
_TRIALS_TO_RANK = 3
_EVIDENCE = 4.0
"""The log of the odds at which a step of the search goes one way."""
_MOST_TRIALS_FOR_A_STEP = 40
_MOST_TOGETHER = 4
_FEW_ENOUGH_TO_TRY_EACH = 16
_DEPTHS = (2, 3, 4, 6, 9, 14, 20, 30)
_PAIRS_TO_WEIGH = 8
_SHARE_OF_ONE, _SHARE_OF_SEVERAL = 1 / 3, 2 / 3
_MOST_OF_A_CASE = 0.75

_LEVELS: tuple[Callable[[Part], object], ...] = (
    lambda part: part.source,
    lambda part: (part.source, part.hunk),
    lambda part: part,
)


class Suspect(NamedTuple):
    case: str
    before: Shortfalls
    after: Shortfalls

    @property
    def rates(self) -> tuple[float, float]:
        """With half a made-up trial each way, so that a short streak is no certainty."""
        low, high = ((sum(own) + 0.5) / (len(own) + 1) for own in (self.before, self.after))
        return low, high

    @property
    def gap(self) -> float:
        return self.rates[1] - self.rates[0]

    @property
    def loss(self) -> float:
        return fmean(self.after) - fmean(self.before)


class Found(NamedTuple):
    parts: Parts
    cases: list[str]
    loss: float
    """On all suspects, also those outside the sample."""
    share: float
    tried: list[str]
    """The sample."""
    partners: Parts = frozenset()
    """Without these, the parts do no harm."""


class Search:
    def __init__(self, parts: Sequence[Part], measure: Measure, *, deterministic: bool) -> None:
        self._parts, self._measure, self._deterministic = parts, measure, deterministic
        self._broken: set[Parts] = set()

    def planned_trials(self, suspects: int) -> int:
        """For one cause that always does its harm."""
        cases, steps = min(suspects, _MOST_SUSPECTS), math.ceil(math.log2(len(self._parts))) + 2
        if self._deterministic:
            return steps * min(cases, 6) + 2 * cases
        return steps * max(2, min(cases, 6)) + 2 * max(2 * cases, 9 if cases > 1 else 6)

    def cause(self, suspects: Iterable[Suspect], gone: Parts = frozenset()) -> Found | None:
        """Of the loss that is left when the parts `gone` are taken back."""
        every = sorted(suspects, key=lambda suspect: -suspect.gap)
        if not (sample := self._ranked(every[:_MOST_SUSPECTS], gone)):
            return None
        open = [part for part in self._parts if part not in gone]
        for guess in _once_each(self._guesses_for(sample, open, gone)):
            if found := self._confirmed(guess, gone, sample):
                whole = sum(each.loss for each in every)
                scale = whole / sum(each.loss for each in every[:_MOST_SUSPECTS])
                partners = self._partners(found, open, gone, sample)
                return found._replace(loss=found.loss * scale, partners=partners)
        return None

    def largest_first(self, causes: Sequence[Found]) -> list[Found]:
        """Each was found on other cases. So each is now put back alone, and tried on them all."""
        ids = list(dict.fromkeys(id for cause in causes for id in cause.tried))
        if len(causes) < 2 or len(ids) > 2 * _MOST_SUSPECTS:
            return sorted(causes, key=lambda found: -found.loss)
        gone = _union(cause.parts | cause.partners for cause in causes)
        depth = 1 if self._deterministic else _PAIRS_TO_WEIGH
        wanted = dict.fromkeys(ids, range(_FRESH, _FRESH + depth))
        rest, weighed = self._trials(gone, wanted), []
        for cause in causes:
            own = self._trials(gone - cause.parts - cause.partners, wanted)
            losses = [between(rest[id], own[id]).size for id in ids if rest.get(id) and own.get(id)]
            weighed.append(cause._replace(loss=sum(losses)) if sum(losses) > 0 else cause)
        return sorted(weighed, key=lambda found: -found.loss)

    def _guesses_for(self, sample: list[Suspect], open: list[Part], gone: Parts) -> Iterator[Parts]:
        """The smallest first. Where causes share the cases, one case still leads to one of them."""
        clearest = [each for each in sample if each.gap >= sample[0].gap / 2]
        step = _Step(self._trials, clearest, _EVIDENCE, self._deterministic)
        of_all = list(self._guesses(open, gone, step))
        yield from (guess for guess in of_all if len(guess) == 1)
        if 1 < len(open) <= _FEW_ENOUGH_TO_TRY_EACH / 2:
            yield self._most_harmful(open, gone, sample)
        step = _Step(self._trials, sample[:1], 2 * _EVIDENCE, self._deterministic)
        yield from sorted([*of_all, *self._guesses(open, gone, step)], key=len)

    def _most_harmful(self, open: list[Part], gone: Parts, sample: list[Suspect]) -> Parts:
        """For a part that does less than half of the harm, which no step would follow."""
        numbers = range(_SEARCHING, _SEARCHING + (1 if self._deterministic else _TRIALS_TO_RANK))

        def left_without(part: Part) -> float:
            found = self._trials(gone | {part}, {each.case: numbers for each in sample})
            return sum(fmean(found.get(each.case) or [1]) for each in sample)

        return frozenset([min(open, key=left_without)])

    def _trials(self, taken_back: Parts, wanted: Mapping[str, range]) -> Mapping[str, Shortfalls]:
        """Empty for a mixture that does not run."""
        if taken_back in self._broken or (found := self._measure(taken_back, wanted)) is None:
            self._broken.add(taken_back)
            return {}
        return found

    def _ranked(self, suspects: list[Suspect], gone: Parts) -> list[Suspect]:
        """A case that flipped once may be noise, and would mislead the search."""

        def more(taken_back: Parts, known: Mapping[str, Shortfalls]) -> Mapping[str, Shortfalls]:
            lacking = {id: _TRIALS_TO_RANK - len(own) for id, own in known.items()}
            wanted = {id: range(_SEARCHING, _SEARCHING + n) for id, n in lacking.items() if n > 0}
            new = self._trials(taken_back, wanted) if wanted and not self._deterministic else {}
            return {id: own + new.get(id, ()) for id, own in known.items()}

        before = more(frozenset(self._parts), {each.case: each.before for each in suspects})
        after = more(gone, {each.case: each.after for each in suspects})
        ranked = (Suspect(id, before[id], after[id]) for id in before)
        return sorted((s for s in ranked if s.gap > 0 and s.loss > 0), key=lambda s: -s.gap)

    def _guesses(self, open: list[Part], gone: Parts, step: "_Step") -> Iterator[Parts]:
        """Files first, then the hunks of those that were needed, and then their lines."""
        units: list[Parts] = []
        for level in _LEVELS:
            finer = [frozenset(own) for _, own in groupby(open, level)]
            broken_before = len(self._broken)
            if needed := self._needed(finer, gone, step):
                units, taken = needed, _union(needed)
                open = [part for part in open if part in taken]
            elif len(self._broken) == broken_before:
                return  # The loss is spread.
            else:
                units = [frozenset(open)]  # Its parts need each other.
                break
        yield from units if len(units) > 1 else ()
        yield _union(units)

    def _needed(self, units: list[Parts], gone: Parts, step: "_Step") -> list[Parts] | None:
        """A few of them, whose taking back fixes the cases as that of all does."""
        needed: list[Parts] = []
        left, broken_before = units, len(self._broken)
        if len(units) == 1:
            return units
        while left and len(needed) < _MOST_TOGETHER:
            last = self._last_needed(left, gone | _union(needed), step)
            for size in range(len(needed) + 1):
                for others in combinations(needed, size):
                    if step.fixes(gone | last | _union(others)):
                        return [*others, last]
            is_misled = len(self._broken) > broken_before
            are_few = len(units) <= _FEW_ENOUGH_TO_TRY_EACH * (4 if is_misled else 1)
            for unit in units if are_few and not needed else ():
                if step.fixes(gone | unit):
                    return [unit]
            needed.append(last)
            left = left[: left.index(last)]
        return None

    def _last_needed(self, units: list[Parts], gone: Parts, step: "_Step") -> Parts:
        """By halves. Taking all back fixes the cases, and taking none back does not."""
        while len(units) > 1:
            head, tail = units[: len(units) // 2], units[len(units) // 2 :]
            if step.fixes(without_head := gone | _union(head)):
                units = head
            elif without_head in self._broken and step.fixes(gone | _union(tail)):
                units = tail
            else:
                gone, units = without_head, tail
        return units[0]

    def _confirmed(self, parts: Parts, gone: Parts, suspects: list[Suspect]) -> Found | None:
        """On trials that had no part in picking the cases or the parts."""
        least = _SHARE_OF_ONE if len(parts) == 1 else _SHARE_OF_SEVERAL
        for depth in (1,) if self._deterministic else _DEPTHS:
            wanted = {each.case: range(_FRESH, _FRESH + depth) for each in suspects}
            without, kept = self._trials(gone | parts, wanted), self._trials(gone, wanted)
            known = [each for each in suspects if without.get(each.case) and kept.get(each.case)]
            losses = {each.case: between(without[each.case], kept[each.case]) for each in known}
            gaps = {each.case: fmean(kept[each.case]) - fmean(each.before) for each in known}
            loss, whole = Loss.total(losses.values()), sum(gaps.values())
            fixed = [own for own in losses.values() if own.size >= _MOST_OF_A_CASE]
            is_large = loss.size >= least * whole or any(self._is_real(own) for own in fixed)
            if is_large and self._is_real(loss):
                own = (id for id in losses if losses[id].size >= max(gaps[id], 0.5) / 2)
                cases = sorted(own, key=lambda id: -losses[id].size)
                return Found(parts, cases, loss.size, loss.size / max(whole, loss.size), [*losses])
            may_be_large = loss.size + 2 * math.sqrt(loss.variance) > least * max(whole, 0)
            if depth > _DEPTHS[0] and not (may_be_large or fixed):
                break
        return None

    def _is_real(self, loss: Loss) -> bool:
        return loss.size > 0 if self._deterministic else loss.is_past(0, chances=1)

    def _partners(
        self, found: Found, open: list[Part], gone: Parts, suspects: list[Suspect]
    ) -> Parts:
        others = [part for part in open if part not in found.parts]
        own = [each for each in suspects if each.case in found.cases]
        step = _Step(self._trials, own, _EVIDENCE, self._deterministic)
        if not (others and own and step.fixes(gone | frozenset(others))):
            return frozenset()
        confirmed = (self._confirmed(each, gone, own) for each in self._guesses(others, gone, step))
        large = (each for each in confirmed if each and each.share >= _SHARE_OF_SEVERAL)
        return next((each.parts for each in large), frozenset())


class _Step:
    """Whether a mixture is more like the baseline than like the candidate, on some cases."""

    def __init__(
        self,
        trials: Callable[[Parts, Mapping[str, range]], Mapping[str, Shortfalls]],
        focus: list[Suspect],
        evidence: float,
        deterministic: bool,
    ) -> None:
        self._trials, self._focus, self._evidence = trials, focus, evidence
        self._most = len(focus) if deterministic else _MOST_TRIALS_FOR_A_STEP

    def fixes(self, taken_back: Parts) -> bool:
        """A sequential test, with the cases in turn."""
        focus, count = self._focus, min(max(2, min(len(self._focus), 6)), self._most)
        while True:
            numbers = {s.case: len(range(at, count, len(focus))) for at, s in enumerate(focus)}
            wanted = {id: range(_SEARCHING, _SEARCHING + n) for id, n in numbers.items() if n}
            if not (found := self._trials(taken_back, wanted)):
                return False
            odds = sum(_for_the_baseline(s, each) for s in focus for each in found.get(s.case, ()))
            if abs(odds) >= self._evidence or count == self._most:
                return odds > 0
            count = min(math.ceil(count * 1.5), self._most)


def _for_the_baseline(suspect: Suspect, shortfall: float) -> float:
    low, high = suspect.rates
    return shortfall * math.log(low / high) + (1 - shortfall) * math.log((1 - low) / (1 - high))


def _union(units: Iterable[Parts]) -> Parts:
    return frozenset().union(*units)


def _once_each(guesses: Iterable[Parts]) -> Iterator[Parts]:
    seen = set()
    for guess in guesses:
        if guess not in seen:
            seen.add(guess)
            yield guess
