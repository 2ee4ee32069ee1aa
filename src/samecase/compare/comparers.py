"""The metrics that need both sides' outputs, laid over two runs as if they were their own.

A score that took a call is kept on its trial, under a hash of the evaluator and of the baseline's
output. So a run can be compared with several others, and nothing is paid for twice.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from samecase.compare.fields import Outputs, Path, Shift, value_at
from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, SideIndex
from samecase.content import digest, pick, same
from samecase.model import Metric, Run, Score, Trial
from samecase.model.scores import EQUAL, LOSS, PAIRWISE, SAME_AS_BASELINE, TIE, WIN

NO_OUTPUTS = "an approval or a results file has only scores, and no output to compare"
_NOT_YET = "the two outputs have not been compared yet. `samecase check` does that"
_SAME = Score(1.0)
_HAS_AN_EXPECTATION = Score.not_applicable("other evaluators score this case")

Runs = tuple[Run, Run]


class Pair(NamedTuple):
    """A trial, and the baseline's trial that it is scored beside."""

    metric: Metric
    side: SideIndex
    trial: Trial
    reference: Trial
    key: str


def with_comparers(runs: Runs, comparers: Mapping[str, Metric]) -> Runs:
    """Copies of the runs, with these metrics and their scores."""
    if not comparers:
        return runs
    before, after = (_copied(run, comparers) for run in runs)
    for name, metric in comparers.items():
        scores = _sameness if metric.use == SAME_AS_BASELINE else _beside_a_reference
        for trial, score in scores((before, after), metric):
            trial.scores = {**trial.scores, name: score}
    return before, after


def unscored_pairs(runs: Runs, comparers: Mapping[str, Metric]) -> list[Pair]:
    """Those that take a call, and have had none that gave a score."""
    pairs = (
        _pair(runs, metric, side, trial)
        for metric in comparers.values()
        if metric.use != SAME_AS_BASELINE
        for side in SIDES
        for trial in _answered(runs[side])
    )
    unscored = {
        (pair.side, pair.trial.case_id, pair.trial.number, pair.key): pair
        for pair in pairs
        if pair and not _plain_score(runs, pair) and _stored_score(pair).status == "error"
    }
    return list(unscored.values())


def partner(runs: Runs, side: SideIndex, trial: Trial) -> Trial | None:
    """The other side's trial of that number. First passes of uneven length go round."""
    own, other, id = runs[side], runs[1 - side], trial.case_id
    if trial.number < own.repeats(id):
        return other.trial(id, trial.number % other.repeats(id))
    return other.trial(id, trial.number)


def compared_part(trial: Trial, metric: Metric) -> Any:
    """`UNSET` if the output lacks the metric's field."""
    outputs = [t.output for t in trial.conversation.turns] if trial.conversation else [trial.output]
    parts = [part for output in outputs if (part := pick(output, metric.field)) is not UNSET]
    if metric.reads_state and trial.state is not UNSET:
        parts.append(trial.state)
    return parts or UNSET


def _copied(run: Run, comparers: Mapping[str, Metric]) -> Run:
    manifest = msgspec.structs.replace(run.manifest, metrics={**run.manifest.metrics, **comparers})
    trials = {id: {n: copy(t) for n, t in own.items()} for id, own in run.trials.items()}
    return replace(run, manifest=manifest, trials=trials)


def _answered(run: Run) -> Iterator[Trial]:
    return (trial for trial in run.all_trials() if trial.status != "environment_error")


def outputs_of(runs: Runs, case_id: str, metric: Metric) -> Outputs:
    """Of all the trials of a case that have one."""
    before, after = (_with_outputs(run, case_id) for run in runs)
    return Outputs.aligned(before, after, metric)


def for_people(
    shifts: dict[Path, Shift], real: Runs, case_id: str, metric: Metric
) -> dict[Path, Shift]:
    """With the real values where a mark would hide what has changed."""
    if not (hidden := [path for path, shift in shifts.items() if shift.hides_a_value]):
        return shifts
    own = outputs_of(real, case_id, metric).shifts
    return shifts | {path: own[path] for path in hidden if path in own}


def _with_outputs(run: Run, case_id: str) -> list[Trial]:
    trials = run.trials.get(case_id, {}).values()
    return [t for t in trials if t.status != "environment_error" and run.has_output(t)]


def _sameness(runs: Runs, metric: Metric) -> Iterator[tuple[Trial, Score]]:
    """For reports and for what a person approves. The gate reads the outputs themselves."""
    for id in runs[CANDIDATE].trials:
        before, after = (_with_outputs(run, id) for run in runs)
        case = runs[CANDIDATE].dataset.cases.get(id)
        if metric.only_new and not (case and case.awaits_an_expectation):
            yield from ((trial, _HAS_AN_EXPECTATION) for trial in (*before, *after))
            continue
        outputs = Outputs.aligned(before, after, metric)
        changes = outputs.changes
        changed = Score(0.0, outputs.description) if changes else _SAME
        yield from ((trial, _SAME) for trial in before)
        for trial, fields in zip(after, outputs.sides[CANDIDATE], strict=True) if before else ():
            is_changed = any(value_at(fields, p) != shift.old for p, shift in changes.items())
            yield trial, changed if is_changed else _SAME


def _beside_a_reference(runs: Runs, metric: Metric) -> Iterator[tuple[Trial, Score]]:
    for side in SIDES:
        for trial in _answered(runs[side]):
            if pair := _pair(runs, metric, side, trial):
                score = _plain_score(runs, pair) or _stored_score(pair)
                yield trial, score if pair.side == side else _mirrored(score)
            elif trial.number >= runs[side].repeats(trial.case_id):
                yield trial, Score.not_applicable("the other side has no trial to compare it with")


def _pair(runs: Runs, metric: Metric, side: SideIndex, trial: Trial) -> Pair | None:
    """A function gets one output of the baseline for all trials, so that noise hits both sides."""
    if metric.use != PAIRWISE:
        first_pass = filter(None, runs[BASELINE].first_pass(trial.case_id))
        other = min(first_pass, key=lambda own: own.status != "ok", default=None)
    else:
        other = partner(runs, side, trial)
    case = runs[CANDIDATE].dataset.cases.get(trial.case_id)
    if not case or not other or other.status == "environment_error":
        return None
    if metric.use == PAIRWISE and side == BASELINE:
        side, trial, other = CANDIDATE, other, trial
    reference = [compared_part(other, metric) or None]
    if metric.reads_trace:
        reference += [runs[BASELINE].id, other.number]
    key = digest([metric.version, case.version, *reference])
    return Pair(metric, side, trial, other, key[:16])


def _plain_score(runs: Runs, pair: Pair) -> Score | None:
    """The score, if it is known without a call."""
    metric, side, trial, reference, _ = pair
    if not (runs[side].has_output(trial) and runs[BASELINE].has_output(reference)):
        return Score.error(NO_OUTPUTS)
    if metric.use == PAIRWISE:
        return _plain_preference(metric, reference, trial)
    if trial.status != "ok":
        return Score(metric.worst, f"the task failed: {trial.error}")
    return None if reference.status == "ok" else Score.not_applicable("the baseline failed")


def _plain_preference(metric: Metric, before: Trial, after: Trial) -> Score | None:
    if after.status != "ok":
        return Score(LOSS if before.status == "ok" else TIE, f"the task failed: {after.error}")
    if before.status != "ok":
        return Score(WIN, "the baseline's task failed")
    old, new = compared_part(before, metric), compared_part(after, metric)
    if old is UNSET and new is UNSET:
        return Score.error(f"neither output has {metric.field}")
    if gain := (old is UNSET) - (new is UNSET) or _fields_gained(metric, before, after):
        lacking = "baseline" if gain > 0 else "candidate"
        return Score(WIN if gain > 0 else LOSS, f"a reply of the {lacking} has no {metric.field}")
    # A judge that sees the traces finds out by itself whether those are equal too.
    return EQUAL if same(old, new) and not metric.reads_trace else None


def _fields_gained(metric: Metric, before: Trial, after: Trial) -> int:
    """In the turns in which both sides were asked the same. A judge might not notice one."""
    if not (before.conversation and after.conversation):
        return 0
    return sum(
        (pick(old.output, metric.field) is UNSET) - (pick(new.output, metric.field) is UNSET)
        for old, new in zip(before.conversation.turns, after.conversation.turns, strict=False)
        if same(old.input, new.input)
    )


def _stored_score(pair: Pair) -> Score:
    return (pair.trial.compared or {}).get(pair.key) or Score.error(_NOT_YET)


def _mirrored(score: Score) -> Score:
    """The baseline wins what the candidate loses."""
    return (
        Score(WIN - score.value)
        if score.value is not None
        else Score(None, score.reason, score.status)
    )
