"""Which cases to look at first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from samecase.gate import Decision
from samecase.model import MEASURES, Manifest
from samecase.store import Store

PLAIN = "passing"
ORDER = (
    "blocking",
    "regressed",
    "drifted",
    "worse",
    "unscored",
    "failing",
    "flaky",
    "fixed",
    "better",
    PLAIN,
    "not run",
)
GOT_WORSE = ("blocking", "regressed", "worse")
"""What the filter `regressed` shows."""
_RANKS = {label: rank for rank, label in enumerate(ORDER)}

Finding = tuple[str, str]
"""A case with a label. Of a case's labels, the first in `ORDER` stands."""


def labels(
    store: Store, manifests: Sequence[Manifest], decision: Decision | None, metric: str | None
) -> dict[str, str]:
    """From the first run to the last. A verdict between them spares reading their trials."""
    names = [name for name in manifests[-1].metrics if metric in (None, name)]
    decided = (
        [name for name in decision.candidate.metrics if metric in (None, name)] if decision else []
    )
    findings = list(_in_verdict(decision, decided) if decision else ())
    if not decision or decision.left_out or not all(manifest.finished for manifest in manifests):
        judged = {id for id, _ in findings}
        findings += [
            found for found in _in_trials(store, manifests, names) if found[0] not in judged
        ]
    for middle in manifests[1:-1]:
        findings += _in_trials(store, [middle], names)
    return dict(sorted(findings, key=lambda finding: -_RANKS[finding[1]]))


def grouped(ids: Iterable[str], labels: Mapping[str, str]) -> dict[str, list[str]]:
    """The cases under each label, the worst first."""
    groups: dict[str, list[str]] = {label: [] for label in ORDER}
    for id in ids:
        groups[labels.get(id, PLAIN)].append(id)
    return groups


def with_all_regressed(counts: Mapping[str, int]) -> dict[str, int]:
    """The filters with their numbers of cases. `regressed` has every case that got worse."""
    regressed = sum(counts.get(label, 0) for label in GOT_WORSE)
    others = {label: number for label, number in counts.items() if label != "regressed"}
    return {"regressed": regressed} | others if regressed else others


def _in_verdict(decision: Decision, names: Sequence[str]) -> Iterator[Finding]:
    settled = {(f.case, f.metric): f.label for f in decision.flips if f.label in ORDER}
    for row in decision.metrics:
        if row.metric not in names or row.slice:
            continue
        failing = dict.fromkeys(decision.candidate.metrics[row.metric].failing, "failing")
        found = failing | dict.fromkeys(row.better, "better") | dict.fromkeys(row.worse, "worse")
        yield from ((id, settled.get((id, row.metric), label)) for id, label in found.items())
        blocks = (r for r in decision.causes if r.metric == row.metric and r.verdict == "block")
        for rule in blocks:
            steady = [id for id in rule.cases if settled.get((id, row.metric)) != "flaky"]
            yield from ((id, "blocking") for id in steady or rule.cases)


def _in_trials(
    store: Store, manifests: Sequence[Manifest], names: Sequence[str]
) -> Iterator[Finding]:
    after, unscored = _shortfalls(store, manifests[-1], names)
    before, unknown = _shortfalls(store, manifests[0], names) if manifests[1:] else (after, {})
    yield from unscored.items()
    yield from ((id, label) for id, label in unknown.items() if label == "unscored")
    earlier_cases = store.dataset(manifests[0].dataset).cases
    for key in after.keys() | before.keys():
        id, name = key
        # A missing score is no better one.
        is_paired = id not in unscored and id not in unknown
        is_paired = is_paired and id in earlier_cases and name in manifests[0].metrics
        if change := is_paired and round(after.get(key, 0) - before.get(key, 0), 9):
            yield id, "worse" if change > 0 else "better"
        elif key in after:
            yield id, "failing"


def _shortfalls(
    store: Store, manifest: Manifest, names: Sequence[str]
) -> tuple[dict[tuple[str, str], float], dict[str, str]]:
    """How far the first pass of a case stays below a metric's best; the cases that lack a score."""
    bests = [(name, manifest.metrics[name].best) for name in names if name in manifest.metrics]
    gaps: dict[tuple[str, str], float] = defaultdict(float)
    trials: Counter[str] = Counter()
    failed = {}
    for trial in store.scores(manifest.id):
        if trial.number >= manifest.repeats:
            continue
        trials[trial.case_id] += 1
        if trial.status == "environment_error":
            failed[trial.case_id] = "unscored"
        for name, best in bests:
            score = trial.scores.get(name)
            if score is None or score.status == "error":
                failed[trial.case_id] = "unscored"
            elif score.value is not None and score.value != best:
                gaps[trial.case_id, name] += abs(best - score.value)
    waiting = {id: "not run" for id in store.dataset(manifest.dataset).cases if id not in trials}
    return {key: gap / trials[key[0]] for key, gap in gaps.items()}, waiting | failed


def by_value(store: Store, manifest: Manifest, name: str) -> list[str]:
    """The cases that have a value of that score or measure in the first pass, the worst first."""
    metric = manifest.metrics.get(name) or MEASURES[name]
    values: dict[str, list[float]] = defaultdict(list)
    for trial in store.scores(manifest.id):
        score = trial.scores.get(name)
        value = score.value if score else getattr(trial, name, None)
        if value is not None and trial.number < manifest.repeats:
            values[trial.case_id].append(value)
    return sorted(values, key=lambda id: -metric.harm(sum(values[id]) / len(values[id])))
