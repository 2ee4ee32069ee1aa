"""What the ledger and the store say of a candidate, beside its own trials."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from samecase.check.reach import reached_cases
from samecase.compare.behaviour import control_of
from samecase.compare.conditions import (
    Condition,
    change_hash,
    changed_files,
    differing_conditions,
    may_run_another_language,
    unseen_reads,
    used_libraries,
)
from samecase.content import digest, same
from samecase.gate import Decision, GateContext, Origin, RuleResult, ScopedReview
from samecase.gate.context import SameVersion
from samecase.git import names_at
from samecase.ledger import FOLDER, Approval, Calibration, Ledger, Reviewed, case_terms
from samecase.model import Check, Concern, Manifest, Metric, Rule, Run, Verdict
from samecase.model.checks import ContractChange
from samecase.model.concerns import at_level
from samecase.model.files import differing_files
from samecase.store import Store
from samecase.suite import LoadedSuite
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
    (baseline, candidate), store = runs, workspace.store
    judges = calibrations(workspace.suite.ledger, candidate.manifest.metrics | check.comparers)
    return GateContext(
        check=check.sweep or check.id,
        baseline=_origin(baseline.manifest, check),
        distrusted=_distrusted(judges, locked=check.locked),
        reviews=list(_reviews(workspace.suite, runs)),
        traces=lambda side, trial: next(reversed(store.traces(runs[side].id, trial)), None),
        guards=_guards(workspace.suite, check),
        contract=check.contract or ContractChange(),
        accepted_failures=_accepted_failures(workspace.suite.ledger),
        breaches=_breaches(workspace.store, check, candidate, rules),
        is_unrelated=bool(check.unrelated),
        same_version=same_version(check, runs),
        repeats_replies=check.repeats_replies,
        concerns=at_level("review", concerns),
        earlier_results=_earlier_results(workspace, check, runs),
        knows_earlier_rules=check.ledger is not None,
    )


def ledger_state(suite: LoadedSuite, entries: int | None = None) -> str:
    """A hash of the rules and of the ledger, or of so many of its first entries."""
    rules = {name: rule.model_dump(mode="json") for name, rule in suite.file.rules.items()}
    return digest([sorted(suite.ledger.entries)[:entries], rules])[:12]


def _earlier_results(workspace: Workspace, check: Check, runs: tuple[Run, Run]) -> list[RuleResult]:
    suite = workspace.suite
    if not (check.is_closed_earlier and check.verdict):
        return []
    states = [ledger_state(suite, entries) for entries in range(len(suite.ledger.entries) + 1)]
    stored = workspace.store.decision(check, Decision)
    has_same_scores = all(
        summary.metrics[name].mean == mean
        for summary, run in zip((stored.baseline, stored.candidate), runs, strict=True)
        for name, mean in run.manifest.means.items()
        if name in summary.metrics
    )
    if check.ledger not in (*states, None) or not has_same_scores:
        return []
    # People's decisions are read from the ledger again, since one may have been taken back.
    lifted = [
        replace(rule, verdict=Verdict.BLOCK, reviews=[], overridden=False, is_broken=True)
        for rule in stored.rules
        if rule.overridden
    ]
    others = (rule for rule in stored.rules if not rule.overridden)
    return [*lifted, *(rule for rule in others if check.ledger == states[-1] or not rule.reviews)]


def _origin(baseline: Manifest, check: Check) -> Origin:
    if baseline.approval:
        return "approved"
    return "stored" if check.has_stored_baseline else "fresh"


def same_version(check: Check, runs: tuple[Run, Run]) -> SameVersion | None:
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


def _guards(suite: LoadedSuite, check: Check) -> set[str]:
    return {*suite.file.guards.names(on=True), *check.contract.guards} if check.contract else set()


def _accepted_failures(ledger: Ledger) -> dict[str, float]:
    accepted: dict[str, float] = {}
    standing = ledger.decisions()
    for name, entry in ledger.entries.items():
        if isinstance(entry, Approval):
            accepted |= _failing_shares(entry)
        elif isinstance(entry, Reviewed) and name in standing and entry.approved:
            for seen in entry.seen or () if not (entry.case or entry.group) else ():
                guard, _, what = seen.kind.partition(" ")
                accepted |= {what: seen.severity} if guard == "baseline" else {}
    return accepted


def _failing_shares(approval: Approval) -> Iterator[tuple[str, float]]:
    for name, metric in approval.run.metrics.items():
        scores = (trial.scores.get(name) for own in approval.trials.values() for trial in own)
        if known := [score for score in scores if score is not None]:
            yield name, known.count(metric.worst) / len(known)


def _reviews(suite: LoadedSuite, runs: tuple[Run, Run]) -> Iterator[ScopedReview]:
    ledger, (old, new) = suite.ledger, (run.manifest for run in runs)
    if not (decisions := ledger.decisions()):
        return
    names, reads = list(ledger.entries), new.reads.task | unseen_reads(new)
    merged = names_at(suite.folder, old.commit, FOLDER) if old.is_checkout and old.commit else []
    change = change_hash(old, new)
    for name, entry in decisions.items():
        is_same = entry.fingerprint == new.variant.fingerprint and not differing_files(
            entry.reads, reads
        )
        # Its change has been merged. If the same comes again one day, that is a new change.
        is_spent = (
            entry.approved
            and name in merged
            and entry.baseline != old.variant.fingerprint
            and same(old.variant.params, new.variant.params)
        )
        if not is_same and (entry.change is None or is_spent):
            continue
        unchanged = set()
        if entry.seen is None:
            then = ledger.contract(names[: names.index(name)])
            unchanged = {c.id for c in runs[1].dataset if then.get(f"case:{c.id}") == case_terms(c)}
        for review, seen in entry.reviews:
            yield ScopedReview(
                review,
                seen,
                unchanged,
                agent=entry.fingerprint,
                is_about_behaviour=entry.change is not None,
                has_same_agent=is_same,
                has_same_change=entry.change in (None, change),
            )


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
