"""`scope = "population"`: to pass, the cases must also vouch for the traffic that they sample."""

import math
from statistics import fmean

from samecase.compare.comparison import score_interval
from samecase.compare.readings import SIDES
from samecase.errors import count
from samecase.gate.evidence import Clause, Evidence, Extent, Finding
from samecase.gate.rules import allowance
from samecase.model import Verdict
from samecase.stats.intervals import difference, log_ratio, ratio_interval, statistic
from samecase.stats.power import MARGIN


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
    return Finding(Verdict.REVIEW, reason, extent=Extent())
