"""What limits the meaning of a verdict, and so belongs in its first lines."""

from collections.abc import Iterator, Mapping

from samecase.commands.workspace import Workspace
from samecase.compare.comparison import IDENTICAL
from samecase.compare.conditions import changed_files
from samecase.compare.summary import metric_of
from samecase.errors import count, some
from samecase.gate import Decision
from samecase.model import Check, Dataset, Manifest, Rule, Run, Verdict
from samecase.store import Store


def caveats(workspace: Workspace, check: Check, baseline: Run, candidate: Run) -> Iterator[str]:
    """The runs are aligned, and so have only the cases that were compared."""
    yield from (*baseline.manifest.caveats, *candidate.manifest.caveats)
    if not candidate.is_file and (check.locked or check.common or candidate.manifest.selection):
        every = workspace.suite.dataset.cases
        covered = sum(id in every for id in candidate.dataset.cases)
        if covered < len(every):
            yield f"This verdict covers only {covered:,} of {count(len(every), 'case')}."
    earlier = _earlier_checks(workspace.store, check, baseline, candidate)
    if listed := some([f"{each.id} ({each.verdict or 'unfinished'})" for each in earlier]):
        note = f"The same two versions were checked before: {listed}."
        if all(each.verdict is Verdict.PASS for each in earlier):
            workspace.notes.append(note)
        else:
            yield note


def caveats_of_a_pass(
    decision: Decision, rules: Mapping[str, Rule], cases: Dataset
) -> Iterator[str]:
    """What no rule stopped, and a reader would still want to know."""
    if decision.verdict is not Verdict.PASS:
        return
    yield from (note for note in decision.notes if note == IDENTICAL)
    ruled = {rule.metric for rule in rules.values()}
    for row in decision.metrics:
        if not row.slice and row.metric in decision.candidate.metrics.keys() - ruled:
            metric = metric_of(decision.candidate, row.metric)
            if all(end is not None and metric.harm(end) > 0 for end in (row.low, row.high)):
                yield (
                    f"{row.metric} got worse in {len(row.worse):,} of {count(row.cases, 'case')}, "
                    "and no rule is about it. A suite with rules gets no default ones."
                )
    high_risk = [rule for rule in rules.values() if rule.require == "no_regression"]
    newly_failing = [
        f"{flip.case} ({flip.counts})"
        for flip in decision.flips
        if flip.label == "flaky"
        and flip.baseline.passed == flip.baseline.trials
        and flip.candidate.trials - flip.candidate.passed > 1
        and any(
            r.metric == flip.metric and cases.cases[flip.case].matches(r.where) for r in high_risk
        )
    ]
    if newly_failing:
        yield f"{some(newly_failing, 3)} failed only in the candidate. It may be noise."


def _earlier_checks(store: Store, check: Check, baseline: Run, candidate: Run) -> list[Check]:
    """The worst first."""
    manifests = {run.id: run for run in store.manifests()}

    def is_same_version(id: str, now: Manifest) -> bool:
        if not (then := manifests.get(id)) or not now.variant.fingerprint:
            return id == now.id
        return then.variant.fingerprint == now.variant.fingerprint and not changed_files(then, now)

    earlier = [
        other
        for other in store.checks()
        if other.command == "check"
        and other.created < check.created
        and other.runs != check.runs
        and not other.selection.shard
        and len(other.runs) == 2
        and all(map(is_same_version, other.runs, (baseline.manifest, candidate.manifest)))
    ]
    return sorted(earlier, key=lambda other: (other.verdict or Verdict.INVALID).rank)
