"""A metric's values, read from one run or from two side by side.

Every figure starts here, from the plan: a trial that did not run or was not scored is `None`,
never left out.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Literal, cast

from samecase.content import as_text
from samecase.model import MEASURES, Metric, Run, Score, Trial
from samecase.model.scores import PAIRWISE
from samecase.stats.flips import Tally

SideIndex = Literal[0, 1]
BASELINE: SideIndex = 0
CANDIDATE: SideIndex = 1
SIDES = (BASELINE, CANDIDATE)

Values = tuple[float | None, ...]
_UNSCORED = Score.error("")


def known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def tally(values: Sequence[float], metric: Metric) -> Tally:
    return Tally(values.count(metric.best), len(values))


def mean(values: Sequence[float]) -> float:
    return values[0] if len(values) == 1 else fmean(values)


class RunIndex:
    """A run as it is now, laid out once for all of its metrics."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def planned(self) -> dict[str, tuple[Trial | None, ...]]:
        if self.single_trials:
            return dict(zip(self.run.dataset.cases, zip(self.single_trials), strict=True))
        return {case_id: self.run.first_pass(case_id) for case_id in self.run.dataset.cases}

    @cached_property
    def single_trials(self) -> list[Trial] | None:
        """If each case has just one planned trial, and that has run. Most large runs are so."""
        run = self.run
        if run.planned != len(run.dataset):
            return None
        with suppress(KeyError):
            return [run.trials[case_id][0] for case_id in run.dataset.cases]
        return None

    @cached_property
    def first_pass(self) -> list[Trial]:
        return self.single_trials or [
            trial for trials in self.planned.values() for trial in trials if trial
        ]

    @cached_property
    def with_reruns(self) -> list[Trial]:
        has_no_more = sum(map(len, self.run.trials.values())) == len(self.single_trials or ())
        return self.first_pass if has_no_more else list(self.run.all_trials())

    @cached_property
    def models(self) -> set[str]:
        return {model for trial in self.first_pass for model in trial.models}


class Readings:
    """One metric in one run."""

    def __init__(self, index: RunIndex, metric: Metric) -> None:
        self.index, self.run = index, index.run
        self.metric = metric
        self._is_measure = metric.is_measure

    def value(self, trial: Trial | None) -> float | None:
        if trial is None:
            return None
        if not self._is_measure:
            score = trial.scores.get(self.metric.name)
            return score.value if score else None
        if trial.status == "environment_error" or not self.was_measured:
            return None
        measured: float | None = getattr(trial, self.metric.name)
        if trial.status == "task_error":
            # Failing early is neither fast nor cheap.
            return max(measured or 0.0, self._worst_measured)
        return measured

    def is_applicable(self, trial: Trial | None) -> bool:
        score = trial.scores.get(self.metric.name) if trial else None
        return score is None or score.status != "not_applicable"

    @cached_property
    def first_pass(self) -> dict[str, Values]:
        """The planned values of each case that the metric applies to."""
        if (column := self._column) is not None:
            shared = {value: (value,) for value in set(column)}
            return dict(zip(self.run.dataset.cases, map(shared.__getitem__, column), strict=True))
        cases: dict[str, Values] = {}
        copies: dict[Values, Values] = {}
        for case_id, trials in self.index.planned.items():
            counted = trials if self._is_measure else filter(self.is_applicable, trials)
            if values := tuple(map(self.value, counted)):
                cases[case_id] = copies.setdefault(values, values)
        return cases

    @cached_property
    def _column(self) -> list[float | None] | None:
        """The value of each case, if each has one trial to which the metric applies."""
        if not (trials := self.index.single_trials):
            return None
        if self._is_measure:
            return list(map(self.value, trials))
        name = self.metric.name
        column = [trial.scores.get(name, _UNSCORED).value for trial in trials]
        return column if None not in column or all(map(self.is_applicable, trials)) else None

    @cached_property
    def scored(self) -> Mapping[str, Sequence[float]]:
        """The values that there are, of each case that has one."""
        cases = self.first_pass
        if None not in chain.from_iterable(cases.values()):
            return cast(Mapping[str, Sequence[float]], cases)
        return {id: found for id, values in cases.items() if (found := known(values))}

    @cached_property
    def values(self) -> list[float]:
        """All that are in `scored`."""
        return list(chain.from_iterable(self.scored.values()))

    @property
    def is_repeated(self) -> bool:
        return len(self.values) > len(self.scored)

    @cached_property
    def means(self) -> list[float]:
        """Of each case in `scored`."""
        return list(map(mean, self.scored.values())) if self.is_repeated else self.values

    @cached_property
    def is_binary(self) -> bool:
        """Whether every trial is a plain pass or fail."""
        # A pairwise judge's two sides mirror each other, which no tally allows for.
        if self._is_measure or self.metric.use == PAIRWISE:
            return False
        trials, ends = self.index.with_reruns, {*self.metric.range, None}
        has_no_more = self._column and len(self._column) == len(trials)
        return ends.issuperset(self._column or () if has_no_more else map(self.value, trials))

    @cached_property
    def was_measured(self) -> bool:
        """Without one traced model call, a cost of nothing means that nothing was seen."""
        if self.metric.name == "first_token":
            return any(trial.first_token is not None for trial in self.index.first_pass)
        if self.metric.name == "turns":
            return self.run.dataset.has_conversations and not self.run.is_file
        if self.metric.name == "latency" or self.run.is_file:
            return True
        return bool(self.index.models)

    @cached_property
    def _worst_measured(self) -> float:
        finished = (trial for trial in self.index.first_pass if trial.status == "ok")
        return max(known(getattr(trial, self.metric.name) for trial in finished), default=0.0)


class Pairs:
    """One metric in two runs of the same cases."""

    def __init__(self, baseline: RunIndex, candidate: RunIndex, metric: Metric) -> None:
        self.metric = metric
        self.runs = (baseline.run, candidate.run)
        self.dataset = baseline.run.dataset
        self.sides = (Readings(baseline, metric), Readings(candidate, metric))

    @cached_property
    def is_binary(self) -> bool:
        return all(readings.is_binary for readings in self.sides)

    @cached_property
    def first_pass(self) -> dict[str, tuple[Values, Values]]:
        """Both sides' planned values, for each case that the metric applies to on either."""
        before, after = (readings.first_pass for readings in self.sides)
        pairs = {
            case_id: (
                before.get(case_id) or (self._stand_in(case_id),),
                after.get(case_id) or (self._stand_in(case_id),),
            )
            for case_id in self.dataset.cases
            if case_id in before or case_id in after
        }
        for case_id, trials in self.dropped.items():
            pairs[case_id] = before[case_id], after.get(case_id, ()) + (None,) * trials
        return pairs

    @cached_property
    def dropped(self) -> dict[str, int]:
        """By case, the candidate's trials that the metric has stopped applying to."""
        (before, after), (old, new) = (readings.first_pass for readings in self.sides), self.runs
        if sum(map(len, after.values())) == new.planned:
            return {}
        return {
            id: lost
            for id, values in before.items()
            if (lost := new.repeats(id) - len(after.get(id, ())))
            and (id not in after or len(values) == old.repeats(id))
            and self._stand_in(id) is None
        }

    def is_partly_applicable(self, case_id: str) -> bool:
        """Whether all that the case lacks is for trials that the metric did not apply to."""
        trials = [(r, t) for r in self.sides for t in r.run.trials.get(case_id, {}).values()]
        lacking = [r.is_applicable(trial) for r, trial in trials if r.value(trial) is None]
        return bool(lacking) and not any(lacking)

    @cached_property
    def means(self) -> dict[str, tuple[float, float]]:
        """Both sides' first-pass means, for each case that has a value on both."""
        before, after = (readings.means for readings in self.sides)
        if len(before) == len(after) == len(self.dataset):
            return dict(zip(self.dataset.cases, zip(before, after, strict=True), strict=True))
        pairs = ((id, known(old), known(new)) for id, (old, new) in self.first_pass.items())
        return {id: (mean(old), mean(new)) for id, old, new in pairs if old and new}

    def value(self, side: SideIndex, trial: Trial) -> float | None:
        readings = self.sides[side]
        if readings.is_applicable(trial):
            return readings.value(trial)
        return self._stand_in(trial.case_id)

    def tally(self, side: SideIndex, case_id: str) -> Tally:
        """A case's passes among all of its scored trials, reruns included."""
        trials = self.runs[side].trials.get(case_id, {}).values()
        return tally(known(self.value(side, trial) for trial in trials), self.metric)

    def clusters(self, case_ids: Iterable[str], key: str | None) -> list[list[str]]:
        """The cases grouped by a metadata key. A generated case goes with its source."""
        slices = self.dataset.slices(key) if key else []
        values = {id: as_text(value) for value, ids in slices if value is not None for id in ids}
        groups = defaultdict(list)
        for case_id in case_ids:
            source = self.dataset.sources.get(case_id, case_id)
            groups[values.get(source, (source,))].append(case_id)
        return list(groups.values())

    def _stand_in(self, case_id: str) -> float | None:
        """The value of "not applicable" for a case that has a value in another trial.

        Beside a crash, there was nothing to fault. Beside a real score, it is missing.
        """
        crashed = [
            trial.status == "task_error"
            for readings in self.sides
            for trial in readings.run.trials.get(case_id, {}).values()
            if readings.is_applicable(trial)
        ]
        return self.metric.best if all(crashed) else None


class Paired:
    """Two aligned runs. The gate and the comparison share one, so each metric is read once."""

    def __init__(self, baseline: Run, candidate: Run) -> None:
        self.runs = baseline, candidate
        self.indexes = RunIndex(baseline), RunIndex(candidate)
        own = baseline.manifest.metrics
        metrics = own | {name: metric for name, metric in MEASURES.items() if name not in own}
        self.metrics = {name: Pairs(*self.indexes, metric) for name, metric in metrics.items()}
