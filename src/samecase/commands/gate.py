"""`gate`: the verdict from stored results alone."""

from collections.abc import Iterator, Mapping
from itertools import islice

from msgspec.structs import asdict

from samecase.commands.contract import amendments_since
from samecase.commands.gate_context import standing
from samecase.commands.sides import find_manifest, parse_side, stored_pair
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.comparison import compare
from samecase.compare.departure import Departure, departure
from samecase.compare.readings import CANDIDATE
from samecase.errors import UsageError, count, some
from samecase.gate import (
    Decision,
    GateContext,
    apply_standing,
    decide,
    default_rules,
    disputed,
    state_conditions,
    validate_rules,
    weigh_disputes,
)
from samecase.gate.rules import clusters_of, mark_tolerances
from samecase.model import Metric, Rule, Run, Trial, Verdict
from samecase.store import Store

_MOST_DEPARTURES = 200
_ZERO_TOLERANCE_CASES = 200


def latest_decision(workspace: Workspace, run: str | None = None) -> Decision:
    """The last verdict that was given, or the last on that candidate."""
    store = workspace.store
    if run is None:
        found = store.latest_record("decision", Decision)
    else:
        found = store.record(
            "decision", find_manifest(workspace, parse_side(run, workspace.suite)).id, Decision
        )
    if found is None:
        raise UsageError(
            f"There is no verdict{f' on {run}' if run else ''} yet. Run `samecase check`."
        )
    return found


def gate_stored(
    workspace: Workspace,
    baseline: str,
    candidate: str,
    *,
    common: bool,
    locked: bool = False,
    record: bool = True,
) -> Decision:
    before, after = stored_pair(workspace, baseline, candidate)
    require_whole(before, after)
    is_whole = not after.is_file and not after.manifest.selection
    dataset = after.dataset if is_whole else workspace.suite.dataset
    rules = workspace.suite.rules(after.manifest.metrics, dataset)
    if before.is_file and after.is_file:
        # The suite's cases have the metadata that its rules go by.
        before.dataset = before.dataset.described_by(dataset)
    earlier = workspace.store.record("decision", after.id, Decision)
    # The same two runs give the same verdict, whichever command is asked.
    locked = locked or bool(earlier and earlier.locked and earlier.baseline.run == before.id)
    decision = judge(workspace, before, after, rules, common=common, locked=locked)
    if record and not after.is_file:
        workspace.store.save_records("decision", {after.id: decision})
    return decision


def require_whole(*runs: Run) -> None:
    for run in runs:
        if shard := run.manifest.selection.shard:
            raise UsageError(
                f"Run {run.id} is only shard {shard[0]}/{shard[1]}. To go on, give --shard. "
                "For a verdict, export every shard and `samecase merge` them."
            )


def judge(
    workspace: Workspace,
    baseline: Run,
    candidate: Run,
    rules: Mapping[str, Rule],
    *,
    common: bool,
    locked: bool,
) -> Decision:
    decision = judge_runs(
        baseline,
        candidate,
        rules,
        common=common,
        deterministic=workspace.settings.deterministic,
        standing=standing(workspace, candidate.manifest, locked=locked),
    )
    decision.locked = locked
    if not (baseline.is_file or candidate.is_file):
        departures = _departures(decision, baseline, candidate, workspace.store)
        decision.departures = list(islice(departures, _MOST_DEPARTURES))
    decision.amendments = amendments_since(workspace, baseline.manifest)
    decision.notes += workspace.notes
    return decision


def judge_runs(
    baseline: Run,
    candidate: Run,
    rules: Mapping[str, Rule],
    *,
    common: bool,
    deterministic: bool,
    standing: GateContext | None = None,
) -> Decision:
    before, after, left_out = align(baseline, candidate, common=common)
    # A check that was cut short must not pass on the trials that it happened to reach.
    was_cut_short = after.manifest.reruns_pending and after.manifest.against == before.id
    ruling = decide(before, after, rules, deterministic=deterministic, rerun=was_cut_short)
    weigh_disputes(ruling, before, after, rules, deterministic=deterministic)
    apply_standing(ruling, rules, standing or GateContext())
    by = dict.fromkeys(rule.by for rule in rules.values() if rule.by)
    comparison = compare(ruling.paired, by=by, clusters=clusters_of(rules), left_out=left_out)
    mark_tolerances(comparison, rules)
    decision = Decision(
        **asdict(comparison),
        verdict=ruling.verdict,
        conditions="",
        rules=ruling.rules,
        flips=ruling.flips,
        departures=[],
        disputes=disputed(before, after),
    )
    decision.notes += [
        f"The judges of {name} disagree on {count(len(cases), 'case')}: {some(cases)}."
        for name, cases in decision.disputes.items()
    ]
    decision.conditions = state_conditions(decision, before.manifest, after.manifest)
    trials = ruling.paired.sheets[CANDIDATE].first_pass
    if replayed := [trial.replayed for trial in trials if trial.replayed is not None]:
        decision.notes.append(
            f"{count(len(replayed), 'trial')} of the candidate had replayed dependencies. Their "
            f"latency counts those calls as they were recorded: {sum(replayed):.2f} s in all."
        )
    if decision.verdict is not Verdict.BLOCK and any(rule.undecided for rule in decision.rules):
        decision.notes.append(_remedy(before, after, was_cut_short))
    if not deterministic and len(before.dataset) >= _ZERO_TOLERANCE_CASES:
        decision.notes += [
            f"{name} tolerates nothing. On so many cases, noise alone often makes that a review."
            for name, rule in rules.items()
            if rule.tolerance and not rule.tolerance.amount and not rule.where
        ]
    return decision


def _remedy(baseline: Run, candidate: Run, was_cut_short: bool) -> str:
    if was_cut_short:
        return "The check stopped before it was done. To go on: `samecase check --resume`."
    if baseline.is_file or candidate.is_file:
        return (
            "Nothing in a results file can be rerun. To settle it, add repeats (a column `trial`), "
            "run the agent through `samecase check`, or pass --deterministic if one trial is proof."
        )
    return f"More trials would settle it: `samecase check {baseline.id} {candidate.id}`."


def _departures(
    decision: Decision, baseline: Run, candidate: Run, store: Store
) -> Iterator[Departure]:
    """One for each case, on the metric that matters most: that of a failed rule comes first."""
    failed = sorted(decision.rules, key=lambda rule: rule.verdict.rank)
    suspects = [(id, rule.metric) for rule in failed for id in rule.cases]
    suspects += [(f.case, f.metric) for f in decision.flips if f.label == "regressed"]
    explained = set()
    for case_id, name in suspects:
        metric = candidate.manifest.metrics.get(name)
        if not metric or case_id in explained:
            continue
        before = baseline.telling_trial(case_id, name, best=True)
        after = candidate.telling_trial(case_id, name, best=False)
        if before and after and _is_worse(before, after, metric):
            explained.add(case_id)
            traces = store.traces(baseline.id, before), store.traces(candidate.id, after)
            if all(traces):  # Approved scores come without any.
                yield departure(metric, (before, traces[0][-1]), (after, traces[1][-1]))


def _is_worse(before: Trial, after: Trial, metric: Metric) -> bool:
    old, new = before.value(metric.name), after.value(metric.name)
    return old is not None and new is not None and metric.harm(new - old) > 0


def gate_files(
    baseline: Run,
    candidate: Run,
    *,
    max_drop: float | str | None,
    by: str | None,
    deterministic: bool,
    cluster: str | None,
    common: bool,
) -> Decision:
    if by:
        baseline.dataset.require_key(by, "--by")
    metrics = baseline.manifest.metrics
    rules = default_rules(metrics, max_drop=max_drop, by=by, cluster=cluster)
    validate_rules(rules, metrics, baseline.dataset, "--max-drop")
    return judge_runs(baseline, candidate, rules, common=common, deterministic=deterministic)
