"""What a person sees of an outcome, as hashes that a later check can be compared with."""

from typing import Any

from msgspec import UNSET

from samecase.content import as_text, digest, pick
from samecase.gate.outcomes import Outcome
from samecase.model import MEASURES, Metric, Run, Seen, SeenCase, Trial, Verdict
from samecase.model.scores import PAIRWISE, SAME_AS_BASELINE

_HASH_LENGTH = 12
_STEADY_TRIALS = 2


def seen(outcome: Outcome, candidate: Run, *, deterministic: bool) -> Seen:
    clause = outcome.clause
    metric = (MEASURES | candidate.manifest.metrics)[clause.rule.metric]
    cases = candidate.dataset.cases
    selection = digest(sorted(cases[id].version for id in clause.cases)) if outcome.extent else ""
    return Seen(
        rule=clause.name,
        slice=clause.slice,
        kind=outcome.kind,
        evaluator=f"{metric.name} {metric.version[:_HASH_LENGTH]}".strip(),
        was_block=outcome.verdict is Verdict.BLOCK,
        cases={id: _seen_case(candidate, id, metric, deterministic) for id in outcome.cases},
        selection=selection[:_HASH_LENGTH] or None,
        severity=outcome.extent.severity if outcome.extent else 0.0,
    )


def _seen_case(run: Run, case_id: str, metric: Metric, deterministic: bool) -> SeenCase:
    trials = [trial for trial in run.trials.get(case_id, {}).values() if _fell_short(trial, metric)]
    outputs = {
        f"{trial.status} {digest(shown := _shown(trial, metric))[:_HASH_LENGTH]}": shown
        for trial in trials
    }
    is_steady = len(outputs) == 1 and (deterministic or len(trials) >= _STEADY_TRIALS)
    return SeenCase(
        version=run.dataset.cases[case_id].version[:_HASH_LENGTH],
        outputs=sorted(outputs),
        is_steady=is_steady,
        example=next((as_text(output) for output in outputs.values()), None),
    )


def _fell_short(trial: Trial, metric: Metric) -> bool:
    if metric.is_measure:
        return trial.status == "task_error"
    if metric.use == PAIRWISE:
        return trial.value(metric.name) == metric.worst
    return trial.value(metric.name) not in (None, metric.best)


def _shown(trial: Trial, metric: Metric) -> Any:
    """What the evaluator found fault with."""
    if trial.status != "ok":
        return trial.error
    is_in_the_reason = metric.use == SAME_AS_BASELINE or (
        metric.reads_trace and not metric.is_judge
    )
    if is_in_the_reason and (why := trial.scores[metric.name].reason):
        return why
    judged = trial.judged_by(metric)
    part = pick(judged, metric.field)
    return judged if part is UNSET else part
