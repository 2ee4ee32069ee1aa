"""`require = "no_regression"`: each case is judged alone, and no gain elsewhere offsets it."""

from collections import defaultdict
from statistics import fmean
from typing import Literal

from samecase.compare.readings import CANDIDATE, SIDES
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.guarantees import of_single_cases
from samecase.gate.procedures.trials import Trials, more
from samecase.model import Verdict
from samecase.stats.power import MARGIN

SCREENING_TRIALS = 5
_QUOTED = 3
_TO_CATCH, _TO_CATCH_IF_NEW = 0.5, 0.25
"""The loss that must not pass. It is smaller for a failure that the baseline has never shown."""

Standing = Literal["held", "known failure", "flaky", "regressed", "unsettled", "crashed"]


def decide_no_regression(clause: Clause, evidence: Evidence, settings: Settings) -> Finding:
    cases: dict[Standing, list[str]] = defaultdict(list)
    wanted: set[Want] = set()
    trials = Trials(evidence, settings)
    for case_id in clause.cases:
        standing, own = _decide_case(case_id, trials, settings, len(clause.cases))
        if standing not in ("regressed", "unsettled") and _both_crash(case_id, evidence):
            standing = "crashed"
        cases[standing].append(case_id)
        wanted |= own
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
            doubts.append(f"too few trials to decide on {unsettled}")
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
    fewest = min(len(evidence.stored(CANDIDATE, id)) for id in clause.cases)
    catches = of_single_cases(
        is_binary=evidence.pairs.is_binary,
        is_screened=fewest >= SCREENING_TRIALS,
        deterministic=settings.deterministic,
    )
    return Finding(clause, Verdict.PASS, reason, catches=catches, quoted=cases["flaky"][:_QUOTED])


def _decide_case(
    id: str, trials: Trials, settings: Settings, cases: int
) -> tuple[Standing, frozenset[Want]]:
    evidence, pairs = trials.evidence, max(trials.repeats(id), SCREENING_TRIALS)
    if settings.deterministic:
        is_worse = trials.loss(id, 1).size > MARGIN
        return "regressed" if is_worse else _no_worse(id, evidence), frozenset()
    # A candidate that has only best scores needs no baseline to compare with.
    wanted = evidence.absent(CANDIDATE, id, range(evidence.repeats(CANDIDATE, id), pairs))
    if not wanted and not any(trials.shortfalls(CANDIDATE, id, pairs)):
        return "held", frozenset()
    while not (wanted := wanted or trials.absent([id], pairs)):
        before, after = (trials.shortfalls(side, id, pairs) for side in SIDES)
        loss = trials.loss(id, pairs)
        if loss.is_past(0, chances=cases):
            return "regressed", frozenset()
        is_new = max(after) - max(before) > _TO_CATCH
        is_tie = before == after and settings.is_paired
        if is_tie or max(after) <= min(before) + MARGIN:
            return _no_worse(id, evidence), frozenset()
        if loss.at_most(pairs) < (_TO_CATCH_IF_NEW if is_new else _TO_CATCH):
            return "flaky", frozenset()
        pairs = more(pairs)
    if not settings.rerun and not _has_fallen(id, evidence):
        return _no_worse(id, evidence), frozenset()
    return "unsettled", wanted


def _no_worse(id: str, evidence: Evidence) -> Standing:
    scores = set(evidence.stored(CANDIDATE, id))
    if not evidence.pairs.is_binary or scores == {evidence.metric.best}:
        return "held"
    return "flaky" if len(scores) > 1 else "known failure"


def _has_fallen(id: str, evidence: Evidence) -> bool:
    """With no trials to come: whether one of the candidate is worse than one of the baseline."""
    before, after = ([evidence.metric.harm(v) for v in evidence.stored(s, id)] for s in SIDES)
    if evidence.pairs.is_binary:
        return max(after) > min(before)
    return max(after) > max(before) + MARGIN or fmean(after) > fmean(before) + MARGIN


def _both_crash(id: str, evidence: Evidence) -> bool:
    first_passes = (run.first_pass(id) for run in evidence.pairs.runs)
    return all(any(t and t.status == "task_error" for t in trials) for trials in first_passes)
