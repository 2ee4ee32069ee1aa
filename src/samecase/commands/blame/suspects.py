"""The cases that got worse, each with the way to see that harm in any trial."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from samecase.commands.blame.search import Suspect
from samecase.compare.comparers import Runs
from samecase.gate import RuleResult
from samecase.model import MEASURES, Metric, Trial
from samecase.model.scores import PAIRWISE, TIE

_Harm = Callable[[Trial], float | None]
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

    def shortfall(self, trial: Trial) -> float | None:
        """From 0, as in the baseline, to 1. A mixture that crashes has fixed nothing."""
        if trial.status == "task_error":
            return 1.0
        if (harm := self.harm(trial)) is None or trial.status != "ok":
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
    for id in runs[1].dataset.cases if is_about_all or not rule.cases else rule.cases:
        trials = [list(run.trials.get(id, {}).values()) for run in runs]
        if not (harm := _harm_under(rule, metric, trials[0])):
            return
        before, after = ([h for t in own if (h := harm(t)) is not None] for own in trials)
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


def _harm_under(rule: RuleResult, metric: Metric | None, baseline: list[Trial]) -> _Harm | None:
    match rule.guard:
        case "crashes":
            return lambda trial: trial.status == "task_error"
        case "model_calls":
            return lambda trial: len(trial.bad_endings or ())
        case "tools":
            usual = {_tools(trial) for trial in baseline}
            return lambda trial: _tools(trial) not in usual
        case None | "cost" if metric:
            return partial(_harm_by, metric)
    return None


def _tools(trial: Trial) -> frozenset[tuple[str, bool]]:
    return frozenset((call.name, bool(call.error)) for call in trial.tools or ())


def _harm_by(metric: Metric, trial: Trial) -> float | None:
    value = getattr(trial, metric.name) if metric.is_measure else trial.value(metric.name)
    if value is None:
        return None
    return value < TIE if metric.use == PAIRWISE else metric.harm(value)
