"""What a report shows of the cause: where the traces part, and the edit itself."""

from collections.abc import Iterator

from samecase.compare.behaviour import steady_traces, variation_of
from samecase.compare.changes import Change
from samecase.compare.comparison import Comparison
from samecase.compare.departure import Departure, departure
from samecase.content import as_text
from samecase.gate import Decision
from samecase.git import edits_since
from samecase.model import Manifest, Metric, Run, Trial
from samecase.model.scores import SAME_AS_BASELINE
from samecase.project import content_hash
from samecase.store import Store
from samecase.workspace import Workspace

_INPUT_LENGTH = 200
_MOST_FILES = 5
_LARGEST_FILE = 200_000


def departures(
    decision: Decision, baseline: Run, candidate: Run, store: Store
) -> Iterator[Departure]:
    """One for each case, on the metric that matters most: that of a failed rule comes first."""
    failed = sorted(decision.rules, key=lambda rule: rule.verdict.rank)
    suspects = [(id, rule.metric) for rule in failed for id in rule.cases]
    suspects += [(f.case, f.metric) for f in decision.flips if f.label == "regressed"]
    explained, variation = set(decision.drifted), variation_of(baseline.all_trials())
    for case_id, name in suspects:
        metric = candidate.manifest.metrics.get(name)
        if not metric or metric.use == SAME_AS_BASELINE or case_id in explained:
            continue
        before = baseline.telling_trial(case_id, name, best=True)
        after = candidate.telling_trial(case_id, name, best=False)
        if before and after and _is_worse(before, after, metric):
            explained.add(case_id)
            traces = store.traces(baseline.id, before), store.traces(candidate.id, after)
            if all(traces):  # Approved scores come without any.
                old, new = steady_traces(before, (traces[0][-1], traces[1][-1]), variation)
                found = departure(metric, (before, old), (after, new))
                found.other_reasons = {
                    other.name: after.scores[other.name].reason
                    for other in candidate.manifest.metrics.values()
                    if other != metric
                    and other.use != SAME_AS_BASELINE
                    and after.status == "ok"
                    and _is_worse(before, after, other)
                }
                asked = store.secrets.scrub(candidate.dataset.cases[case_id].asked)
                found.input = "" if asked is None else as_text(asked)[:_INPUT_LENGTH]
                yield found


def _is_worse(before: Trial, after: Trial, metric: Metric) -> bool:
    old, new = before.value(metric.name), after.value(metric.name)
    return old is not None and new is not None and metric.harm(new - old) > 0


def add_file_diffs(workspace: Workspace, result: Comparison, old: Manifest) -> None:
    changes = [change for change in result.changes if change.kind == "file"]
    if old.is_checkout and old.commit and len(changes) <= _MOST_FILES:
        for change in changes:
            change.diff = workspace.store.secrets.scrub(_diff(workspace, old.commit, change))


def _diff(workspace: Workspace, commit: str, change: Change) -> str | None:
    path = workspace.suite.project.find(change.name)
    if not path or path.stat().st_size > _LARGEST_FILE:
        return None
    is_as_it_ran = content_hash(path).startswith(change.candidate)
    return edits_since(path.resolve(), commit) if is_as_it_ran else None
