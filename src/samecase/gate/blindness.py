"""A rule against the baseline that could not have detected anything has not passed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Pairs
from samecase.content import excerpt, same
from samecase.errors import count
from samecase.gate.evidence import Clause, Extent, Finding
from samecase.gate.outcomes import Outcome
from samecase.gate.rules import allowance
from samecase.model import Doubt, Run, Verdict
from samecase.stats.intervals import statistic
from samecase.stats.power import MARGIN

_FEWEST_CASES = 5
_TOO_UNLIKELY = 0.001
_ADVICE = "Check the agent's keys and the evaluator's settings"


def blind_rules(outcomes: Iterable[Outcome], paired: Paired) -> Iterator[Outcome]:
    """It looks at the whole dataset. One known failure, or one bad slice, is no sign of it."""
    passed = {
        outcome.clause.name: outcome.clause
        for outcome in outcomes
        if (
            outcome.clause.is_against_baseline
            or paired.metrics[outcome.clause.rule.metric].metric.compares
        )
        and outcome.verdict is Verdict.PASS
        and not outcome.clause.slice
    }
    for clause in passed.values():
        pairs = paired.metrics[clause.rule.metric]
        if pairs.metric.is_measure or len(pairs.first_pass) < min(2, len(pairs.dataset)):
            continue
        if why := _no_room_to_fall(clause, pairs) or _one_wrong_output(pairs):
            reason = f"{why}, so this rule could not have detected anything. {_ADVICE}"
            finding = Finding(Verdict.REVIEW, reason, extent=Extent())
            yield replace(Outcome.of(clause, finding), kind="blind")


def failed_part(runs: Sequence[Run], part: Collection[str], name: str) -> Iterator[Doubt]:
    """Some cases ran in another shell or on another machine, which may have lacked a key."""
    for metric in runs[CANDIDATE].manifest.metrics.values():
        inside: list[bool] = []
        outside: list[bool] = []
        for run in runs:
            for trial in run.first_pass_trials():
                if (value := trial.value(metric.name)) is not None:
                    (inside if trial.case_id in part else outside).append(value == metric.worst)
        failing = (sum(outside) + 1) / (len(outside) + 2)
        if inside and all(inside) and failing ** len(part) < _TOO_UNLIKELY:
            yield Doubt(
                "failed part",
                f"{metric.name} fails on both sides in all {count(len(part), 'case')} of {name}, "
                f"unlike in the other cases. {_ADVICE} there, and start a new check",
                sorted(part),
            )
            return


def _no_room_to_fall(clause: Clause, pairs: Pairs) -> str | None:
    metric = pairs.metric
    values = (side.value(trial) for side in pairs.sides for trial in side.sheet.with_reruns)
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
    metric, trials = pairs.metric, pairs.sides[CANDIDATE].sheet.first_pass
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
