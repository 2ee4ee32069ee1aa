"""A finding as a person saw it, and whether a later check shows the same behaviour."""

from typing import Any

from msgspec import UNSET

from samecase.compare.fields import WHOLE_OUTPUT, fields_of
from samecase.compare.hashes import HASH_LENGTH, first_request_hash, usual, value_hashes
from samecase.compare.readings import CANDIDATE
from samecase.content import as_text, decoded, digest, pick
from samecase.gate.context import Facts, ScopedReview
from samecase.gate.findings import Finding
from samecase.model import MEASURES, Metric, Seen, SeenCase, Trial, Verdict
from samecase.model.scores import PAIRWISE, SAME_AS_BASELINE
from samecase.stats.power import MARGIN

TRIALS_TO_SEE_VARIATION = 3
TRIALS_TO_SEE_RARITY = 16
_STEADY_TRIALS = 2


def seen(
    finding: Finding, facts: Facts, *, as_in_format_2: bool = False, without_rare: bool = False
) -> Seen:
    clause, metric = finding.clause, _metric(finding, facts)
    cases = facts.paired.runs[CANDIDATE].dataset.cases
    is_whole = bool(finding.extent) or not finding.cases
    # A guard's figure names some of its cases, and another check would name others.
    ids = () if clause.guard and is_whole else finding.cases
    selection = digest(sorted(cases[id].version for id in clause.cases)) if finding.extent else ""
    return Seen(
        rule=clause.name,
        slice=clause.slice,
        kind=finding.kind,
        evaluator="" if clause.guard else f"{metric.name} {metric.version[:HASH_LENGTH]}".strip(),
        was_block=finding.verdict is Verdict.BLOCK,
        cases={
            id: seen_case(
                finding, id, facts, as_in_format_2=as_in_format_2, without_rare=without_rare
            )
            for id in ids
        },
        listed=len(ids),
        selection=selection[:HASH_LENGTH] or None,
        severity=finding.extent.severity if finding.extent else 0.0,
        requests=first_requests(finding, facts) if is_whole and not as_in_format_2 else None,
    )


def first_requests(finding: Finding, facts: Facts) -> str | None:
    """`None` if no model call was seen."""
    candidate = facts.paired.runs[CANDIDATE]
    trials = filter(None, (candidate.trial(id, 0) for id in sorted(finding.clause.cases)))
    traces = filter(None, (facts.context.traces(CANDIDATE, t) for t in trials if t.models))
    hashes = list(map(first_request_hash, traces))
    return digest(hashes)[:HASH_LENGTH] if any(hashes) else None


def seen_case(
    finding: Finding,
    id: str,
    facts: Facts,
    *,
    as_in_format_2: bool = False,
    without_rare: bool = False,
) -> SeenCase:
    """`without_rare` leaves out a compared output that comes under half as often as another."""
    metric, guard = _metric(finding, facts), finding.clause.guard
    run = facts.paired.runs[CANDIDATE]
    every = [t for t in run.trials.get(id, {}).values() if t.status != "environment_error"]
    trials = [trial for trial in every if _fell_short(trial, metric, guard)]
    is_compared = not as_in_format_2 and (metric.use == SAME_AS_BASELINE or guard == "tools")
    if is_compared:
        trials = trials or every
    shown = [_shown(trial, metric, guard, by_its_reason=as_in_format_2) for trial in trials]
    hashes = [f"{t.status} {digest(s)[:HASH_LENGTH]}" for t, s in zip(trials, shown, strict=True)]
    # One odd trial among many is the model's noise, and no change of its own.
    outputs = (usual(hashes, without_rare) if is_compared else []) or sorted(set(hashes))
    draws = [t for t, hash in zip(trials, hashes, strict=True) if hash in outputs]
    draws = draws if as_in_format_2 else [trial for trial in draws if not trial.repeats_replies]
    case = SeenCase(
        version=run.dataset.cases[id].version[:HASH_LENGTH],
        outputs=outputs,
        is_steady=len(outputs) == 1
        and (facts.settings.deterministic or len(draws) >= _STEADY_TRIALS),
        example=next((as_text(_example(t, metric, guard)) for t in trials), None),
    )
    if not as_in_format_2:
        traces = (facts.context.traces(CANDIDATE, trial) for trial in trials)
        values = value_hashes(zip(shown, trials, traces, strict=True))
        case.requests = facts.context.requests(facts.paired.runs, CANDIDATE, id)
        case.values = usual(values, without_rare) if is_compared or len(set(values)) == 1 else []
    return case


def _metric(finding: Finding, facts: Facts) -> Metric:
    known = MEASURES | facts.paired.runs[CANDIDATE].manifest.metrics
    return known.get(finding.clause.rule.metric, WHOLE_OUTPUT)


def _fell_short(trial: Trial, metric: Metric, guard: str | None) -> bool:
    if guard == "model_calls":
        return bool(trial.bad_endings)
    if metric.is_measure or not metric.name:
        return trial.status == "task_error"
    if metric.use == PAIRWISE:
        return trial.value(metric.name) == metric.worst
    return trial.value(metric.name) not in (None, metric.best)


def _shown(trial: Trial, metric: Metric, guard: str | None, *, by_its_reason: bool) -> Any:
    """What the rule found fault with."""
    if metric.use == SAME_AS_BASELINE and trial.status == "ok":
        if by_its_reason:
            return trial.scores[metric.name].reason
        fields = fields_of(trial, metric)
        return {".".join(path): decoded(value) for path, value in fields.items()}
    return _example(trial, metric, guard)


def _example(trial: Trial, metric: Metric, guard: str | None) -> Any:
    if guard == "model_calls":
        return sorted(set(trial.bad_endings or ()))
    if trial.status != "ok":
        return trial.error
    if guard == "tools":
        return sorted({*(call.name for call in trial.tools or ()), *(trial.writes or ())})
    if metric.reads_trace and not metric.is_judge and (why := trial.scores[metric.name].reason):
        return why
    judged = trial.judged_by(metric)
    part = pick(judged, metric.field)
    return judged if part is UNSET else part


def is_same_finding(then: Seen, now: Seen, noise: float) -> bool:
    return (
        (then.rule, then.slice, then.kind) == (now.rule, now.slice, now.kind)
        and (then.evaluator, then.selection) == (now.evaluator, now.selection)
        and (then.was_block or not now.was_block)
        and now.severity <= then.severity + noise + MARGIN
    )


def is_same_as_a_whole(then: Seen, requests: str | None, decision: ScopedReview) -> bool:
    """For a finding about many cases together. `requests` are today's first ones."""
    if not decision.is_about_behaviour:
        return True
    return then.requests == requests and (decision.has_same_agent or decision.has_same_change)


def asks_the_same(before: SeenCase, after: SeenCase) -> bool:
    return not (before.requests and after.requests) or not {*before.requests}.isdisjoint(
        after.requests
    )


def is_same_behaviour(before: SeenCase, after: SeenCase, decision: ScopedReview) -> bool:
    """With the model's noise left out."""
    if not asks_the_same(before, after):
        return False
    if after.outputs and set(after.outputs) <= set(before.outputs):
        return True
    is_known = bool(before.requests and after.requests) or decision.has_same_agent
    return is_known and not before.is_steady and not {*before.values}.isdisjoint(after.values)


def varies(before: SeenCase, after: SeenCase, trials: int) -> bool:
    """Whether the new output is one more of many, and no new behaviour."""

    def statuses(case: SeenCase) -> set[str]:
        return {output.partition(" ")[0] for output in case.outputs}

    if (
        before.is_steady
        or not asks_the_same(before, after)
        or not statuses(after) <= statuses(before)
    ):
        return False
    has_settled = after.is_steady and trials >= TRIALS_TO_SEE_VARIATION
    return len(after.outputs) > 1 or (len(before.outputs) > 1 and not has_settled)
