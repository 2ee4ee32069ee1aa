"""A tolerance on the mean of a score: pass-or-fail, graded, or a pairwise judge's.

It asks two things, with the one test of `stats/losses.py`. Are too many cases broken outright? That
takes few trials, and is exact at the tolerance. Do all losses add up to too much? That also finds a
loss which comes and goes, or is spread thinly.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from samecase.compare.behaviour import is_unreached
from samecase.compare.readings import BASELINE
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Extent, Label, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.flips import confirmed
from samecase.gate.procedures.guarantees import of_a_loss
from samecase.gate.procedures.trials import Trials, more
from samecase.gate.rules import allowance
from samecase.model import Verdict
from samecase.model.scores import PAIRWISE
from samecase.stats.losses import Loss, loss_that_shows, unseen_variance
from samecase.stats.power import MARGIN, loss_to_catch, trials_to_catch

_BROKEN = 0.5
"""A case that loses more than this is broken outright."""
_WORTH_FOLLOWING = 0.25
"""The same, in a suite so small that this is past the tolerance."""
_SHARE_FOR_FLIPS = 0.35
"""Flipped cases get further pairs until those cost this share of the pairs that all have had."""
_MOST_FOR_A_FLIP = 8
"""Times as many pairs as every case has had."""
_DEEPENING = 1.25


class _Flip(NamedTuple):
    """A case whose first pass differs, as far as its own trials have decided it."""

    label: Label
    loss: float
    wanted: frozenset[Want] = frozenset()


class _Look(NamedTuple):
    loss: Loss
    depth: int
    """The pairs that every case has had."""
    next_pairs: Mapping[str, int]
    """How many each case needs for the next look."""
    is_before_free_trials: bool = False


class _Answer(NamedTuple):
    verdict: Verdict
    """A review until it has the trials that it wants."""
    loss: float
    wanted: frozenset[Want] = frozenset()
    caught: float = math.inf
    """For a pass: the loss that would not have passed."""
    is_sure: bool = False
    """For a pass: whether the gains make up for any case that may be broken."""


def decide_tolerances(
    clauses: Sequence[Clause], evidence: Evidence, settings: Settings
) -> dict[Clause, Finding]:
    """All clauses on one metric, since they share their flipped cases."""
    trials, cases = Trials(evidence, settings), {id: None for c in clauses for id in c.cases}
    flipped = [id for id in cases if trials.differ(id, 1)]
    flips = {id: _decide_flip(id, trials, settings, len(flipped)) for id in flipped}
    for id, flip in flips.items():
        if evidence.labels.get(id) != "regressed":
            evidence.labels[id] = flip.label
    widest = leading(clauses)
    return {
        clause: _Test(
            clause,
            trials,
            settings._replace(is_quick=settings.is_quick or clause not in widest),
            {id: flips[id] for id in clause.cases if id in flips},
        ).finding()
        for clause in clauses
    }


def leading(clauses: Iterable[Clause]) -> list[Clause]:
    """Those that lie within no other. The others get a quick check."""
    found: dict[Clause, set[str]] = {}
    for clause in sorted(clauses, key=lambda clause: -len(clause.cases)):
        if not any(wider > set(clause.cases) for wider in found.values()):
            found[clause] = set(clause.cases)
    return list(found)


def depth_for(loss: float) -> int:
    """The pairs of every case that rule out such a loss, if none of them differs."""
    depth = 1
    while Loss(0, 0).at_most(depth) >= loss:
        depth = deeper(depth)
    return depth


def deeper(depth: int) -> int:
    return more(depth, _DEEPENING)


def _decide_flip(
    id: str, trials: Trials, settings: Settings, flips: int, pairs: int = 1, least: float = _BROKEN
) -> _Flip:
    """From so many `pairs` on. A change of at most `least` is noise."""
    pairs = max(pairs, trials.repeats(id))
    while True:
        size, variance = trials.loss(id, pairs)
        label = confirmed(-1 if size > MARGIN else 1 if size < -MARGIN else 0)
        if settings.deterministic:
            return _Flip(label, size)
        if abs(size) <= least + MARGIN:
            return _Flip("flaky", size)
        if Loss(abs(size), variance).is_past(0, chances=flips):
            return _Flip(label, size)
        if wanted := trials.absent([id], pairs := more(pairs)):
            return _Flip("unconfirmed", size, wanted)


class _Test:
    def __init__(
        self, clause: Clause, trials: Trials, settings: Settings, flips: dict[str, _Flip]
    ) -> None:
        self._clause, self._trials, self._settings, self._flips = clause, trials, settings, flips
        self._evidence, self._metric = trials.evidence, trials.evidence.metric
        means = (fmean(self._evidence.first_pass(BASELINE, id)) for id in clause.cases)
        self._tolerance = allowance(clause.rule, lambda: fmean(means))
        share = self._tolerance / self._metric.width
        self._tolerated = share * len(clause.cases)
        self._to_catch = loss_to_catch(share, len(clause.cases))
        self._losses = {id: flip.loss for id, flip in flips.items()}
        """Of each case that has differed, over the trials that were read."""
        self._read: dict[str, int] = {}
        self._parts: dict[str, Loss] = {}
        """Each flipped case's part of the latest sum."""

    def finding(self) -> Finding:
        broken = self._of_broken_cases()
        if self._settings.deterministic:
            return self._finding(broken)
        if broken.verdict is Verdict.BLOCK:
            return self._finding(self._against_other_gains(broken))
        summed = self._of_all_losses()
        if summed.verdict is Verdict.PASS and self._tolerated < min(_BROKEN, summed.loss):
            self._follow_up_single_cases()
            broken = self._of_broken_cases()
        is_open = summed.verdict is not Verdict.BLOCK and not summed.is_sure
        if is_open and broken.verdict is not Verdict.PASS:
            return self._finding(broken)
        if summed.wanted and summed.loss <= self._tolerated + MARGIN:
            reason = "it needs more trials, to show a failure that comes and goes"
            return Finding(
                self._clause, Verdict.REVIEW, reason, wanted=summed.wanted, is_deepening=True
            )
        return self._finding(summed)

    def _follow_up_single_cases(self) -> None:
        """The sum may pass a loss that lies in one case, and that this case alone can prove."""
        least, cases = max(self._tolerated, _WORTH_FOLLOWING), len(self._clause.cases)
        for id in [id for id, loss in self._losses.items() if loss > least]:
            flip = _decide_flip(id, self._trials, self._settings, cases, self._read[id], least)
            self._flips[id], self._losses[id] = flip, flip.loss
            self._evidence.labels[id] = flip.label

    def _of_broken_cases(self) -> _Answer:
        flips, limit = self._flips.values(), self._tolerated + MARGIN
        proved = math.fsum(f.loss for f in flips if f.label in ("regressed", "fixed"))
        losses = [f for f in flips if f.wanted and f.loss > 0]
        gains = [f for f in flips if f.wanted and f.loss < 0]
        if (at_least := proved + math.fsum(flip.loss for flip in gains)) > limit:
            return _Answer(Verdict.BLOCK, at_least)
        if (at_most := proved + math.fsum(flip.loss for flip in losses)) <= limit:
            return _Answer(Verdict.PASS, proved, caught=self._tolerated)
        # A gain is worth its trials only once it could save the change.
        open = gains if proved > limit else losses
        return _Answer(Verdict.REVIEW, at_most, frozenset().union(*(f.wanted for f in open)))

    def _against_other_gains(self, broken: _Answer) -> _Answer:
        """A steadier model may break a few cases, and help many that failed now and then.

        If that gain is proved, the sum of all losses decides.
        """
        proved = {id for id, flip in self._flips.items() if flip.label in ("regressed", "fixed")}
        first_losses, looks = dict(self._losses), self._looks()
        while True:
            look = next(looks)
            size, variance = Loss.total(own for id, own in self._parts.items() if id not in proved)
            if Loss(-size, variance).is_past(0, chances=self._settings.clauses):
                return self._of_all_losses()
            if self._lacks(look.next_pairs):
                break
        self._losses = first_losses
        may_make_up = look.loss.size < self._tolerated and -size > math.sqrt(variance)
        if may_make_up and self._settings.rerun and not self._settings.is_quick:
            return _Answer(Verdict.REVIEW, broken.loss, self._wanted(look.next_pairs))
        return broken

    def _of_all_losses(self) -> _Answer:
        looks = self._looks()
        while True:
            loss, depth, next_pairs, is_before_free_trials = next(looks)
            is_last = self._lacks(next_pairs)
            at_most = min(loss.at_most(depth), len(self._clause.cases))
            is_final = is_last and self._settings.is_quick and not self._settings.rerun
            if loss.is_past(self._tolerated, chances=self._settings.clauses, is_final=is_final):
                return _Answer(Verdict.BLOCK, loss.size)
            least = loss.least_to_decide(self._tolerated, depth, chances=self._settings.clauses)
            caught = max(self._to_catch, least)
            if is_last and self._settings.is_quick:
                caught = max(caught, loss_that_shows(self._tolerated, depth))
            if at_most < caught and (self._settings.is_quick or not is_before_free_trials):
                is_sure = at_most <= self._tolerated
                return _Answer(Verdict.PASS, loss.size, caught=caught, is_sure=is_sure)
            if is_last:
                return _Answer(Verdict.REVIEW, loss.size, self._wanted(next_pairs))

    def _lacks(self, pairs: Mapping[str, int]) -> bool:
        return any(self._trials.absent([id], own) for id, own in pairs.items())

    def _wanted(self, pairs: Mapping[str, int]) -> frozenset[Want]:
        return frozenset().union(*(self._trials.absent([id], own) for id, own in pairs.items()))

    def _looks(self) -> Iterator[_Look]:
        """Each step gives more pairs either to the flipped cases or to all."""
        trials, cases = self._trials, self._clause.cases
        depth = pairs = min(map(trials.repeats, cases))
        picked = dict.fromkeys(self._flips, depth)
        free = self._free_trials(depth)
        is_before_free_trials = bool(free)
        while True:
            loss, had = self._total(picked, pairs), depth
            if not is_before_free_trials and self._are_flips_worth_more(loss, picked, depth, pairs):
                pairs = more(pairs)
                yield _Look(loss, had, dict.fromkeys(picked, pairs))
                continue
            if not is_before_free_trials:
                depth = deeper(depth)
            depths = {id: max(depth, free.get(id, 0)) for id in cases}
            depth = min(depths.values())
            pairs = max(pairs, depth)
            if not self._lacks(depths):
                picked = {id: own for id, own in depths.items() if trials.differ(id, own)}
                depths = dict.fromkeys(picked, pairs)
            yield _Look(loss, had, depths, is_before_free_trials)
            is_before_free_trials = False

    def _total(self, picked: dict[str, int], pairs: int) -> Loss:
        """`picked` has each flipped case, with the number of pairs in which it flipped."""
        read = {id: max(pairs, depth) for id, depth in picked.items()}
        self._read |= read
        self._losses |= {id: self._trials.loss(id, read[id]).size for id in picked}
        self._parts = {
            id: self._trials.loss_of_a_flip(id, read[id], picked_by=picked[id]) for id in picked
        }
        return Loss.total(self._parts.values())

    def _free_trials(self, depth: int) -> dict[str, int]:
        """Those of a case that the change does not reach cost no model call."""
        opening = trials_to_catch(self._to_catch)
        return dict.fromkeys(self._unreached(), opening) if opening > depth else {}

    def _unreached(self) -> Iterator[str]:
        cases = self._clause.cases if self._settings.repeats_replies else ()
        return (id for id in cases if is_unreached(self._evidence.pairs.runs, id))

    def _are_flips_worth_more(self, loss: Loss, flips: Sized, depth: int, pairs: int) -> bool:
        """Whether more pairs of the flipped cases are a better buy than more of every case."""
        spent = len(flips) * (pairs - depth)
        is_cheap = spent < _SHARE_FOR_FLIPS * len(self._clause.cases) * depth
        is_noisy = loss.variance > unseen_variance(depth) / 2
        return is_cheap and is_noisy and pairs < _MOST_FOR_A_FLIP * depth

    def _finding(self, answer: _Answer) -> Finding:
        clause, metric, is_binary = self._clause, self._metric, self._evidence.pairs.is_binary
        for id in self._losses:
            self._evidence.labels.setdefault(id, "flaky")
        harm = answer.loss * metric.width / len(clause.cases)
        found = Finding(
            clause,
            answer.verdict,
            self._in_cases(answer) if is_binary else self._as_a_mean(answer, harm),
            wanted=answer.wanted,
            extent=None if is_binary else Extent(harm, self._tolerance),
            change=None if clause.rule.where else metric.harm(harm),
        )
        if answer.verdict is Verdict.PASS:
            return replace(found, catches=self._catches(answer.caught))
        labels = {id: flip.label for id, flip in self._flips.items()}
        worse = [id for id, loss in self._losses.items() if loss > MARGIN]
        steady = [id for id in worse if labels.get(id) in ("regressed", "unconfirmed")]
        is_enough = math.fsum(self._losses[id] for id in steady) > self._tolerated + MARGIN
        ids = sorted(
            steady if is_enough and is_binary else worse,
            key=lambda id: (labels.get(id) != "regressed", -self._losses[id], id),
        )
        lead = "" if answer.verdict is Verdict.BLOCK else "it may have lost too much: "
        found = replace(found, reason=lead + found.reason, cases=ids)
        examples = some([f"{id} ({self._evidence.counts(id)})" for id in ids], 2)
        return replace(found, examples=examples, quoted=ids[:2]) if is_binary else found

    def _catches(self, caught: float) -> str:
        is_exact = self._settings.deterministic
        if not is_exact and any(self._unreached()):
            # Trials on one set of replies do not show how often a case fails with other replies.
            repeats = min(map(self._trials.repeats, self._clause.cases))
            caught = max(caught, loss_that_shows(self._tolerated, repeats))
        return of_a_loss(caught, len(self._clause.cases), self._evidence.pairs, is_exact=is_exact)

    def _in_cases(self, answer: _Answer) -> str:
        cases, allowed = count(len(self._clause.cases), "case"), int(self._tolerated + MARGIN)
        steady = [f.loss for f in self._flips.values() if f.label != "flaky"]
        worse, better = sum(loss > 0 for loss in steady), sum(loss < 0 for loss in steady)
        if answer.verdict is not Verdict.PASS and worse - better <= allowed:
            failing = sum(loss > MARGIN for loss in self._losses.values())
            if answer.loss > self._tolerated + MARGIN and failing > worse:
                return (
                    f"{failing:,} of {cases} fail more often. That adds up to a loss of "
                    f"{answer.loss:.1f} cases, and the rule allows {round(self._tolerated, 1):g}"
                )
        parts = [f"{worse:,} of {cases} got worse"]
        parts += [f"{better:,} got better"] if better else []
        mixed = len(self._losses) - len(steady)
        parts += [f"{mixed:,} gave mixed results"] if mixed else []
        netting = ", after subtracting those that got better" if better else ""
        return f"{', '.join(parts)}. The rule allows {allowed}{netting}"

    def _as_a_mean(self, answer: _Answer, harm: float) -> str:
        metric = self._metric
        if metric.use == PAIRWISE:
            said = f"the candidate's net share of {'losses' if harm >= 0 else 'wins'} is"
            said = f"{said} {abs(harm):.1%}. The rule allows {self._tolerance:.1%} of losses"
        else:
            way = "fell" if metric.harm(harm) < 0 else "rose"
            moved = f"{way} by {metric.format(abs(harm))}" if harm else "did not change"
            said = (
                f"the mean of {metric.name} {moved}. The rule allows {self._clause.rule.tolerance}"
            )
        is_over = answer.verdict is Verdict.PASS and answer.loss > self._tolerated + MARGIN
        return f"{said}, and the rest may be noise" if is_over else said
