"""What the ledger and the store say of a candidate, beside its own trials."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from samecase.check.reach import reached_cases
from samecase.compare.behaviour import control_of
from samecase.compare.conditions import (
    Condition,
    changed_files,
    differing_conditions,
    may_run_another_language,
    unseen_reads,
    used_libraries,
)
from samecase.content import same
from samecase.gate import GateContext, Origin, ScopedReview
from samecase.gate.context import SameVersion
from samecase.ledger import Calibration, Ledger, case_terms
from samecase.model import Check, Concern, Manifest, Metric, Rule, Run
from samecase.model.concerns import at_level
from samecase.model.files import differing_files
from samecase.store import Store
from samecase.workspace import Workspace

_ANOTHER_AGENT = {
    Condition.AGENT,
    Condition.FILES,
    Condition.EVALUATOR_DATA,
    Condition.RECORDING,
    Condition.HARNESS,
    Condition.LIBRARIES,
}


def gate_context(
    workspace: Workspace,
    check: Check,
    runs: tuple[Run, Run],
    rules: Mapping[str, Rule],
    concerns: Iterable[Concern],
) -> GateContext:
    baseline, candidate = runs
    judges = calibrations(workspace.suite.ledger, candidate.manifest.metrics | check.comparers)
    return GateContext(
        check=check.sweep or check.id,
        baseline=_origin(baseline.manifest, check),
        distrusted=_distrusted(judges, locked=check.locked),
        reviews=list(_reviews(workspace.suite.ledger, candidate)),
        breaches=_breaches(workspace.store, check, candidate, rules),
        is_unrelated=bool(check.unrelated),
        same_version=_same_version(check, runs),
        repeats_replies=check.repeats_replies,
        concerns=at_level("review", concerns),
    )


def _origin(baseline: Manifest, check: Check) -> Origin:
    if baseline.approval:
        return "approved"
    return "stored" if check.has_stored_baseline else "fresh"


def _same_version(check: Check, runs: tuple[Run, Run]) -> SameVersion | None:
    old, new = (run.manifest for run in runs)
    if not check.has_same_code or _origin(old, check) != "fresh" or used_libraries(runs):
        return None
    if not same(old.variant.params, new.variant.params):
        return None
    changed, read = changed_files(old, new, with_written=True), old.reads | new.reads
    has_same_files = not (changed or old.changed_libraries)
    has_same_files &= old.reads.task.keys() == new.reads.task.keys()
    if has_same_files and old.variant.files == new.variant.files:
        return "wholly"
    # A prompt may quote a comment, and code in C may read a file unseen. A request shows that.
    if any(not control_of(runs[0], id).obstacle for id in reached_cases(*runs)):
        return None
    if has_same_files:
        return "wholly"
    is_used = not read.task.keys().isdisjoint(changed) or may_run_another_language(old, new)
    return None if is_used else "as seen"


def calibrations(ledger: Ledger, metrics: Mapping[str, Metric]) -> dict[str, Calibration | None]:
    """The latest of each judge's version."""
    entries = {entry.version: entry for entry in ledger.of(Calibration).values()}
    return {
        name: entries.get(metric.version) for name, metric in metrics.items() if metric.is_judge
    }


def _distrusted(judges: Mapping[str, Calibration | None], *, locked: bool) -> dict[str, str]:
    distrusted = {}
    for name, entry in judges.items():
        if entry and not entry.accepted:
            distrusted[name] = f"the judge {name} failed its calibration"
        elif locked and not entry:
            distrusted[name] = f"the judge {name} is not calibrated"
    return distrusted


def _reviews(ledger: Ledger, candidate: Run) -> Iterator[ScopedReview]:
    names = list(ledger.entries)
    reads = candidate.manifest.reads.task | unseen_reads(candidate.manifest)
    for name, entry in ledger.decisions().items():
        is_edited = differing_files(entry.reads, reads)
        if is_edited or entry.fingerprint != candidate.manifest.variant.fingerprint:
            continue
        unchanged = set()
        if entry.seen is None:
            then = ledger.contract(names[: names.index(name)])
            unchanged = {
                c.id for c in candidate.dataset if then.get(f"case:{c.id}") == case_terms(c)
            }
        yield from (ScopedReview(review, seen, unchanged) for review, seen in entry.reviews)


def _breaches(
    store: Store, check: Check, candidate: Run, rules: Mapping[str, Rule]
) -> dict[str, dict[str, str]]:
    """The failures under `always` that earlier runs of the same agent showed.

    A crash is left out: its cause, such as a missing key, is often outside the agent.
    """
    now = candidate.manifest
    names = {rule.metric for rule in rules.values() if rule.require == "always"}
    floors = {metric for name, metric in now.metrics.items() if name in names}
    found: dict[str, dict[str, str]] = defaultdict(dict)
    if not floors or candidate.is_file or now.is_callers or not now.variant.is_pinned:
        return found
    for run in store.manifests():
        is_earlier = run.id != now.id and run.created and run.created <= check.created
        differing = set(differing_conditions(run, now))
        if not is_earlier or run.approval or run.is_callers or differing & _ANOTHER_AGENT:
            continue
        metrics, then = floors & set(run.metrics.values()), store.dataset(run.dataset).cases
        for trial in store.scores(run.id) if metrics else ():
            for metric in metrics:
                score, case = (
                    trial.scores.get(metric.name),
                    candidate.dataset.cases.get(trial.case_id),
                )
                has_failed = score and score.value not in (None, metric.best)
                if has_failed and trial.status != "task_error" and case == then[trial.case_id]:
                    found[metric.name].setdefault(trial.case_id, run.id)
    return found
