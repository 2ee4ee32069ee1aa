"""The figures of one run. They come from the first pass alone: reruns are a biased sample."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from statistics import fmean
from typing import Any, Literal

from msgspec import UNSET, field

from samecase.compare.readings import Readings, RunIndex, tally
from samecase.content import pick
from samecase.errors import count
from samecase.model import MEASURES, Manifest, Metric, Prompt, Result, Run, Score, Trial
from samecase.model.bases import Rows, Tabular
from samecase.model.replies import ModelCalls
from samecase.model.scores import RESERVED_NAMES
from samecase.stats import agreement, flips

NO_LABEL = "(none)"
_LONGEST_LABEL = 64
_LARGEST_K = 16


class Stability(Result):
    pass_all: dict[int, float]
    """pass^k for each k: the chance that all of k trials of a case pass."""
    pass_any: dict[int, float]
    """pass@k for each k: the chance that at least one of them does."""
    flaky: list[str]
    never_pass: list[str]


class MetricSummary(Result):
    mean: float | None
    """The mean over the cases of each case's mean. `None` if nothing was scored."""
    scored: int
    planned: int
    """The trials that the metric applies to. Those not scored are missing."""
    not_applicable: int
    range: tuple[float, float]
    better: Literal["higher", "lower"]
    passed: int | None
    """For a pass-or-fail metric: the trials that passed."""
    failing: list[str]
    """The cases that fell short of the best value in some trial."""
    stability: Stability | None
    confusion: agreement.Confusion | None
    macro_f1: float | None
    version: str = ""
    """Of the evaluator."""
    use: str | None = None
    """The name of a built-in evaluator."""


class Failure(Result):
    case: str
    kind: Literal["task", "environment", "evaluator"]
    message: str


class Summary(Result, Tabular):
    run: str
    name: str | None
    variant: str
    dataset: str
    fingerprint: str
    prompts: dict[str, Prompt]
    models: list[str]
    commit: str | None
    created: datetime | None
    cases: int
    trials: int
    """The planned trials that have run."""
    planned: int
    reruns: int
    finished: bool
    """Whether every planned trial was scored, right or wrong."""
    errors: dict[str, int]
    failures: list[Failure]
    metrics: dict[str, MetricSummary]
    scores: dict[str, Score]
    """The results of the run evaluators."""
    latency: float | None
    """Like `cost` and `tokens`, the mean for a case; `None` if unknown."""
    cost: float | None
    tokens: float | None
    evaluation_cost: float
    first_token: float | None = None
    turns: float | None = None
    user_cost: float = 0.0
    """The part of `evaluation_cost` that the simulated user took."""
    calls: int = 0
    """The attempts that this command made, retries included."""
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    """Those of this command, judges included."""
    stopped: str | None = None
    """Why the command stopped early."""
    notes: list[str] = []
    link: str | None = None
    """The experiment in Langfuse, if this command sent it there."""
    shard: str | None = None
    """`I/N`, if the run is one part of a whole."""

    def _shown(self) -> Iterator[str | Rows]:
        errors = "".join(f", {count(n, f'{kind} error')}" for kind, n in self.errors.items() if n)
        yield f"{self.variant} ({self.run}): {self.trials:,} of {self.planned:,} trials{errors}"
        yield self.rows()
        yield from self.notes

    def rows(self) -> Rows:
        """One for each metric."""
        return [
            {"metric": name, "mean": m.mean, "scored": m.scored, "planned": m.planned}
            for name, m in self.metrics.items()
        ]

    @property
    def exit_code(self) -> int:
        return 0 if self.finished and not self.stopped else 4


class FirstPass(Result):
    """One shard of a check, or the runs that shards were merged into. It is no verdict."""

    runs: list[Summary]
    is_check: bool

    @property
    def exit_code(self) -> int:
        """Errors are left to the merged check, which retries them."""
        return 4 if any(run.trials < run.planned or run.stopped for run in self.runs) else 0


def metric_of(summary: Summary, name: str) -> Metric:
    known = summary.metrics.get(name)
    return Metric(name, range=known.range, better=known.better) if known else MEASURES[name]


def means_of(summary: Summary) -> dict[str, float | None]:
    """Of each metric, and of the measures that are known."""
    measures = {name: mean for name in MEASURES if (mean := getattr(summary, name)) is not None}
    means = {name: metric.mean for name, metric in summary.metrics.items()}
    return means | measures


def keep_means(manifest: Manifest, summary: Summary) -> None:
    has_ended_with_gaps = not summary.finished and summary.trials == summary.planned
    manifest.means = means_of(summary) if summary.finished else {}
    manifest.means_so_far = means_of(summary) if has_ended_with_gaps else {}
    gaps = (metric.planned - metric.scored for metric in summary.metrics.values())
    manifest.unscored = max([summary.errors["environment"], *gaps]) if has_ended_with_gaps else 0


def summarize(run: Run) -> Summary:
    index = RunIndex(run)
    return summarize_index(index, partial(Readings, index))


def summarize_index(index: RunIndex, read: Callable[[Metric], Readings]) -> Summary:
    run, manifest, trials = index.run, index.run.manifest, index.first_pass
    failures = list(_failures(trials))
    failures += [
        Failure(case="", kind="evaluator", message=f"{name}: {score.reason}")
        for name, score in manifest.scores.items()
        if score.status == "error" and manifest.finished
    ]
    kinds = Counter(failure.kind for failure in failures)
    metrics = {name: _metric(read(metric)) for name, metric in manifest.metrics.items()}
    latency, cost, tokens = (_measure(read(MEASURES[name])) for name in RESERVED_NAMES)
    return Summary(
        run=run.id,
        name=manifest.name,
        variant=manifest.variant.name,
        dataset=manifest.dataset,
        fingerprint=manifest.variant.fingerprint,
        prompts=manifest.variant.prompts,
        models=sorted(index.models),
        commit=manifest.commit,
        shard="{}/{}".format(*manifest.selection.shard) if manifest.selection.shard else None,
        created=manifest.created,
        cases=len(run.dataset),
        trials=len(trials),
        planned=run.planned,
        reruns=len(index.with_reruns) - len(trials),
        finished=len(trials) == run.planned
        and all(metric.scored == metric.planned for metric in metrics.values())
        and not (kinds["environment"] or kinds["evaluator"]),
        errors={kind: kinds[kind] for kind in ("task", "environment", "evaluator")},
        failures=failures,
        metrics=metrics,
        scores=manifest.scores,
        latency=latency,
        cost=cost,
        tokens=tokens,
        first_token=None if "first_token" in metrics else _measure(read(MEASURES["first_token"])),
        turns=None if "turns" in metrics else _measure(read(MEASURES["turns"])),
        user_cost=math.fsum(t.conversation.user_cost for t in trials if t.conversation),
        evaluation_cost=math.fsum(trial.evaluation_cost for trial in trials),
    )


def _failures(trials: Iterable[Trial]) -> Iterator[Failure]:
    for trial in trials:
        if trial.status != "ok":
            kind: Any = trial.status.removesuffix("_error")
            yield Failure(case=trial.case_id, kind=kind, message=trial.error or "")
            continue
        for name, score in trial.scores.items():
            if score.status == "error":
                message = f"{name}: {score.reason}"
                yield Failure(case=trial.case_id, kind="evaluator", message=message)


def _measure(readings: Readings) -> float | None:
    """Unknown if any answered trial lacks it: a partial sum would look cheap."""
    if not readings.was_measured or not readings.values:
        return None
    answered = [trial for trial in readings.index.first_pass if trial.status != "environment_error"]
    return fmean(readings.means) if len(readings.values) >= len(answered) else None


def _metric(readings: Readings) -> MetricSummary:
    metric = readings.metric
    planned = sum(map(len, readings.first_pass.values()))
    cases, best = readings.scored, metric.best
    at_best = readings.values.count(best)
    is_binary = bool(cases) and readings.is_binary
    has_labels = metric.use == "equals" and not metric.reads_state
    matrix = _confusion(readings) if has_labels else None
    return MetricSummary(
        mean=fmean(readings.means) if cases else None,
        scored=len(readings.values),
        planned=planned,
        not_applicable=readings.run.planned - planned,
        range=metric.range,
        better=metric.better,
        passed=at_best if is_binary else None,
        failing=[id for id, own in cases.items() if own.count(best) < len(own)]
        if at_best < len(readings.values)
        else [],
        stability=_stability(cases, metric) if is_binary and readings.is_repeated else None,
        version=metric.version,
        use=metric.use,
        confusion=matrix,
        macro_f1=agreement.macro_f1(matrix) if matrix else None,
    )


def _stability(cases: Mapping[str, Sequence[float]], metric: Metric) -> Stability:
    tallies = {case_id: tally(values, metric) for case_id, values in cases.items()}
    every = list(tallies.values())
    ks = range(1, min(_LARGEST_K, *(case.trials for case in every)) + 1)
    return Stability(
        pass_all={k: flips.pass_all(every, k) for k in ks},
        pass_any={k: flips.pass_any(every, k) for k in ks},
        flaky=[id for id, case in tallies.items() if 0 < case.passes < case.trials],
        never_pass=[id for id, case in tallies.items() if not case.passes],
    )


def _confusion(readings: Readings) -> agreement.Confusion | None:
    """The matrix, if the expectations are labels: short texts or booleans, some of them shared."""
    field, expected = readings.metric.field, {}
    for case in readings.run.dataset:
        if type(value := pick(case.expected_output, field)) in (str, bool):
            expected[case.id] = value
        elif value is not UNSET:
            return None
    if len(distinct := set(expected.values())) == len(expected):
        return None
    names = {value: _label(value) for value in distinct}
    if NO_LABEL in names.values() or len(set(names.values())) < 2:
        return None
    metric, pairs = readings.metric.name, []
    for trial in readings.index.first_pass:
        if (
            trial.case_id in expected
            and (score := trial.scores.get(metric))
            and score.value is not None
        ):
            label = names[expected[trial.case_id]]
            pairs.append((label, label if score.value else _label(pick(trial.output, field))))
    return agreement.confusion(pairs)


def _label(value: Any) -> str:
    if isinstance(value, str):
        return value if 0 < len(value) <= _LONGEST_LABEL else NO_LABEL
    return str(value).lower() if isinstance(value, bool) else NO_LABEL
