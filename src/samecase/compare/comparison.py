"""The paired differences between two runs of the same cases."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from samecase.compare.changes import Change, changes, unread_changes
from samecase.compare.outputs import OutputChanges, Preferences, output_changes, preferences
from samecase.compare.readings import SIDES, Paired, Pairs, SideIndex
from samecase.compare.summary import Summary, summarize_index
from samecase.content import as_text
from samecase.model import MEASURES, Concern, Result, Run, Slice
from samecase.model.bases import Rows, Tabular
from samecase.model.concerns import as_notes, at_level
from samecase.model.scores import PAIRWISE
from samecase.stats import intervals
from samecase.stats.intervals import Interval
from samecase.stats.power import MARGIN


class Difference(Result):
    """One metric on one slice. The figures are `None` if no case has a value on both sides."""

    metric: str
    slice: Slice
    cases: int
    missing: int
    """The further cases that lack a value on one side or both."""
    baseline: float | None = None
    candidate: float | None = None
    delta: float | None = None
    """Candidate minus baseline; `low` and `high` are the ends of its 95% interval."""
    low: float | None = None
    high: float | None = None
    worse: list[str] = []
    better: list[str] = []
    tolerance: float | None = None
    """In a verdict: how much worse the strictest rule on these cases lets it get."""


class Comparison(Result, Tabular):
    baseline: Summary
    candidate: Summary
    differences: list[str]
    """The names in `changes`."""
    changes: list[Change]
    metrics: list[Difference]
    left_out: int
    """The cases that `common` left out."""
    concerns: list[Concern] = []
    notes: list[str] = []
    """The sentence of each concern that is no review, the caveats first."""
    other_files: list[str] = []
    """Further files that git tracks and that differ. No Python code was seen to read them."""
    outputs: OutputChanges | None = None
    """`None` if a side has no outputs."""
    preferences: dict[str, Preferences] = {}
    """For each pairwise judge."""
    link: str | None = None
    """The comparison in Langfuse, if this command sent it there."""

    def set_concerns(self, concerns: Iterable[Concern]) -> None:
        self.concerns = list(dict.fromkeys(concerns))
        self.notes = as_notes(self.concerns)

    @property
    def other_notes(self) -> list[str]:
        return list(map(str, at_level("note", self.concerns)))

    @property
    def causes_of_a_difference(self) -> list[str]:
        """Another model is what an edit has led to, if there is any edit."""
        own = [change for change in self.changes if change.kind not in ("repeats", "timeout")]
        return [c.name for c in own if c.kind != "model"] or [change.name for change in own]

    @property
    def has_identical_sides(self) -> bool:
        fingerprint = self.baseline.fingerprint
        is_same = bool(fingerprint) and fingerprint == self.candidate.fingerprint
        return is_same and not (self.causes_of_a_difference or self.other_files)

    def _shown(self) -> Iterator[str | Rows]:
        yield " against ".join(f"{s.variant} ({s.run})" for s in (self.baseline, self.candidate))
        yield self.rows()
        yield from self.notes

    def rows(self) -> Rows:
        """One for each metric and slice."""
        figures = ("cases", "missing", "baseline", "candidate", "delta", "low", "high")
        return [
            {
                "metric": row.metric,
                "slice": ", ".join(f"{key}={as_text(value)}" for key, value in row.slice.items()),
                **{name: getattr(row, name) for name in figures},
                "worse": len(row.worse),
                "better": len(row.better),
            }
            for row in self.metrics
        ]


def compare(
    paired: Paired,
    *,
    by: Iterable[str] = (),
    clusters: Mapping[str, str] | None = None,
    left_out: int = 0,
    held: Collection[str] = (),
    real: tuple[Run, Run] | None = None,
) -> Comparison:
    """`clusters` maps a metric to the metadata key of related cases.

    The `held` cases come first among samples. The `real` runs have no marks for what varies.
    """
    baseline, candidate = paired.runs
    dataset = baseline.dataset
    slices: list[tuple[Slice, list[str]]] = [({}, list(dataset.cases))]
    slices += [({key: value}, ids) for key in by for value, ids in dataset.slices(key)]
    before, after = (_summary(paired, side) for side in SIDES)
    measures = [
        metric
        for name, metric in MEASURES.items()
        if getattr(before, name) is not None and getattr(after, name) is not None
    ]
    rows = []
    for metric in (*baseline.manifest.metrics.values(), *measures):
        pairs = paired.metrics[metric.name]
        cluster = (clusters or {}).get(metric.name)
        rows += [_difference(pairs, slice, ids, cluster) for slice, ids in slices]
    changed = changes(baseline.manifest, candidate.manifest, (before.models, after.models))
    unread = unread_changes(baseline.manifest, candidate.manifest)
    return Comparison(
        baseline=before,
        candidate=after,
        differences=[change.name for change in changed],
        changes=changed,
        metrics=[row for row in rows if row.cases or row.missing or not row.slice],
        left_out=left_out,
        other_files=unread,
        outputs=output_changes(*paired.indexes, held, real or paired.runs),
        preferences={
            name: preferences(pairs)
            for name, pairs in paired.metrics.items()
            if pairs.metric.use == PAIRWISE
        },
    )


def _summary(paired: Paired, side: SideIndex) -> Summary:
    return summarize_index(paired.indexes[side], lambda m: paired.metrics[m.name].sides[side])


def score_interval(pairs: Pairs, deltas: Mapping[str, float], cluster: str | None) -> Interval:
    """The interval of the mean of the cases' differences, in the metric's own units."""
    width = pairs.metric.width
    if cluster or pairs.dataset.sources:
        groups = pairs.clusters(deltas, cluster)
        low, high = intervals.cluster_interval([[deltas[i] / width for i in g] for g in groups])
    else:
        low, high = intervals.score_interval([delta / width for delta in deltas.values()])
    return Interval(low * width, high * width)


def _difference(
    pairs: Pairs, slice: Slice, case_ids: Sequence[str], cluster: str | None
) -> Difference:
    metric = pairs.metric
    means = {id: pair for id in case_ids if (pair := pairs.means.get(id))} if slice else pairs.means
    unpaired = set(case_ids).difference(means) if len(means) < len(case_ids) else ()
    missing = sum(id in pairs.first_pass for id in unpaired)
    row = Difference(metric=metric.name, slice=slice, cases=len(means), missing=missing)
    if not means:
        return row
    before, after = zip(*means.values(), strict=True)
    deltas = {id: new - old for id, (old, new) in means.items()}
    row.baseline, row.candidate = fmean(before), fmean(after)
    row.delta = row.candidate - row.baseline
    moved = {id: metric.harm(delta) for id, delta in deltas.items() if abs(delta) > MARGIN}
    row.worse = [id for id, harm in moved.items() if harm > 0]
    row.better = [id for id, harm in moved.items() if harm < 0]
    if not metric.is_measure:
        row.low, row.high = score_interval(pairs, deltas, cluster)
    elif len(means) > 1 and (change := intervals.log_ratio(before, after, "mean")):
        row.low, row.high = (row.baseline * (end - 1) for end in intervals.ratio_interval(change))
    return row
