"""What a check will take, and what it can detect."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from samecase.compare.readings import Paired, known
from samecase.gate.evidence import Clause
from samecase.gate.procedures.high_risk import SCREENING_TRIALS
from samecase.gate.procedures.tolerance import depth_for, leading
from samecase.gate.rules import clauses_of
from samecase.model import Dataset, Metric, Result, Rule, Run, Slice
from samecase.stats import power
from samecase.stats.intervals import variance

# What reruns added in simulation, for an unchanged agent with 15% flaky cases.
_TYPICAL_RERUNS = 0.4
# One case in ten flips.
_ASSUMED_VARIANCE = 0.1


class Sensitivity(Result):
    """One tolerance, on all its cases or its smallest slice. Drops are shares of the range."""

    rule: str
    slice: Slice
    cases: int
    tolerance: float
    smallest_drop: float
    """The smallest drop on these very cases that blocks, if they break outright."""
    broken_cases: int
    """The same, as a number of cases."""
    repeats_needed: int
    """To see a loss of that size 95% of the time when it is intermittent."""
    detectable_drop: float
    """The smallest drop on the traffic that the cases sample that they would usually show."""
    cases_needed: int | None
    """To vouch for that traffic within the tolerance. No number does for a tolerance of 0."""
    variance: float
    variance_is_measured: bool
    loss_caught: int
    """The loss, in cases, that a check catches 19 times in 20 even if it comes and goes."""


class SweepPlan(Result):
    variants: int
    calls: int
    """Typically: the baseline, a quick check of each variant, and a full one of the winner."""
    max_calls: int
    cost: float | None
    """If every variant cost as much as the latest run."""


class Plan(Result):
    cases: int
    first_pass: int
    least_calls: int
    """If nothing flips: the first pass, and the further trials that a pass needs."""
    calls: int
    """Typically."""
    max_calls: int
    """As many as both `max_calls` and `max_cost` allow."""
    seconds: float | None
    """Like `cost`, for the typical calls at the latest run's pace; `None` if there is none."""
    cost: float | None
    rules: list[Sensitivity]
    max_cost: float | None = None
    sweep: SweepPlan | None = None
    """For a suite with a matrix."""


def plan_sweep(check: Plan, variants: int, max_calls: int) -> SweepPlan:
    one_side = check.first_pass // 2
    reruns = round(_TYPICAL_RERUNS * one_side) if check.calls > check.least_calls else 0
    # The winner's full check has the baseline's first pass already.
    calls = variants * (one_side + reruns) + max(check.calls, check.least_calls)
    cost = None if check.cost is None else check.cost / max(1, check.calls) * calls
    return SweepPlan(variants=variants, calls=calls, max_calls=max_calls, cost=cost)


def plan(
    dataset: Dataset,
    rules: Mapping[str, Rule],
    metrics: Mapping[str, Metric],
    *,
    repeats: int,
    deterministic: bool,
    concurrency: int,
    max_calls: int,
    max_cost: float | None,
    latest: Run | None,
    compared: tuple[Run, Run] | None,
) -> Plan:
    """`latest` gives the pace and the cost, and `compared`, if aligned, the variance."""
    clauses = [c for name, r in rules.items() for c in clauses_of(name, r, dataset, dataset.cases)]
    first_pass = least = calls = 2 * repeats * len(dataset)
    if not deterministic:
        least = _trials_before_a_pass(clauses, metrics, dataset, repeats)
        calls = least + round(_TYPICAL_RERUNS * first_pass)

    trials = [t for t in latest.first_pass_trials() if t.status == "ok"] if latest else []
    latencies = known(trial.latency for trial in trials)
    costs = [t.cost + t.evaluation_cost for t in trials if t.cost is not None and t.models]
    each = fmean(costs) if costs and len(costs) == len(trials) else None
    if each and max_cost is not None:
        max_calls = min(max_calls, math.floor(max_cost / each + power.MARGIN))
    calls = min(calls, max_calls)

    sensitivities = []
    for name, rule in rules.items():
        own = [c for c in clauses if c.name == name and c.requirement == "tolerance" and c.cases]
        if own and (metric := metrics.get(rule.metric)):
            ends = dict.fromkeys([own[0], min(own, key=lambda clause: len(clause.cases))])
            sensitivities += [_sensitivity(clause, metric, compared) for clause in ends]
    return Plan(
        cases=len(dataset),
        first_pass=first_pass,
        least_calls=least,
        calls=calls,
        max_calls=max_calls,
        seconds=fmean(latencies) * max(1, calls / concurrency) if latencies else None,
        cost=None if each is None else each * calls,
        max_cost=max_cost,
        rules=sensitivities,
    )


def _trials_before_a_pass(
    clauses: Sequence[Clause], metrics: Mapping[str, Metric], dataset: Dataset, repeats: int
) -> int:
    """If no result changes, and the change reaches every case."""
    pairs = dict.fromkeys(dataset.cases, repeats)
    on_means = [c for c in clauses if c.requirement == "tolerance" and c.rule.stat == "mean"]
    for name, metric in metrics.items():
        for clause in leading(c for c in on_means if c.rule.metric == name):
            loss = power.loss_to_catch(_tolerance(clause, metric), len(clause.cases))
            pairs |= {id: max(pairs[id], depth_for(loss)) for id in clause.cases}
    high_risk = {id for c in clauses if c.requirement == "no_regression" for id in c.cases}
    screening = sum(max(0, SCREENING_TRIALS - pairs[id]) for id in high_risk)
    return 2 * sum(pairs.values()) + screening


def _tolerance(clause: Clause, metric: Metric) -> float:
    assert clause.rule.tolerance
    amount, is_relative = clause.rule.tolerance
    return amount if is_relative else amount / metric.width


def _sensitivity(clause: Clause, metric: Metric, compared: tuple[Run, Run] | None) -> Sensitivity:
    tolerance, cases = _tolerance(clause, metric), len(clause.cases)
    means = Paired(*compared).metrics[metric.name].means if compared else {}
    differences = [(new - old) / metric.width for old, new in means.values()]
    is_measured = len(differences) > 1
    spread = variance(differences, ddof=1) if is_measured else _ASSUMED_VARIANCE
    broken = power.allowed_losses(tolerance, cases) + 1
    return Sensitivity(
        rule=clause.name,
        slice=clause.slice,
        cases=cases,
        tolerance=tolerance,
        smallest_drop=broken / cases,
        broken_cases=broken,
        repeats_needed=power.repeats_needed(broken),
        detectable_drop=power.detectable_drop(spread, cases),
        cases_needed=power.cases_needed(spread, tolerance) if tolerance else None,
        variance=spread,
        variance_is_measured=is_measured,
        loss_caught=math.ceil(power.loss_to_catch(tolerance, cases) - power.MARGIN),
    )
