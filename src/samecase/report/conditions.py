"""The sentences that say what a verdict rests on."""

from collections.abc import Iterator

from samecase.compare.comparison import Difference
from samecase.content import digest
from samecase.errors import count
from samecase.gate import Decision, RuleResult
from samecase.model import MEASURES, Manifest, Metric, Rule, Verdict

_NOTABLE_CHANGE = 0.05


def certainty(cause: RuleResult, rule: Rule | None, deterministic: bool) -> str:
    if cause.verdict is Verdict.INVALID:
        return "The check could not compare the two versions, so it says nothing about the change."
    if cause.reviews:
        return "A person decided this."
    if cause.undecided:
        return "There were too few trials to tell this from noise."
    if not cause.is_broken:
        return "The trials do not show whether the candidate is good or bad."
    if cause.guard in ("contract", "baseline"):
        return "The trials do not show whether the candidate is good or bad."
    if cause.guard == "new_cases":
        return "It was seen directly."
    if rule and not rule.tolerance and rule.require != "no_regression":
        return "It was seen directly. This rule makes no allowance for noise."
    if deterministic:
        return "The agent is declared deterministic, so one trial counts as proof."
    return "The difference is too large and too steady to be noise."


def conditions(decision: Decision, baseline: Manifest, candidate: Manifest) -> str:
    rows = [row for row in decision.metrics if not row.slice]
    findings = [*_scores(rows, baseline.metrics), *_measures(rows)]
    causes = list(dict.fromkeys(rule.rule for rule in decision.causes))
    because = f" on {_listed(causes)}" if causes else ""
    if overridden := list(dict.fromkeys(rule.rule for rule in decision.rules if rule.overridden)):
        because += f", with {_listed(overridden)} overridden"
    versions = ", ".join(_versions(baseline, candidate))
    return (
        f"On {count(decision.candidate.cases, 'case')} ({versions}), "
        f"from {_named(baseline)} to {_named(candidate)}, {'; '.join(findings)}; "
        f"so the verdict is {decision.verdict}{because}."
    )


def unrelated_conditions(baseline: Manifest, candidate: Manifest) -> str:
    sides = f"From {_named(baseline)} to {_named(candidate)}"
    return f"{sides}, only unrelated files changed; so the verdict is pass."


def _versions(baseline: Manifest, candidate: Manifest) -> Iterator[str]:
    yield f"dataset {candidate.dataset[:8]}"
    snapshots = (manifest.variant.snapshot for manifest in (baseline, candidate))
    if known := list(dict.fromkeys(snapshot[:8] for snapshot in snapshots if snapshot)):
        yield f"snapshot {' then '.join(known)}"
    if candidate.recording:
        yield f"recording {candidate.recording[:8]}"
    metrics = candidate.metrics.values()
    if all(metric.version for metric in metrics):
        yield f"evaluators {digest({metric.name: metric.version for metric in metrics})[:8]}"
    yield from (f"judge {m.name} {m.version[:8]}" for m in metrics if m.is_judge)


def _named(manifest: Manifest) -> str:
    details = [f"{param} {prompt.alias}" for param, prompt in manifest.variant.prompts.items()]
    if manifest.is_checkout and manifest.commit:
        details.insert(0, f"commit {manifest.commit[:8]}")
    return manifest.variant.name + (f" ({', '.join(details)})" if details else "")


def _scores(rows: list[Difference], metrics: dict[str, Metric]) -> Iterator[str]:
    level = []
    for row in rows:
        if not (metric := metrics.get(row.metric)):
            continue
        missing = f", {row.missing:,} unscored" if row.missing else ""
        if row.baseline is None or row.candidate is None:
            yield f"{row.metric} has no score to compare"
        elif row.worse or row.better or row.missing:
            figures = f"{metric.format(row.baseline)} to {metric.format(row.candidate)}"
            counts = f"{len(row.better):,} better, {len(row.worse):,} worse{missing}"
            yield f"{row.metric} went from {figures} ({counts})"
        else:
            level.append(row.metric)
    if level:
        yield f"{_listed(level)} did not change"


def _measures(rows: list[Difference]) -> Iterator[str]:
    for row in rows:
        if row.metric in ("cost", "latency") and row.baseline and row.delta is not None:
            share, metric = row.delta / row.baseline, MEASURES[row.metric]
            is_clear = row.low is not None and row.high is not None and row.low * row.high > 0
            if abs(share) >= _NOTABLE_CHANGE and (is_clear or row.metric == "cost"):
                each = metric.format(row.baseline + row.delta)
                way = "rose" if share > 0 else "fell"
                yield f"{row.metric} {way} {abs(share):.0%} to {each} a case"
            elif row.metric == "cost":
                yield f"cost stayed near {metric.format(row.baseline)} a case"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def say_that_it_stopped_early(decision: Decision) -> None:
    """The gate has counted each case that did not run at its best, which no reader would."""
    rows = {(row.metric, repr(row.slice)): row for row in decision.metrics}
    for rule in decision.causes:
        if (row := rows.get((rule.metric, repr(rule.slice)))) and row.worse:
            rule.examples = ""
            rule.reason = (
                f"{len(row.worse):,} of the {count(decision.cases_run, 'case')} that ran got "
                f"worse, and {len(row.better):,} better. That settled it, so it stopped early"
            )
