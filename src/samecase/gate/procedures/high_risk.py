"""`require = "no_regression"`: each case is judged alone, and no gain elsewhere offsets it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, tally
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.guarantees import of_single_cases
from samecase.model import Verdict
from samecase.stats.flips import Tally, fisher
from samecase.stats.power import MARGIN
from samecase.stats.samples import rise, welch_error, z_for

SCREENING_TRIALS = 5
_SIGNIFICANCE = 0.005
_QUOTED = 3

Standing = Literal["held", "known failure", "flaky", "regressed", "unsettled", "crashed"]

_LOOKS = ((1, 5), (3, 5), (5, 9), (9, 13), (17, 21))
"""The trials of the baseline and of the candidate that each look reads."""
# For all of a clause's cases together, at each look.
_FALSE_BLOCKS, _FALSE_REVIEWS = 0.002, 0.02
# Shares of the range.
_SMALL_LOSS, _LARGE_LOSS = 0.1, 0.2


def decide_no_regression(clause: Clause, evidence: Evidence, settings: Settings) -> Finding:
    cases: dict[Standing, list[str]] = defaultdict(list)
    wanted: set[Want] = set()
    for case_id in clause.cases:
        case = _Case(case_id, evidence)
        standing = case.decide(settings, len(clause.cases))
        cases[standing].append(case_id)
        wanted |= case.wanted
        if standing == "regressed" or standing == "flaky":
            evidence.labels[case_id] = standing

    def with_counts(ids: list[str]) -> str:
        if not evidence.pairs.is_binary:
            return some([f"{id} ({evidence.means(id)})" for id in ids], _QUOTED)
        return some([f"{id} ({evidence.counts(id)})" for id in ids], _QUOTED)

    if ids := cases["regressed"]:
        reason = f"{count(len(ids), 'case')} got worse: {with_counts(ids)}"
        return Finding(clause, Verdict.BLOCK, reason, ids, frozenset(wanted), quoted=ids[:_QUOTED])
    if ids := cases["unsettled"] + cases["crashed"]:
        doubts = []
        if unsettled := with_counts(cases["unsettled"]):
            doubts.append(
                f"too few trials to decide on {unsettled}"
                if wanted
                else f"{unsettled} fails too often to pass, and too seldom to block"
            )
        if cases["crashed"]:
            doubts.append(f"crashed on both sides: {some(cases['crashed'])}")
        return Finding(
            clause,
            Verdict.REVIEW,
            "; ".join(doubts),
            ids,
            frozenset(wanted),
            quoted=cases["unsettled"][:_QUOTED],
        )
    reason = f"0 of {count(len(clause.cases), 'case')} got worse"
    if ids := cases["known failure"]:
        reason += f"; failing in the baseline too: {some(ids)}"
    if ids := cases["flaky"]:
        reason += f"; flaky: {with_counts(ids)}"
    trials = (len(evidence.stored(CANDIDATE, id)) for id in clause.cases)
    catches = of_single_cases(
        is_binary=evidence.pairs.is_binary,
        is_screened=min(trials) >= SCREENING_TRIALS,
        deterministic=settings.deterministic,
    )
    return Finding(clause, Verdict.PASS, reason, catches=catches, quoted=cases["flaky"][:_QUOTED])


class _Case:
    def __init__(self, case_id: str, evidence: Evidence) -> None:
        self.id = case_id
        self.evidence = evidence
        self.wanted: frozenset[Want] = frozenset()

    def decide(self, settings: Settings, cases: int) -> Standing:
        pairs = self.evidence.pairs
        standing: Standing
        if settings.is_paired and not settings.deterministic and (tied := self._tie(settings)):
            standing = tied
        elif not pairs.is_binary:
            standing, self.wanted = decide_graded(self.id, self.evidence, settings, cases)
        elif settings.deterministic:
            standing = self._decide_first_pass()
        else:
            standing = self._decide_by_reruns(settings.is_paired)
            if self.wanted and not settings.rerun:
                standing = self._decide_stored()
        crashes = (
            any(trial and trial.status == "task_error" for trial in run.first_pass(self.id))
            for run in pairs.runs
        )
        return (
            "crashed" if standing not in ("regressed", "unsettled") and all(crashes) else standing
        )

    def _tie(self, settings: Settings) -> Standing | None:
        """With shared replies, a case that the change does not reach scores alike in each pair."""
        evidence = self.evidence
        screening = range(evidence.repeats(CANDIDATE, self.id), SCREENING_TRIALS)
        values = {}
        for side in (CANDIDATE, BASELINE):
            if absent := evidence.absent(side, self.id, screening):
                self.wanted = absent if settings.rerun else frozenset()
                return "unsettled" if settings.rerun else None
            values[side] = evidence.first_pass(side, self.id) + evidence.read(
                side, self.id, screening
            )
            if self._tally(values[CANDIDATE]).rate == 1:
                return "held"
        if values[BASELINE] != values[CANDIDATE]:
            return None
        return "flaky" if len(set(values[BASELINE])) > 1 else "known failure"

    def _tally(self, values: Sequence[float]) -> Tally:
        return tally(values, self.evidence.metric)

    def _decide_first_pass(self) -> Standing:
        before, after = (self._tally(self.evidence.first_pass(side, self.id)) for side in SIDES)
        if after.rate < before.rate:
            return "regressed"
        return "held" if after.rate == 1 else "known failure"

    def _decide_stored(self) -> Standing:
        before, after = (self._tally(self.evidence.stored(side, self.id)) for side in SIDES)
        if after.rate < 1 and before.passes:
            return "unsettled"
        self.wanted = frozenset()
        return "held" if after.rate == 1 else "known failure"

    def _decide_by_reruns(self, is_paired: bool) -> Standing:
        evidence = self.evidence
        repeats = [evidence.repeats(side, self.id) for side in SIDES]
        screening = range(repeats[CANDIDATE], max(repeats[CANDIDATE], SCREENING_TRIALS))
        if absent := evidence.absent(CANDIDATE, self.id, screening):
            self.wanted = absent
            return "unsettled"
        values = evidence.first_pass(CANDIDATE, self.id)
        if self._tally(values + evidence.read(CANDIDATE, self.id, screening)).rate == 1:
            return "held"
        starts = (screening.stop if is_paired else repeats[BASELINE], screening.stop)
        for fresh in (4, 8, 16):
            numbers = [range(start, start + fresh) for start in starts]
            for side in SIDES:
                self.wanted |= evidence.absent(side, self.id, numbers[side])
            if self.wanted:
                break
            before, after = (self._tally(evidence.read(s, self.id, numbers[s])) for s in SIDES)
            if standing := _decide_fresh_pairs(before, after):
                return standing
        return "unsettled"


def _decide_fresh_pairs(before: Tally, after: Tally) -> Standing | None:
    gap = before.passes - after.passes
    if before.trials == 4:
        return "regressed" if gap == 4 else None if before.passes else "known failure"
    if gap >= before.trials / 2 and fisher(before, after) <= _SIGNIFICANCE:
        return "regressed"
    return "flaky" if gap <= (0 if before.trials == 8 else 3) else None


def decide_graded(
    case_id: str, evidence: Evidence, settings: Settings, cases: int
) -> tuple[Standing, frozenset[Want]]:
    """`cases` is the number in the clause, each of which is a chance of a false alarm."""
    metric = evidence.metric

    def losses(values: Sequence[float]) -> list[float]:
        return [metric.harm(value - metric.best) / metric.width for value in values]

    if settings.deterministic:
        before, after = (losses(evidence.first_pass(side, case_id)) for side in SIDES)
        return "regressed" if fmean(after) > fmean(before) + MARGIN else "held", frozenset()
    for look in _LOOKS:
        numbers = [range(evidence.repeats(side, case_id), look[side]) for side in SIDES]
        wanted = frozenset().union(*(evidence.absent(s, case_id, numbers[s]) for s in SIDES))
        if wanted and settings.rerun:
            return "unsettled", wanted
        if wanted:
            before, after = (losses(evidence.stored(side, case_id)) for side in SIDES)
            standing = _with_no_more_trials(before, after, cases)
            return standing, wanted if standing == "unsettled" else frozenset()
        before, after = (
            losses(evidence.first_pass(s, case_id) + evidence.read(s, case_id, numbers[s]))
            for s in (BASELINE, CANDIDATE)
        )
        if found := _look(before, after, cases, is_last=look == _LOOKS[-1]):
            return found, frozenset()
    return "unsettled", frozenset()


def _look(before: list[float], after: list[float], cases: int, *, is_last: bool) -> Standing | None:
    # One trial of the baseline may have been an unlucky one, so it proves nothing.
    if not any(after) or (len(before) >= 3 and max(after) <= min(before) + MARGIN):
        return "held"
    if len(before) < 5:
        return None
    loss, z = fmean(after) - fmean(before), rise(before, after)
    if z >= z_for(_FALSE_BLOCKS / cases):
        return "regressed"
    if is_last:
        return "flaky" if z < z_for(_FALSE_REVIEWS / cases) and loss <= _LARGE_LOSS else None
    at_most = loss + z_for(0.05) * welch_error(before, after)
    return "flaky" if loss <= MARGIN or (at_most <= _SMALL_LOSS and z < z_for(0.05)) else None


def _with_no_more_trials(before: list[float], after: list[float], cases: int) -> Standing:
    if max(after) <= max(before) + MARGIN and fmean(after) <= fmean(before) + MARGIN:
        return "held"
    return "regressed" if rise(before, after) >= z_for(_FALSE_BLOCKS / cases) else "unsettled"
