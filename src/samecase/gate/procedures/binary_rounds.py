"""Reruns the cases that flipped until the evidence decides.

Two measures of loss are kept. Counts of confirmed cases catch outright breaks; the summed effect
of all flipped cases catches a loss that is spread thinly.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from samecase.compare.behaviour import is_unreached
from samecase.compare.readings import SIDES, SideIndex, tally
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Label, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.flips import confirmed, direction_of, has_flipped, label_of
from samecase.gate.procedures.guarantees import of_one_pass, of_several_trials
from samecase.model import Metric, Verdict
from samecase.stats.flips import Discord, Effect, Tally, effect, paired_effect
from samecase.stats.power import MARGIN, allowed_losses, loss_to_catch
from samecase.stats.samples import shuffled_error, z_for

Values = Sequence[Sequence[float]]
"""Of the baseline's trials, and of the candidate's."""
FRESH_PAIRS = (2, 4, 8, 16)
# Standard errors that a one-sided test needs.
_Z_95, _Z_99 = 1.645, 2.326

# Aiming a little inside the loss to catch keeps the misses under one in twenty.
_AIM = 0.92
_STEADY = 0.5
"""A case whose pass rate moves by so much is said to have got worse, or better."""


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


class _Caution(NamedTuple):
    """How sure a block must be."""

    past_limit: float
    """In standard errors."""
    real_loss: float
    confirmed: float
    """Like `real_loss`, a level of significance."""


# Method 2 looks at the trials more often, so each look must be stricter.
_CAUTION = {1: _Caution(_Z_95, 0.005, 0.01), 2: _Caution(1.75, 0.002, 0.005)}


class Rounds:
    """The rounds of reruns that follow one opening pass."""

    def __init__(
        self,
        allowances: Mapping[Clause, float],
        evidence: Evidence,
        settings: Settings,
        cases: Iterable[CaseTrials],
        strict: Collection[Clause],
        screened: Collection[Clause] = (),
    ) -> None:
        """The `strict` clauses have enough trials for the stated miss rate.

        The `screened` ones will get those later, and are only tested for an outright break now.
        """
        self.evidence, self.settings = evidence, settings
        self.allowances, self.strict, self.screened = allowances, strict, screened
        self.caution = _CAUTION[self.settings.method]
        self.flips = {case.id: case for case in cases if case.has_flipped}
        self.members = {
            c: [self.flips[id] for id in c.cases if id in self.flips] for c in allowances
        }
        for flip in self.flips.values():
            self._label(flip, flip.opening)

    def decide(self) -> dict[Clause, Finding]:
        verdicts: dict[Clause, Verdict] = {}
        wanted: dict[Clause, frozenset[Want]] = {}
        for fresh in (*FRESH_PAIRS, None):
            to_rerun: dict[Clause, list[CaseTrials]] = {}
            for clause in self.members:
                if verdicts.get(clause) is not Verdict.BLOCK:
                    verdicts[clause], to_rerun[clause] = self._test(clause)
            if fresh is None:
                break
            wanted = {clause: self._absent(flips, fresh) for clause, flips in to_rerun.items()}
            if any(wanted.values()):
                # A clause that wants nothing itself still waits for the round to be complete.
                waiting = frozenset().union(*wanted.values())
                wanted = {c: waiting for c in to_rerun if verdicts[c] is Verdict.REVIEW}
                break
            for flip in {f.id: f for flips in to_rerun.values() for f in flips}.values():
                self._top_up(flip, fresh)
        labels = self.evidence.labels
        labels.update(
            {id: f.label for id, f in self.flips.items() if labels.get(id) != "regressed"}
        )
        return {c: self._finding(c, v, wanted.get(c, frozenset())) for c, v in verdicts.items()}

    def _test(self, clause: Clause) -> tuple[Verdict, list[CaseTrials]]:
        """The clause's verdict so far and, if it is undecided, the cases worth rerunning."""
        flips = self.members[clause]
        limit = self.allowances[clause] * len(clause.cases)
        allowed = allowed_losses(self.allowances[clause], len(clause.cases))
        labels = Counter(flip.label for flip in flips)
        net = labels["regressed"] - labels["fixed"]
        if self.settings.deterministic:
            return Verdict.BLOCK if net > allowed else Verdict.PASS, []

        unconfirmed = [flip for flip in flips if flip.label == "unconfirmed"]
        open_up = sum(flip.direction > 0 for flip in unconfirmed)
        open_down = len(unconfirmed) - open_up
        effects = [flip.effect for flip in flips]
        total = math.fsum(effect.size for effect in effects)
        error = math.sqrt(math.fsum(effect.variance for effect in effects))

        if total - _Z_99 * error > -limit + MARGIN:
            return Verdict.PASS, []
        is_past_limit = total + self.caution.past_limit * error < -limit - MARGIN
        # Only a block is corrected for the number of clauses: a pass already needs every one.
        z = z_for(self.caution.real_loss / self.settings.clauses)
        is_real = total + z * error < -MARGIN
        if is_real and self.settings.method > 1 and clause not in {*self.strict, *self.screened}:
            # Among many small slices, one will show 5 of 5 against 0 of 5 by chance.
            is_real = self._is_beyond_chance(flips, z)
        if net - open_up > allowed or (is_past_limit and is_real):
            return Verdict.BLOCK, []
        if clause in self.screened:
            return Verdict.REVIEW, unconfirmed if net + open_down - open_up > allowed else []
        if clause in self.strict:
            to_catch = _AIM * loss_to_catch(self.allowances[clause], len(clause.cases))
            is_in_doubt = total - _Z_99 * error <= -to_catch + MARGIN
        else:
            is_in_doubt = total - _Z_95 * error <= -(allowed + 2) + MARGIN
        if is_in_doubt:
            return Verdict.REVIEW, [f for f in flips if f.label in ("unconfirmed", "flaky")]
        return (Verdict.PASS, []) if net + open_down <= allowed else (Verdict.REVIEW, unconfirmed)

    def _is_beyond_chance(self, flips: Sequence[CaseTrials], z: float) -> bool:
        """By shuffling each case's trials between the sides, which holds for few trials too."""
        values = [flip.values for flip in flips]
        loss = sum(self.evidence.metric.harm(fmean(new) - fmean(old)) for old, new in values)
        return loss > z * math.hypot(*(shuffled_error(old, new) for old, new in values))

    def _absent(self, flips: Iterable[CaseTrials], fresh: int) -> frozenset[Want]:
        absent = self.evidence.absent
        return frozenset().union(
            *(absent(s, f.id, f.numbers(s, fresh)) for f in flips for s in SIDES)
        )

    def _top_up(self, flip: CaseTrials, fresh: int) -> None:
        flip.fresh = [self.evidence.read(s, flip.id, flip.numbers(s, fresh)) for s in SIDES]
        self._label(flip, flip.fresh)

    def _label(self, flip: CaseTrials, values: Values) -> None:
        if self.settings.deterministic:
            flip.label = confirmed(flip.direction)
        else:
            level = self.caution.confirmed / len(self.flips)
            flip.label = label_of(*flip.tallies(values), flip.direction, level)

    def _finding(self, clause: Clause, verdict: Verdict, wanted: frozenset[Want]) -> Finding:
        flips, tolerance, cases = self.members[clause], self.allowances[clause], len(clause.cases)
        allowed = allowed_losses(tolerance, cases)
        reason = self._census(flips, cases, allowed, is_pass=verdict is Verdict.PASS)
        # Trials on one set of replies do not show how often a case fails with other replies.
        runs, repeats = self.evidence.pairs.runs, self.settings.repeats_replies
        has_one_set = repeats and any(is_unreached(runs, id) for id in clause.cases)
        if verdict is Verdict.PASS and clause in self.strict and not has_one_set:
            return Finding(clause, verdict, reason, catches=of_several_trials(tolerance, cases))
        if verdict is Verdict.PASS:
            catches = of_one_pass(allowed, cases, deterministic=self.settings.deterministic)
            return Finding(clause, verdict, reason, catches=catches)
        losses = [f for f in flips if f.effect.size < 0]
        suspects = [f for f in losses if f.label != "flaky"] or losses
        ids = [
            f.id for f in sorted(suspects, key=lambda f: (f.label != "regressed", f.effect, f.id))
        ]
        lead = "" if verdict is Verdict.BLOCK else "it may have lost too much: "
        examples = some([f"{id} ({self.evidence.counts(id)})" for id in ids], 2)
        return Finding(
            clause, verdict, lead + reason, ids, wanted, examples=examples, quoted=ids[:2]
        )

    def _census(
        self, flips: Sequence[CaseTrials], cases: int, allowed: int, *, is_pass: bool
    ) -> str:
        """From all stored trials, so that rules which share a case count it alike."""
        changes = [(flip, self._change(flip)) for flip in flips]
        steady = [
            c for flip, c in changes if abs(c) >= _STEADY or flip.label in ("regressed", "fixed")
        ]
        worse, better = sum(change < 0 for change in steady), sum(change > 0 for change in steady)
        if (
            not is_pass
            and worse - better <= allowed
            and (loss := -sum(c for _, c in changes)) > allowed
        ):
            failing = sum(change < 0 for _, change in changes)
            return (
                f"{failing:,} of {count(cases, 'case')} fail more often. That adds up to a loss of "
                f"{loss:.1f} cases, and the rule allows {allowed}"
            )
        parts = [f"{worse:,} of {count(cases, 'case')} got worse"]
        parts += [f"{better:,} got better"] if better else []
        parts += [f"{mixed:,} gave mixed results"] if (mixed := len(flips) - worse - better) else []
        netting = ", after subtracting those that got better" if better else ""
        return f"{', '.join(parts)}. The rule allows {allowed}{netting}"

    def _change(self, flip: CaseTrials) -> float:
        """In its pass rate."""
        before, after = (self.evidence.pairs.tally(side, flip.id) for side in SIDES)
        if not (before.trials and after.trials):
            before, after = flip.tallies(flip.values)
        return after.rate - before.rate
