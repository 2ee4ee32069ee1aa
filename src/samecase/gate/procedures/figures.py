"""Tolerances on latency, cost and tokens, and on a median or p95. They take whole passes.

None of these is a sum of bounded losses, which the sequential test needs.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, SideIndex
from samecase.gate.evidence import Clause, Evidence, Extent, Settings
from samecase.gate.findings import Finding
from samecase.gate.procedures.guarantees import of_a_figure
from samecase.gate.rules import allowance
from samecase.model import Metric, Verdict
from samecase.stats.intervals import Change, difference, log_ratio, statistic
from samecase.stats.power import MARGIN

_PASSES = (1, 2, 4)


def decide_figure(clause: Clause, evidence: Evidence, settings: Settings) -> Finding:
    metric = evidence.metric
    # Latency varies even where the answers do not.
    is_exact = settings.deterministic and not metric.is_time

    def reruns(side: SideIndex, case_id: str, passes: int) -> range:
        repeats = evidence.repeats(side, case_id)
        return range(repeats, repeats * passes)

    def means(side: SideIndex, passes: int) -> list[float]:
        return [
            fmean(evidence.first_pass(side, id) + evidence.read(side, id, reruns(side, id, passes)))
            for id in clause.cases
        ]

    before, after = means(BASELINE, 1), means(CANDIDATE, 1)
    verdict, extent = Verdict.REVIEW, Extent()
    for passes in _PASSES:
        absent = (evidence.absent(s, i, reruns(s, i, passes)) for i in clause.cases for s in SIDES)
        if wanted := frozenset().union(*absent):
            break
        if passes > 1:
            before, after = means(BASELINE, passes), means(CANDIDATE, passes)
        if any(map(math.isnan, before + after)):
            return Finding(clause, Verdict.INVALID, "")
        if not (measured := measure_harm(clause, metric, before, after)):
            reason = f"{clause.figure(metric)} is zero, which has no ratio"
            return Finding(
                clause, Verdict.INVALID, f"{reason}. Give the tolerance as a plain number"
            )
        harm, tolerated = measured
        extent = Extent(harm.size, tolerated)
        if is_exact:
            verdict = Verdict.BLOCK if harm.size > tolerated + MARGIN else Verdict.PASS
        else:
            verdict = _test(harm, tolerated, settings.clauses, is_last=passes == _PASSES[-1])
        if verdict is not Verdict.REVIEW:
            break
    finding = _finding(clause, metric, before, after, verdict)
    stat = clause.stat(metric)
    change = (
        statistic(after, stat) - statistic(before, stat)
        if stat == "mean" and not clause.rule.where
        else None
    )
    finding = replace(finding, wanted=wanted, extent=extent, change=change)
    if verdict is not Verdict.PASS:
        return finding
    is_ratio = metric.is_measure and bool(clause.rule.tolerance and clause.rule.tolerance.relative)
    caught = tolerated + (0 if is_exact else harm.margin(0.95))
    return replace(
        finding, catches=of_a_figure(metric, caught, is_ratio=is_ratio, is_exact=is_exact)
    )


def measure_harm(
    clause: Clause, metric: Metric, before: Sequence[float], after: Sequence[float]
) -> tuple[Change, float] | None:
    """How much worse the candidate is, and how much is tolerated, on the same scale."""
    rule, stat = clause.rule, clause.stat(metric)
    if metric.is_measure and rule.tolerance and rule.tolerance.relative:
        change = log_ratio(before, after, stat)
        return (change, math.log1p(rule.tolerance.amount)) if change else None
    change = difference(before, after, stat)
    tolerated = allowance(rule, lambda: statistic(before, stat))
    return change._replace(size=metric.harm(change.size)), tolerated


def _test(harm: Change, tolerated: float, clauses: int, *, is_last: bool) -> Verdict:
    if harm.size <= (tolerated if is_last else tolerated / 2) + MARGIN:
        return Verdict.PASS
    is_past_limit = harm.size - harm.margin(0.95) > tolerated + MARGIN
    is_real = harm.size - harm.margin(1 - 0.005 / clauses) > 0
    return Verdict.BLOCK if is_past_limit and is_real else Verdict.REVIEW


def _finding(
    clause: Clause, metric: Metric, before: list[float], after: list[float], verdict: Verdict
) -> Finding:
    rule, stat = clause.rule, clause.stat(metric)
    old, new = statistic(before, stat), statistic(after, stat)
    share = f" ({new / old - 1:+.0%})" if old > 0 and metric.is_measure else ""
    standing = {Verdict.PASS: "is within", Verdict.BLOCK: "is past"}.get(
        verdict, "may or may not be within"
    )
    reason = (
        f"{clause.figure(metric)} went from {metric.format(old)} to "
        f"{metric.format(new)}{share}; allowing for noise, that {standing} the "
        f"tolerance of {rule.tolerance}"
    )
    if verdict is Verdict.PASS:
        return Finding(clause, verdict, reason)
    harms = {id: metric.harm(b - a) for id, a, b in zip(clause.cases, before, after, strict=True)}
    worse = sorted((id for id in harms if harms[id] > MARGIN), key=lambda id: (-harms[id], id))
    return Finding(clause, verdict, reason, worse)
