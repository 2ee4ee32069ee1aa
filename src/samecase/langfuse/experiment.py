"""A run as the spans and scores of an experiment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from samecase.compare.readings import Readings, RunIndex, known
from samecase.content import as_json, as_text, digest
from samecase.errors import count
from samecase.langfuse.items import MARK
from samecase.langfuse.media import as_media, with_references
from samecase.langfuse.spans import Json, graph_attributes, prefixed, score, to_otlp
from samecase.model import Case, File, Metric, Run, Score, Span, Trace, Trial
from samecase.store import Store

_GRADED = ("similarity", "recall", "precision")
_NOT_RUN = "not run: the command stopped before this trial"


class Parcel(NamedTuple):
    """One trial, or with no trace the run's own scores."""

    trace_id: str | None
    spans: list[Json]
    scores: list[Json]
    media: Sequence[File] = ()

    @property
    def size(self) -> int:
        return len(self.spans) + len(self.scores)


@dataclass
class Experiment:
    run: Run
    store: Store
    suite_name: str
    dataset_id: str
    item_id: Callable[[str], str]
    prompts: dict[str, tuple[str, int]]
    """The name and version on the server, by param."""
    verdict: tuple[str, str] | None
    """With its conditions."""

    def __post_init__(self) -> None:
        manifest, variant = self.run.manifest, self.run.manifest.variant
        assert manifest.created
        self._created = int(manifest.created.timestamp() * 1000) * 10**6
        conditions = {
            "experiment_name": self.suite_name,
            "samecase_run": manifest.id,
            "variant": variant.name,
            "fingerprint": variant.fingerprint,
            "dataset_version": manifest.dataset,
            "snapshot": variant.snapshot,
            "commit": manifest.commit,
            "repeats": manifest.repeats,
            "params": {
                param: as_text(value)[:200]
                for param, value in variant.params.items()
                if param not in variant.prompts
            },
            "prompts": {param: f"{name} v{n}" for param, (name, n) in self.prompts.items()},
        }
        self._shared = {
            "id": manifest.id,
            "name": manifest.name or f"{self.suite_name} - {variant.name} - {manifest.id}",
            "description": f"The variant {variant.name} on {count(len(self.run.dataset), 'case')}"
            + "".join(f", with {name} v{n}" for name, n in self.prompts.values())
            + (f", at commit {manifest.commit[:8]}." if manifest.commit else "."),
            "dataset.id": self.dataset_id,
            "metadata": {key: value for key, value in conditions.items() if value},
        }

        index = RunIndex(self.run)
        self._readings = {
            name: Readings(index, metric) for name, metric in manifest.metrics.items()
        }

    def parcels(self) -> Iterator[Parcel]:
        """Every planned trial, run or not, and every rerun."""
        run = self.run
        for place, case in enumerate(run.dataset):
            for number in sorted({*range(run.repeats(case.id)), *run.trials.get(case.id, ())}):
                yield self._parcel(case, number, place)
        yield Parcel(None, [], list(self._run_scores()))

    def _parcel(self, case: Case, number: int, place: int) -> Parcel:
        trial, is_rerun = self.run.trial(case.id, number), number >= self.run.repeats(case.id)
        if trial:
            trace = self.store.traces(self.run.id, trial)[-1]
        else:
            trial = Trial(case.id, number, "environment_error", error=_NOT_RUN)
            id = digest([self.run.id, self._created, case.id, number])
            trace = Trace(id, [Span(id[:16], None, "not run", "task", self._created)])
        about = {"case_id": case.id, "trial": number, "run": self.run.id, "status": trial.status}
        about |= {} if case.context is None else {"context": case.context}
        root, media = trace.spans[0], as_media(case.files_in(self.store.files.folder))
        root = replace(
            root,
            input=with_references(case.asked, media),
            output=trial.output,
            error=trial.error,
            attributes=root.attributes | about,
        )
        # A rerun is a biased sample, so it stays out of the experiment's cost and rates.
        item = {"item.id": self.item_id(case.id), "item.root_observation_id": root.id}
        shared = {} if is_rerun else prefixed("langfuse.experiment", self._shared | item)
        shared["langfuse.trace.name"] = f"{self.suite_name}: {case.id}"
        shared["langfuse.trace.tags"] = ["samecase", self.run.id, *["rerun"] * is_rerun]
        if case.is_conversation:
            shared["langfuse.session.id"] = f"samecase-{self.run.id}-{trace.id[:12]}"
        spans = [to_otlp(trace.id, root, shared | _item_attributes(case, trial, place))]
        graph = graph_attributes(trace)
        for span in trace.spans[1:]:
            if span.kind == "turn":
                span = replace(span, input=with_references(span.input, media))
            extra = shared | self._prompt_link(span) | graph.get(span.id, {})
            spans.append(to_otlp(trace.id, span, extra))
        target = {"traceId": trace.id, "observationId": root.id}
        scores = (
            score(target, name, value, comment, root.end or root.start)
            for metric in self.run.manifest.metrics.values()
            for name, value, comment in self._scores(metric, trial, is_rerun)
        )
        return Parcel(trace.id, spans, list(scores), list(media.values()))

    def _scores(
        self, metric: Metric, trial: Trial, is_rerun: bool
    ) -> Iterator[tuple[str, float | str, str]]:
        own = trial.scores.get(metric.name) or Score.error(trial.error or "not scored")
        if own.value is None:
            yield f"{metric.name}.status", own.status, own.reason
        else:
            is_boolean = self._is_pass_or_fail(metric)
            yield metric.name, bool(own.value) if is_boolean else own.value, own.reason
        # Of a case's repeats, the comparison page shows only one.
        if not is_rerun and len(repeats := self.run.first_pass(trial.case_id)) > 1:
            scores = (t.scores.get(metric.name) for t in repeats if t)
            if values := known(s.value for s in scores if s):
                passed = f"{values.count(metric.best)} of {len(repeats)} passed"
                yield f"{metric.name}.mean", fmean(values), passed

    def _is_pass_or_fail(self, metric: Metric) -> bool:
        """A graded score stays a number in a run in which it happens to be only 0 or 1."""
        is_plain = (metric.worst, metric.best) == (0, 1) and metric.use not in _GRADED
        return is_plain and self._readings[metric.name].is_binary

    def _prompt_link(self, span: Span) -> Json:
        """Of several prompts, a generation gets the one that has the most lines in its input."""
        if span.kind != "model" or not self.prompts:
            return {}
        given, params = as_text(span.input), self.run.manifest.variant.params

        def overlap(param: str) -> int:
            return sum(len(line) for line in as_text(params[param]).split("\n") if line in given)

        name, version = self.prompts[max(self.prompts, key=overlap)]
        prefix = "langfuse.observation.prompt"
        return {f"{prefix}.name": name, f"{prefix}.version": version}

    def _run_scores(self) -> Iterator[Json]:
        run, target = self.run, {"datasetRunId": self.run.id}
        whole = sum(not run.unscored(trial) for trial in run.first_pass_trials())
        scored = f"{whole} of {run.planned} planned trials have all their scores"
        yield score(target, "scored", whole / run.planned, scored, self._created)
        for name, readings in self._readings.items():
            # The list of experiments averages numbers, and only counts booleans.
            if self._is_pass_or_fail(readings.metric) and readings.means:
                cases = f"over {count(len(readings.means), 'scored case')}"
                yield score(target, f"{name}.rate", fmean(readings.means), cases, self._created)
        for name, own in run.manifest.scores.items():
            if own.value is None:
                yield score(target, f"{name}.status", own.status, own.reason, self._created)
            else:
                yield score(target, name, own.value, own.reason, self._created)
        if self.verdict:
            yield score(target, "verdict", *self.verdict, self._created)


def _item_attributes(case: Case, trial: Trial, place: int) -> Json:
    expected = case.expected_output if case.has_expectation else None
    values = {"input": case.asked, "output": trial.output, "expected_output": expected}
    values |= {f"metadata.{key}": value for key, value in case.metadata.items()}
    # The server gives every value back as text, and the items in the order that they started.
    not_text = [name for name, value in values.items() if not isinstance(value, str | dict | None)]
    item = {
        "expected_output": expected,
        "metadata": case.metadata
        | {"case_id": case.id, MARK: as_json([place, trial.number, not_text])},
    }
    # Langfuse counts errors against the run, and this one is not the product's.
    level = {"level": "WARNING"} if trial.status == "environment_error" else {}
    return prefixed("langfuse.experiment.item", item) | prefixed("langfuse.observation", level)
