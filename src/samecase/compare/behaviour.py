"""All that a trial shows, which cases a change reaches, and runs without what varies by itself."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import msgspec
from msgspec import UNSET

from samecase.model import Control, Run, Span, ToolCall, Trace, Trial
from samecase.model.replies import TokenPair
from samecase.variation import (
    Variation,
    are_words,
    compare_tokens,
    have_one_shape,
    is_whole_value,
    marked,
    regrouped_ids,
    tokens_of,
)

Runs = tuple[Run, Run]
Json = dict[str, Any]
OUTPUTS = "outputs"
_FEWEST_TO_SEE_A_CONSTANT = 5
_MOST_TO_SEE_A_CONSTANT = 50


def outputs_of(trial: Trial) -> Json:
    replies = [t.output for t in trial.conversation.turns] if trial.conversation else [trial.output]
    return {OUTPUTS: {"replies": replies, "state": None if trial.state is UNSET else trial.state}}


def behaviour_of(trial: Trial, trace: Trace) -> Json:
    steps = {name: _parts(span) for name, span in _steps(trace)}
    return outputs_of(trial) | {"steps": steps, "sent": trial.sent_numbers or {}}


def _steps(trace: Trace) -> list[tuple[str, Span]]:
    """By name, since those that run side by side start in any order."""
    spans = [span for span in trace.spans if span.kind in ("tool", "retrieval", "model")]
    names = _numbered("model" if span.kind == "model" else span.name for span in spans)
    return sorted(zip(names, spans, strict=True), key=lambda step: step[0])


def _numbered(names: Iterable[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield f"{name} {seen[name]}"


def shown_by(trial: Trial) -> Json:
    """As much of `behaviour_of` as a trial has without its trace."""
    calls = trial.tools or ()
    names = _numbered(call.name for call in calls)
    steps = {name: _parts(call) for name, call in zip(names, calls, strict=True)}
    return outputs_of(trial) | {"steps": steps, "sent": trial.sent_numbers or {}}


def _parts(step: Span | ToolCall) -> Json:
    """A model call's request is compared when it is matched with a reply."""
    is_model_call = isinstance(step, Span) and step.kind == "model"
    return {"input": None if is_model_call else step.input, "output": step.output}


def control_of(baseline: Run, case_id: str) -> Control:
    """All that the controls of a case have shown."""
    whole = Control()
    for trial in baseline.trials.get(case_id, {}).values():
        whole = whole.plus(trial.control) if trial.control else whole
    return whole


def variation_of(baseline: Iterable[Trial]) -> Variation:
    variation = Variation()
    for trial in baseline:
        if trial.control:
            variation.learn(trial.case_id, trial.control.values)
    return variation


def had_the_same_replies(one: Trial, other: Trial) -> bool:
    old, new = one.requests, other.requests
    is_shared = max(old.reused, new.reused) >= len(old.origins)
    return old.has_the_tasks and old.origins == new.origins and is_shared


def got_only_the_replies_of(baseline: Trial, trial: Trial) -> bool:
    """It may have needed fewer, as with a cache."""
    origins = trial.requests.origins
    is_reused = trial.requests.reused >= len(origins)
    return is_reused and origins.items() <= baseline.requests.origins.items()


def is_reached(runs: Runs, case_id: str) -> bool:
    """Whether the candidate's task sent a request that the baseline's would not have sent."""
    if not runs[1].manifest.shares_replies or control_of(runs[0], case_id).obstacle:
        return False
    pairs = zip(*(run.first_pass(case_id) for run in runs), strict=False)
    return any(
        new.requests.has_the_tasks
        and not (old.requests.always_live or new.requests.always_live)
        and old.requests.origins.keys() != new.requests.origins.keys()
        for old, new in pairs
        if old and new
    )


def is_unreached(runs: Runs, case_id: str) -> bool:
    """Whether the two sides got the same model replies, so that the model adds no noise."""
    if not all(case_id in run.dataset.cases and run.manifest.shares_replies for run in runs):
        return False
    before, after = (run.first_pass(case_id) for run in runs)
    pairs = zip(before, after, strict=False)
    if len(before) != len(after) or not all(
        a and b and had_the_same_replies(a, b) for a, b in pairs
    ):
        return False
    control = control_of(runs[0], case_id)
    return not (control.obstacle or control.has_varying_prose)


def may_be_ignored(difference: TokenPair, baseline: Trial) -> bool:
    """In an output. A word or a small number may be the answer of a model that is not seen."""
    place, old, new = difference
    is_small = is_whole_value(place) and all(len(each.lstrip("-")) < 3 for each in (old, new))
    if are_words([old, new]) or (is_small and not baseline.requests.has_the_tasks):
        return False
    return have_one_shape(old, new)


def steady(runs: Runs) -> Runs:
    """The runs, with a mark for each token of an output or tool call that varies by itself."""
    baseline = runs[0]
    if not (cases := {t.case_id for t in baseline.all_trials() if t.control and t.control.values}):
        return runs
    variation = variation_of(baseline.all_trials())

    def with_marks(run: Run) -> Run:
        trials, real = dict(run.trials), () if run is baseline else _now_constant(runs, cases)
        for id in cases & trials.keys():
            trials[id] = {
                number: _steady_trial(trial, baseline, variation, real)
                for number, trial in trials[id].items()
            }
        return replace(run, trials=trials)

    return with_marks(baseline), with_marks(runs[1])


def _now_constant(runs: Runs, cases: Collection[str]) -> set[str]:
    """The places that never repeat in the baseline's outputs, and never vary in the candidate's."""

    def tokens(run: Run) -> dict[str, list[str]]:
        found = defaultdict(list)
        trials = (
            t for id in sorted(cases) for t in run.trials.get(id, {}).values() if t.status == "ok"
        )
        for trial in islice(trials, _MOST_TO_SEE_A_CONSTANT):
            for place, token in tokens_of(shown_by(trial)).items():
                found[place].append(token)
        return found

    before, after = map(tokens, runs)
    return {
        place
        for place, own in after.items()
        if len(set(own)) == 1
        and min(len(own), len(before[place])) >= _FEWEST_TO_SEE_A_CONSTANT
        and len(set(before[place])) == len(before[place])
    }


def _steady_trial(
    trial: Trial, baseline: Run, variation: Variation, real: Collection[str]
) -> Trial:
    reference = baseline.trial(trial.case_id, trial.number) or baseline.trial(trial.case_id, 0)
    if trial.status != "ok" or not reference:
        return trial
    shown = _marked(shown_by(trial), shown_by(reference), reference, variation, real)
    outputs, trial = shown[OUTPUTS], copy(trial)
    if trial.tools:
        steps = zip(trial.tools, shown["steps"].values(), strict=True)
        trial.tools = [msgspec.structs.replace(call, **parts) for call, parts in steps]
    trial.output, trial.sent_numbers = outputs["replies"][-1], shown["sent"] or UNSET
    trial.state = trial.state if trial.state is UNSET else outputs["state"]
    if trial.conversation:
        pairs = zip(trial.conversation.turns, outputs["replies"], strict=True)
        turns = [msgspec.structs.replace(turn, output=output) for turn, output in pairs]
        trial.conversation = msgspec.structs.replace(trial.conversation, turns=turns)
    return trial


def steady_traces(
    baseline: Trial, traces: tuple[Trace, Trace], variation: Variation
) -> list[Trace]:
    """A trace of the baseline and one of the candidate, with the same marks in their steps."""
    steps = [{"steps": {name: _parts(span) for name, span in _steps(own)}} for own in traces]

    def spans(trace: Trace, own: Json) -> Iterator[Span]:
        parts = _marked(own, steps[0], baseline, variation)["steps"]
        names = {span.id: name for name, span in _steps(trace)}
        for span in trace.spans:
            new = dict(parts[names[span.id]]) if span.id in names else {}
            if span.kind == "model":
                del new["input"]
            yield msgspec.structs.replace(span, **new)

    pairs = zip(traces, steps, strict=True)
    return [msgspec.structs.replace(trace, spans=list(spans(trace, own))) for trace, own in pairs]


def _marked(
    value: Json, reference: Json, baseline: Trial, variation: Variation, real: Collection[str] = ()
) -> Json:
    theirs, id, patience = tokens_of(reference), baseline.case_id, baseline.latency or 0.0

    regrouped = regrouped_ids(compare_tokens(reference, value).differences)

    def is_ignored(place: str, token: str) -> bool:
        if place in real or place not in theirs or theirs[place] in regrouped:
            return False
        if not variation.varies(id, place):
            return False
        difference = TokenPair(place, theirs[place], token)
        return may_be_ignored(difference, baseline) and variation.explains(
            id, difference, patience=patience
        )

    return dict(marked(value, is_ignored))


def without_repeated_replies(runs: Runs) -> Runs:
    """For two runs that did not make those reruns together."""

    def filtered(run: Run) -> Run:
        trials = {
            id: {number: trial for number, trial in own.items() if not trial.repeats_replies}
            for id, own in run.trials.items()
        }
        return replace(run, trials=trials)

    has_any = any(trial.repeats_replies for run in runs for trial in run.all_trials())
    return (filtered(runs[0]), filtered(runs[1])) if has_any else runs
