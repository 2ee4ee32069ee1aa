"""Tolerances on a pass-or-fail metric: rerun the cases that flipped until the evidence decides.

Two measures of loss are kept. Counts of confirmed cases catch outright breaks; the summed effect
of all flipped cases catches a loss that is spread thinly. `docs/method.md` gives the tests.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, fmean

from samecase.compare.readings import BASELINE, SIDES, SideIndex, tally
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Finding, Label, Settings, Want
from samecase.gate.flips import confirmed, direction_of, has_flipped, label_of
from samecase.gate.rules import allowance
from samecase.model import Verdict
from samecase.stats.flips import Effect, Tally, effect
from samecase.stats.power import MARGIN, allowed_losses

_FRESH_PAIRS = (2, 4, 8, 16)
_RESTART_REPEATS = 4
# Standard errors that a one-sided test needs.
_Z_95, _Z_99 = 1.645, 2.326

Tallies = tuple[Tally, Tally]


@dataclass
class _Flip:
    """A flipped case: the trials that picked it, and the fresh ones since."""

    id: str
    opening: Tallies
    fresh_from: tuple[int, int]
    label: Label = "unconfirmed"
    fresh: Tallies = (Tally(0, 0), Tally(0, 0))

    @property
    def direction(self) -> int:
        return direction_of(*self.opening)

    @property
    def effect(self) -> Effect:
        before, after = (self.opening[side].plus(self.fresh[side]) for side in SIDES)
        return effect(before, after, (self.opening[0].trials, self.opening[1].trials))

    def numbers(self, side: SideIndex, fresh: int) -> range:
        return range(self.fresh_from[side], self.fresh_from[side] + fresh)


def decide_binary(
    clauses: Sequence[Clause], evidence: Evidence, settings: Settings
) -> dict[Clause, Finding]:
    """Judges all clauses on one metric together, since they share their reruns."""
    metric = evidence.metric
    opening = {
        id: _Flip(
            id,
            (tally(evidence.first_pass(0, id), metric), tally(evidence.first_pass(1, id), metric)),
            (evidence.repeats(0, id), evidence.repeats(1, id)),
        )
        for id in _cases(clauses)
    }
    findings = _Stage(clauses, opening.values(), evidence, settings).decide()

    undecided = [c for c, f in findings.items() if f.verdict is Verdict.REVIEW and not f.wanted]
    cases = [opening[id] for id in _cases(undecided)]
    if not cases or all(min(case.fresh_from) >= _RESTART_REPEATS for case in cases):
        return findings
    # One trial a side picked too few flips to decide on, so start again with several.
    numbers = {
        (side, case.id): case.numbers(side, _FRESH_PAIRS[-1] + _RESTART_REPEATS)[-_RESTART_REPEATS:]
        for case in cases
        for side in SIDES
    }
    if wanted := frozenset().union(*(evidence.absent(*key, n) for key, n in numbers.items())):
        return findings | {clause: findings[clause]._replace(wanted=wanted) for clause in undecided}
    tallies = {key: tally(evidence.read(*key, n), metric) for key, n in numbers.items()}
    reopening = [
        _Flip(id, (tallies[0, id], tallies[1, id]), (numbers[0, id].stop, numbers[1, id].stop))
        for id in _cases(undecided)
    ]
    return findings | _Stage(undecided, reopening, evidence, settings).decide()


def _cases(clauses: Iterable[Clause]) -> dict[str, None]:
    return {case_id: None for clause in clauses for case_id in clause.cases}


@cache
def _blocking_z(clauses: int) -> float:
    # Only a block is corrected for the number of clauses: a pass already needs every one.
    return NormalDist().inv_cdf(1 - 0.005 / clauses)


class _Stage:
    """The rounds of reruns that follow one opening pass."""

    def __init__(
        self,
        clauses: Sequence[Clause],
        cases: Iterable[_Flip],
        evidence: Evidence,
        settings: Settings,
    ) -> None:
        self.evidence = evidence
        self.settings = settings
        self.flips = {case.id: case for case in cases if has_flipped(*case.opening)}
        self.members = {c: [self.flips[id] for id in c.cases if id in self.flips] for c in clauses}
        self.allowances = {clause: self._allowance(clause) for clause in clauses}
        for flip in self.flips.values():
            self._label(flip, flip.opening)

    def decide(self) -> dict[Clause, Finding]:
        verdicts: dict[Clause, Verdict] = {}
        wanted: dict[Clause, frozenset[Want]] = {}
        for fresh in (*_FRESH_PAIRS, None):
            to_rerun: dict[Clause, list[_Flip]] = {}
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

    def _allowance(self, clause: Clause) -> float:
        """The share of the clause's cases that may be lost."""
        values = (fmean(self.evidence.first_pass(BASELINE, id)) for id in clause.cases)
        return allowance(clause.rule, lambda: fmean(values)) / self.evidence.metric.width

    def _test(self, clause: Clause) -> tuple[Verdict, list[_Flip]]:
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
        is_past_limit = total + _Z_95 * error < -limit - MARGIN
        is_real = total + _blocking_z(self.settings.clauses) * error < -MARGIN
        if net - open_up > allowed or (is_past_limit and is_real):
            return Verdict.BLOCK, []
        if total - _Z_95 * error <= -(allowed + 2) + MARGIN:
            return Verdict.REVIEW, [f for f in flips if f.label in ("unconfirmed", "flaky")]
        return (Verdict.PASS, []) if net + open_down <= allowed else (Verdict.REVIEW, unconfirmed)

    def _absent(self, flips: Iterable[_Flip], fresh: int) -> frozenset[Want]:
        absent = self.evidence.absent
        return frozenset().union(
            *(absent(s, f.id, f.numbers(s, fresh)) for f in flips for s in SIDES)
        )

    def _top_up(self, flip: _Flip, fresh: int) -> None:
        read, metric = self.evidence.read, self.evidence.metric
        before, after = (tally(read(s, flip.id, flip.numbers(s, fresh)), metric) for s in SIDES)
        flip.fresh = (before, after)
        self._label(flip, flip.fresh)

    def _label(self, flip: _Flip, tallies: Tallies) -> None:
        if self.settings.deterministic:
            flip.label = confirmed(flip.direction)
        else:
            flip.label = label_of(*tallies, flip.direction, len(self.flips))

    def _finding(self, clause: Clause, verdict: Verdict, wanted: frozenset[Want]) -> Finding:
        flips = self.members[clause]
        allowed = allowed_losses(self.allowances[clause], len(clause.cases))
        budget = f"a net loss of {allowed} in {count(len(clause.cases), 'case')} is tolerated"
        if not flips:
            return Finding(verdict, f"no case flipped; {budget}")
        reason = f"{_census(Counter(flip.label for flip in flips))}; {budget}"
        if verdict is Verdict.PASS:
            return Finding(verdict, reason)
        losses = [f for f in flips if f.effect.size < 0]
        suspects = [f for f in losses if f.label != "flaky"] or losses
        ids = [
            f.id for f in sorted(suspects, key=lambda f: (f.label != "regressed", f.effect, f.id))
        ]
        lead = (
            "lost more than the tolerance" if verdict is Verdict.BLOCK else "may have lost too much"
        )
        examples = some([f"{id} ({self.evidence.counts(id)})" for id in ids], 3)
        name = self.evidence.metric.name
        return Finding(verdict, f"{name} {lead}{': ' * bool(ids)}{examples}. {reason}", ids, wanted)


def _census(labels: Mapping[Label, int]) -> str:
    order: tuple[Label, ...] = ("regressed", "fixed", "unconfirmed", "flaky")
    return "flipped: " + ", ".join(f"{labels[label]} {label}" for label in order if labels[label])
