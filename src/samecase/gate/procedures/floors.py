"""`require = "always"`, `min` and `max`: the candidate alone, and no inference."""

import math
from statistics import fmean

from samecase.compare.readings import CANDIDATE
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Extent
from samecase.gate.findings import Finding
from samecase.gate.rules import DEFAULT_TOLERANCE
from samecase.model import Verdict
from samecase.stats.intervals import statistic
from samecase.stats.power import MARGIN

_MEASURES_NOISE = 0.2


def decide_always(clause: Clause, evidence: Evidence) -> Finding:
    best = evidence.metric.best
    failed = [id for id in clause.cases if any(v != best for v in evidence.stored(CANDIDATE, id))]
    if failed:
        reason = f"{evidence.metric.name} must always pass, and failed on {some(failed)}"
        return Finding(clause, Verdict.BLOCK, reason, failed)
    return Finding(
        clause, Verdict.PASS, f"every trial passed, on {count(len(clause.cases), 'case')}"
    )


def decide_limit(clause: Clause, evidence: Evidence) -> Finding:
    rule, metric = clause.rule, evidence.metric
    means = {id: fmean(evidence.first_pass(CANDIDATE, id)) for id in clause.cases}
    if any(map(math.isnan, means.values())):
        return Finding(clause, Verdict.INVALID, "")
    value = statistic(list(means.values()), clause.stat(metric))
    figure = f"{clause.figure(metric)} is {metric.format(value)}"
    noise = _MEASURES_NOISE * value if metric.is_measure else DEFAULT_TOLERANCE * metric.width
    if rule.min is not None and value < rule.min - MARGIN:
        below = [id for id, mean in means.items() if mean < rule.min]
        return Finding(
            clause,
            Verdict.BLOCK,
            f"{figure}, below the min of {rule.min:g}",
            below,
            extent=Extent(-value, noise),
        )
    if rule.max is not None and value > rule.max + MARGIN:
        above = [id for id, mean in means.items() if mean > rule.max]
        return Finding(
            clause,
            Verdict.BLOCK,
            f"{figure}, above the max of {rule.max:g}",
            above,
            extent=Extent(value, noise),
        )
    limits = [f"{k} {v:g}" for k, v in (("min", rule.min), ("max", rule.max)) if v is not None]
    return Finding(clause, Verdict.PASS, f"{figure} ({', '.join(limits)})")
