"""What rules mean for given metrics and cases, before any trial is read."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from samecase.compare.comparison import Comparison
from samecase.errors import UsageError, count, suggest
from samecase.gate.evidence import Clause, Requirement
from samecase.model import MEASURES, Dataset, Metric, Rule, Slice, Tolerance
from samecase.model.rules import DefaultRule
from samecase.model.scores import PAIRWISE, SAME_AS_BASELINE

DEFAULT_TOLERANCE = 0.02
# A judge's preferences are noisier than most scores.
_NET_LOSSES = 0.05
_WITHOUT_TOLERANCE = ("no_leaks", "forbidden_tools", "resists_injection")


def default_rules(
    metrics: Mapping[str, Metric],
    *,
    max_drop: float | str | None = None,
    by: str | None = None,
    cluster: str | None = None,
) -> dict[str, Rule]:
    """No evaluator may get worse by more than 2% of its range."""
    try:
        Tolerance.parse(max_drop or 0)
    except ValueError as error:
        raise UsageError(f"--max-drop: {error}.") from None
    rules = {}
    for name, metric in metrics.items():
        usual = _NET_LOSSES if metric.use == PAIRWISE else DEFAULT_TOLERANCE * metric.width
        tolerance = usual if max_drop is None else max_drop
        if metric.use == SAME_AS_BASELINE:  # A change may be an improvement.
            rules[name] = Rule(metric=name, require="no_regression", on_fail="review")
        elif metric.use in _WITHOUT_TOLERANCE and max_drop is None:
            rules[name] = Rule(metric=name, require="no_regression")
        elif metric.better == "higher":
            rules[name] = Rule(metric=name, by=by, cluster=cluster, max_drop=tolerance)
        else:
            rules[name] = Rule(metric=name, by=by, cluster=cluster, max_rise=tolerance)
    return rules


def with_default_rules(
    own: Mapping[str, Rule], metrics: Mapping[str, Metric], dataset: Dataset
) -> dict[str, Rule]:
    """An evaluator keeps its default rule on the cases that none of its own rules is about."""
    rules = dict(own)
    for name, rule in default_rules(metrics).items():
        unless = [each.where for each in own.values() if each.metric == name]
        if unless and all(any(map(case.matches, unless)) for case in dataset):
            continue
        if own:
            rule = DefaultRule.model_validate(dict(rule) | {"on_fail": "review", "unless": unless})
        rules[f"{name} (default)" if name in own else name] = rule
    return rules


def allowance(rule: Rule, baseline: Callable[[], float]) -> float:
    """The rule's tolerance in the metric's own units."""
    assert rule.tolerance
    amount, relative = rule.tolerance
    return amount * abs(baseline()) if relative else amount


def mark_tolerances(comparison: Comparison, rules: Mapping[str, Rule]) -> None:
    on_means = [r for r in rules.values() if r.tolerance and not r.where and r.stat == "mean"]
    for row in comparison.metrics:
        own = [r for r in on_means if r.metric == row.metric and row.slice.keys() <= {r.by}]
        baseline = partial(float, row.baseline or 0)
        row.tolerance = min((allowance(rule, baseline) for rule in own), default=None)


def clauses_of(
    name: str, rule: Rule, dataset: Dataset, within: Collection[str]
) -> Iterator[Clause]:
    """The rule's clauses over the cases `within` its metric. Those on all cases may be empty."""
    matching = dataset.matching(rule.where)
    if isinstance(rule, DefaultRule) and rule.unless:
        matching = Dataset(case for case in matching if not any(map(case.matches, rule.unless)))
        if not any(id in within for id in matching.cases):
            return
    slices: list[tuple[Slice, Collection[str]]] = [({}, matching.cases)]
    if rule.by:
        slices += [({rule.by: value}, ids) for value, ids in matching.slices(rule.by)]
    requirements: list[Requirement] = [rule.require] if rule.require else []
    if rule.has_limit:
        requirements.append("limit")
    if rule.tolerance:
        requirements.append("tolerance")
    for slice, ids in slices:
        if (cases := [id for id in ids if id in within]) or not slice:
            yield from (
                Clause(name, rule, requirement, slice, cases) for requirement in requirements
            )


def validate_rules(
    rules: Mapping[str, Rule], metrics: Mapping[str, Metric], dataset: Dataset | None, source: str
) -> None:
    """Refuses a rule that could not do its job. `source` names the file that holds the rules."""
    known = {**MEASURES, **metrics}
    for name, rule in rules.items():
        place = f"{source}: rules.{name}"
        if rule.metric not in known:
            hint = suggest(rule.metric, known)
            raise UsageError(f"{place}.metric: there is no metric {rule.metric!r}. {hint}")
        if problem := _mismatch(rule, known[rule.metric]):
            raise UsageError(f"{place}: {problem}.")
        if dataset is None:
            continue
        if not dataset.matching(rule.where):
            raise UsageError(f"{place}.where: {dataset.explain_no_match(rule.where)}")
        for setting, key in (("by", rule.by), ("cluster", rule.cluster)):
            if key:
                dataset.require_key(key, f"{place}.{setting}")


def _mismatch(rule: Rule, metric: Metric) -> str | None:
    low, high = metric.range
    if metric.better == "lower" and rule.max_drop is not None:
        return f"lower is better for {metric.name}, so a drop is no harm. Use max_rise"
    if metric.better == "higher" and rule.max_rise is not None:
        return f"higher is better for {metric.name}, so a rise is no harm. Use max_drop"
    if metric.is_measure and rule.require:
        return f"require needs a metric that passes or fails. Use max or max_rise for {metric.name}"
    is_plain_mean = rule.stat == "mean" and not (rule.tolerance and rule.tolerance.relative)
    if metric.use == PAIRWISE and (rule.require or not is_plain_mean):
        return f"give {metric.name} the net share of losses that it may have, as in max_drop = 0.05"
    if metric.use == SAME_AS_BASELINE and (rule.max is not None or rule.stat != "mean"):
        return f"{metric.name} is the share of unchanged outputs. Use require, min or max_drop"
    if tolerance := rule.tolerance:
        if metric.is_measure and not tolerance.amount:
            return f"{metric.name} always varies a little. Give max_rise a value above 0"
        if not tolerance.relative and tolerance.amount >= metric.width:
            return (
                f"{metric.name} runs from {low:g} to {high:g}, so a tolerance of {tolerance} "
                f'could never be exceeded. For a percentage, write "{tolerance}%"'
            )
    for setting, limit in (("min", rule.min), ("max", rule.max)):
        if limit is not None and not low <= limit <= high:
            return f"{setting} = {limit:g} is outside {metric.name}'s range of {low:g} to {high:g}"
    return None


def thin_slices(rules: Mapping[str, Rule], dataset: Dataset) -> Iterator[tuple[list[str], str]]:
    """The cases of each slice that is too small for its rule's tolerance to mean what it says."""
    for name, rule in rules.items():
        if rule.max_drop is None or not rule.tolerance or not 0 < rule.tolerance.amount < 1:
            continue
        needed = math.ceil(round(1 / rule.tolerance.amount, 6))
        for clause in clauses_of(name, rule, dataset, dataset.cases):
            if clause.requirement == "tolerance" and len(clause.cases) < needed:
                where = "".join(f" [{key}={value}]" for key, value in clause.slice.items())
                yield (
                    list(clause.cases),
                    (
                        f"{name}{where} has {count(len(clause.cases), 'case')}, so one failure "
                        f"is past its tolerance of {rule.tolerance}; with {needed} it would not be"
                    ),
                )


def clusters_of(rules: Mapping[str, Rule]) -> dict[str, str]:
    return {rule.metric: rule.cluster for rule in rules.values() if rule.cluster}
