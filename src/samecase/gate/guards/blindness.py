"""A rule against the baseline that could not have detected anything has not passed."""

from collections.abc import Iterable, Iterator

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Pairs
from samecase.content import excerpt, same
from samecase.errors import count
from samecase.gate.context import Facts
from samecase.gate.evidence import Clause, Extent
from samecase.gate.findings import Finding
from samecase.gate.rules import allowance
from samecase.model import Verdict
from samecase.stats.intervals import statistic
from samecase.stats.power import MARGIN

_FEWEST_CASES = 5
_ADVICE = "Check the agent's API keys and params, and the evaluator's settings"


def blind_rules(findings: list[Finding], facts: Facts) -> list[Finding]:
    return [*findings, *_blind(findings, facts.paired)]


def _blind(findings: Iterable[Finding], paired: Paired) -> Iterator[Finding]:
    """It looks at the whole dataset. One known failure, or one bad slice, is no sign of it."""
    passed = {
        finding.clause.name: finding.clause
        for finding in findings
        if (
            finding.clause.is_against_baseline
            or paired.metrics[finding.clause.rule.metric].metric.compares
        )
        and finding.verdict is Verdict.PASS
        and not finding.clause.slice
    }
    for clause in passed.values():
        pairs = paired.metrics[clause.rule.metric]
        if pairs.metric.is_measure or len(pairs.first_pass) < min(2, len(pairs.dataset)):
            continue
        if why := _no_room_to_fall(clause, pairs) or _one_wrong_output(pairs):
            reason = f"{why}, so this rule could not have detected anything. {_ADVICE}"
            blind = Finding(clause, Verdict.REVIEW, reason, extent=Extent(), kind="blind")
            yield blind.under_its_rule()


def _no_room_to_fall(clause: Clause, pairs: Pairs) -> str | None:
    metric = pairs.metric
    values = (side.value(trial) for side in pairs.sides for trial in side.index.with_reruns)
    if all(value in (None, metric.worst) for value in values):
        return f"{metric.name} fails on both sides in all {count(len(pairs.first_pass), 'case')}"
    if clause.requirement != "tolerance" or clause.rule.where or not pairs.means:
        return None
    sides = zip(*pairs.means.values(), strict=True)
    before, after = (statistic(side, clause.stat(metric)) for side in sides)
    tolerated = allowance(clause.rule, lambda: before)
    room = max(metric.harm(metric.worst - value) for value in (before, after))
    if room > min(tolerated, metric.width / 2) + MARGIN or len(pairs.means) < _FEWEST_CASES:
        return None
    return (
        f"{clause.figure(metric)} is {metric.format(before)} in the baseline and "
        f"{metric.format(after)} in the candidate, which is within the tolerance of the worst value"
    )


def _one_wrong_output(pairs: Pairs) -> str | None:
    """An agent that hides its errors behind one reply is right where that reply is expected."""
    metric, trials = pairs.metric, pairs.sides[CANDIDATE].index.first_pass
    if len(trials) < _FEWEST_CASES or pairs.runs[CANDIDATE].is_file or metric.reads_trace:
        return None
    if not all(same(trial.judged_by(metric), trials[0].judged_by(metric)) for trial in trials):
        return None
    if metric.compares and len(pairs.dataset) >= _FEWEST_CASES:
        shown = excerpt(trials[0].judged_by(metric), 60)
        return f"the candidate gave one output in all {count(len(pairs.dataset), 'case')} ({shown})"
    middle = (metric.best + metric.worst) / 2
    failing = sum(metric.harm(means[BASELINE] - middle) > 0 for means in pairs.means.values())
    if failing <= len(pairs.means) / 2 or len(pairs.dataset) < _FEWEST_CASES:
        return None
    return (
        f"the candidate gave one output in all {count(len(pairs.dataset), 'case')} "
        f"({excerpt(trials[0].judged_by(metric), 60)}), and most of them fail in the baseline too"
    )
