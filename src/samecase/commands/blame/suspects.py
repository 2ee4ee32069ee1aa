"""The cases that got worse, each with the way to see that harm in any trial."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from samecase.commands.blame.search import Suspect
from samecase.compare.comparers import Runs
from samecase.compare.fields import CRASH, TEXT, Outputs, Path
from samecase.gate import RuleResult
from samecase.model import MEASURES, Metric, Trial
from samecase.model.scores import PAIRWISE, SAME_AS_BASELINE, TIE

_Harm = Callable[[Trial, Trial | None], float | None]
"""Of a trial, and of the baseline's trial that was offered the same model replies."""
_SMALLEST_RISE = 0.25
"""Of the largest. Latency and cost rise a little in half of the cases anyway."""


@dataclass
class Symptom:
    """What a rule holds against one case."""

    harm: _Harm
    low: float
    high: float
    """The harms that count as none and as all of it."""
    compares: bool
    """Whether a trial shows it only beside one of the baseline."""
    suspect: Suspect

    def shortfall(self, trial: Trial, partner: Trial | None) -> float | None:
        """From 0, as in the baseline, to 1. A mixture that crashes has fixed nothing."""
        if trial.status == "task_error":
            return 1.0
        if (harm := self.harm(trial, partner)) is None or trial.status != "ok":
            return None
        return min(1.0, max(0.0, (harm - self.low) / (self.high - self.low)))


def symptoms(rules: list[RuleResult], runs: Runs) -> dict[str, Symptom]:
    """By case, for the first of these rules that it is worse under."""
    found: dict[str, Symptom] = {}
    for rule in rules:
        own = list(_of_a_rule(rule, runs))
        largest = max((each.high - each.low for each in own), default=0)
        for symptom in own:
            if symptom.high - symptom.low >= _SMALLEST_RISE * largest:
                found.setdefault(symptom.suspect.case, symptom)
    return found


def _of_a_rule(rule: RuleResult, runs: Runs) -> Iterator[Symptom]:
    metric = runs[1].manifest.metrics.get(rule.metric) or MEASURES.get(rule.metric)
    # A tolerance names its clearest cases, but all that got worse count for it.
    is_about_all = rule.change is not None and not rule.slice
    ids = list(runs[1].dataset.cases) if is_about_all or not rule.cases else rule.cases
    if metric and metric.use == SAME_AS_BASELINE:
        # Any new request rewords free text. So that counts only if nothing else has changed.
        ids = [id for id in ids if _changed_values(_outputs(runs, id, metric))] or ids
    for id in ids:
        trials = [list(run.trials.get(id, {}).values()) for run in runs]
        if not (harm := _harm_under(rule, metric, runs, id)):
            return
        before, after = (
            [h for t in own if (h := harm(t, runs[0].trial(id, t.number))) is not None]
            for own in trials
        )
        compares = bool(metric and metric.compares)
        before = [0.0] * len(before) if metric and metric.use == PAIRWISE else before
        if not (before and after and fmean(after) > fmean(before)):
            continue
        is_binary = len({*before, *after}) == 2
        low, high = (min(before), max(after)) if is_binary else (fmean(before), fmean(after))
        old, new = (
            tuple(min(1.0, max(0.0, (each - low) / (high - low))) for each in own)
            for own in (before, after)
        )
        yield Symptom(harm, low, high, compares, Suspect(id, old, new))


def _harm_under(rule: RuleResult, metric: Metric | None, runs: Runs, id: str) -> _Harm | None:
    match rule.guard:
        case "crashes":
            return lambda trial, _: trial.status == "task_error"
        case "model_calls":
            return lambda trial, _: len(trial.bad_endings or ())
        case "tools":
            usual = {_tools(trial) for trial in runs[0].trials.get(id, {}).values()}
            return lambda trial, _: _tools(trial) not in usual
        case None if metric and metric.use == SAME_AS_BASELINE:
            outputs = _outputs(runs, id, metric)
            return partial(_differs, metric, _changed_values(outputs) or list(outputs.shifts))
        case None | "cost" if metric:
            return partial(_harm_by, metric)
    return None


def _tools(trial: Trial) -> frozenset[tuple[str, bool]]:
    calls = ((call.name, bool(call.error)) for call in trial.tools or ())
    return frozenset([*calls, *((write, False) for write in trial.writes or ())])


def _outputs(runs: Runs, id: str, metric: Metric) -> Outputs:
    before, after = (run.trials.get(id, {}).values() for run in runs)
    return Outputs.of(filter(_is_answered, before), filter(_is_answered, after), metric)


def _is_answered(trial: Trial) -> bool:
    return trial.status != "environment_error"


def _changed_values(outputs: Outputs) -> list[Path]:
    """The fields that differ in most trials, and are no free text."""
    return [
        path
        for path, shift in outputs.shifts.items()
        if shift.size > 1 / 2 and TEXT not in shift.shown and not outputs.always_varies(path)
    ]


def _differs(metric: Metric, paths: list[Path], trial: Trial, partner: Trial | None) -> bool | None:
    if not (partner and _is_answered(partner) and _is_answered(trial)):
        return None
    shifts = Outputs.of([partner], [trial], metric).shifts
    return CRASH in shifts or not shifts.keys().isdisjoint(paths)


def _harm_by(metric: Metric, trial: Trial, _: Trial | None) -> float | None:
    value = getattr(trial, metric.name) if metric.is_measure else trial.value(metric.name)
    if value is None:
        return None
    return value < TIE if metric.use == PAIRWISE else metric.harm(value)
