"""Gives each clause to its procedure, once for each way of filling in the missing scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from samecase.compare.comparison import score_interval
from samecase.compare.readings import CANDIDATE, SIDES, Pairs
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Extent, Settings
from samecase.gate.findings import Finding
from samecase.gate.procedures.figures import decide_figure
from samecase.gate.procedures.floors import decide_always, decide_limit
from samecase.gate.procedures.high_risk import SCREENING_TRIALS, decide_no_regression
from samecase.gate.procedures.sameness import decide_sameness
from samecase.gate.procedures.tolerance import decide_tolerances
from samecase.gate.rules import DEFAULT_TOLERANCE, allowance, clauses_of
from samecase.model import MEASURES, Dataset, Rule, Verdict
from samecase.model.scores import SAME_AS_BASELINE
from samecase.stats.intervals import difference, log_ratio, ratio_interval, statistic
from samecase.stats.power import MARGIN, loss_to_catch, trials_to_catch


def decide_clauses(
    clauses: list[Clause], pairs: Pairs, settings: Settings
) -> tuple[list[Evidence], dict[Clause, Finding]]:
    """A verdict stands only if it holds whatever the missing scores would have been."""
    worst = Evidence(pairs, "worst")
    at_worst = _decide(clauses, worst, settings)
    if not worst.filled or pairs.metric.use == SAME_AS_BASELINE:
        return [worst], at_worst
    best = Evidence(pairs, "best")
    at_best = _decide(clauses, best, settings)
    findings = {}
    for clause in clauses:
        low, high = at_worst[clause], at_best[clause]
        wanted = low.wanted | high.wanted
        missing = [id for id in clause.cases if id in worst.filled or id in best.filled]
        if low.verdict is not high.verdict or (low.verdict is Verdict.INVALID and not low.reason):
            findings[clause] = replace(_turning_on(missing, clause, pairs), wanted=wanted)
        elif missing and low.verdict is not Verdict.INVALID:
            # Quote the filling that is least favourable to the verdict given.
            found = low if low.verdict is Verdict.PASS else high
            bound = "worst" if found is low else "best"
            caveat = f"with the missing scores of {count(len(missing), 'case')} at their {bound}"
            findings[clause] = replace(found, reason=f"{found.reason} ({caveat})", wanted=wanted)
        else:
            findings[clause] = replace(low, wanted=wanted)
    return [worst, best], findings


def opening_trials(rules: Mapping[str, Rule], dataset: Dataset) -> dict[str, int]:
    """How many trials the procedures want of a case that the change does not reach."""
    depths: dict[str, int] = {}
    for name, rule in rules.items():
        for clause in clauses_of(name, rule, dataset, dataset.cases):
            if clause.is_against_baseline and not clause.slice and rule.metric not in MEASURES:
                tolerance = rule.tolerance.amount if rule.tolerance else DEFAULT_TOLERANCE
                depth = trials_to_catch(loss_to_catch(tolerance, len(clause.cases)))
                if rule.require and rule.on_fail == "block":
                    depth = max(depth, SCREENING_TRIALS)
                depths |= {id: max(depth, depths.get(id, 0)) for id in clause.cases}
    return depths


def _decide(clauses: list[Clause], evidence: Evidence, settings: Settings) -> dict[Clause, Finding]:
    findings: dict[Clause, Finding] = {}
    on_means = []
    for clause in clauses:
        if not clause.cases:
            findings[clause] = Finding(clause, Verdict.INVALID, "it applies to none of these cases")
        elif evidence.metric.use == SAME_AS_BASELINE:
            findings[clause] = decide_sameness(clause, evidence, settings)
        elif clause.requirement == "always":
            findings[clause] = decide_always(clause, evidence)
        elif clause.requirement == "limit":
            findings[clause] = decide_limit(clause, evidence)
        elif clause.requirement == "no_regression":
            findings[clause] = decide_no_regression(clause, evidence, settings)
        elif clause.rule.stat == "mean" and not evidence.metric.is_measure:
            on_means.append(clause)
        else:
            findings[clause] = decide_figure(clause, evidence, settings)
    findings |= decide_tolerances(on_means, evidence, settings)
    return {
        clause: generalize(found, clause, evidence) if clause.requirement == "tolerance" else found
        for clause, found in findings.items()
    }


def _turning_on(missing: Sequence[str], clause: Clause, pairs: Pairs) -> Finding:
    """A score that is missing through what an agent did is no fault of the evaluation."""
    if not missing or not all(map(pairs.is_partly_applicable, missing)):
        return Finding(clause, Verdict.INVALID, _explain_missing(pairs, missing), missing)
    name = pairs.metric.name
    if dropped := [id for id in missing if id in pairs.dropped]:
        what = f"applied to {count(len(dropped), 'case')} in the baseline, but not in the candidate"
    else:
        what = f"applies to {count(len(missing), 'case')} in only some of the trials"
    reason = f"{name} {what} ({some(dropped or missing, 3)}), and the verdict depends on them"
    return Finding(clause, Verdict.REVIEW, reason, missing)


def _explain_missing(pairs: Pairs, missing: Sequence[str]) -> str:
    name = pairs.metric.name
    where = f"{count(len(missing), 'case')} ({some(missing, 3)})"
    if not pairs.metric.is_measure:
        return f"{name} has no score for {where}, and the verdict depends on those scores"
    remedy = {
        "cost": "It takes a traced model call, and a price: add an unknown one under [prices]",
        "tokens": "It takes a traced model call that reports its tokens",
    }
    hint = f". {remedy[name]}" if name in remedy and not pairs.runs[CANDIDATE].is_file else ""
    return f"{name} is unknown for {where}{hint}"


def generalize(finding: Finding, clause: Clause, evidence: Evidence) -> Finding:
    rule, metric = clause.rule, evidence.metric
    if rule.scope != "population" or finding.verdict is not Verdict.PASS:
        return finding
    before, after = ([fmean(evidence.first_pass(s, id)) for id in clause.cases] for s in SIDES)
    old = statistic(before, clause.stat(metric))
    if not metric.is_measure and rule.stat == "mean":
        deltas = {id: b - a for id, a, b in zip(clause.cases, before, after, strict=True)}
        harm = max(map(metric.harm, score_interval(evidence.pairs, deltas, rule.cluster)))
    elif metric.is_measure and (ratio := log_ratio(before, after, clause.stat(metric))):
        harm = old * (ratio_interval(ratio).high - 1)
    else:
        change = difference(before, after, clause.stat(metric))
        harm = metric.harm(change.size) + change.margin(0.975)
    if harm <= allowance(rule, lambda: old) + MARGIN:
        return finding
    doubt = f"{metric.format(harm)} worse" if math.isfinite(harm) else "worse"
    reason = (
        f"these {count(len(clause.cases), 'case')} held, but are too few to rule out that "
        f"{metric.name} is {doubt} on the traffic that they sample (tolerance {rule.tolerance}). "
        "`samecase plan` says how many it takes"
    )
    return Finding(clause, Verdict.REVIEW, reason, extent=Extent())
