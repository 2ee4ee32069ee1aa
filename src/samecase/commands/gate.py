"""`gate` and `compare`: the verdict and the paired differences, from stored results alone."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from samecase.check.records import checked_runs, find_check, new_check_id
from samecase.check.verdict import LoadedCheck, explain
from samecase.compare.alignment import align
from samecase.compare.comparison import Comparison, compare
from samecase.compare.readings import Paired
from samecase.gate import Decision, GateContext, decide, default_rules, validate_rules
from samecase.gate.rules import clusters_of
from samecase.model import Check, Metric, Run
from samecase.model.checks import METHOD, ContractChange
from samecase.report import concerns
from samecase.sides import has_changed, outdated, stored_pair
from samecase.store import Store
from samecase.workspace import Workspace


def gate(
    workspace: Workspace, baseline: str | None, candidate: str | None, *, common: bool
) -> Decision:
    """Of two sides, of the check or candidate that `baseline` alone names, or of the latest."""
    if baseline is not None and candidate is not None:
        runs = stored_pair(workspace, baseline, candidate)
        check = _check_of(workspace, runs, (baseline, candidate))
        check.common = common
        found = list(outdated(workspace, (baseline, candidate), runs))
    else:
        check = find_check(workspace, baseline or candidate, decided=False)
        runs = checked_runs(workspace, check)
        check.common |= common
        is_old = not runs[1].is_file and has_changed(workspace, runs[1].manifest)
        name = runs[1].manifest.variant.name
        found = [concerns.changed_since_check(name, check.id)] if is_old else []
    decision = LoadedCheck.of_stored(workspace, check, runs).decision(found)
    if runs[1].is_file or runs[1].manifest.approval:
        decision.check = None
    elif check.verdict or check.command == "gate":  # An unfinished check stays the latest.
        _record(workspace.store, check, decision)
    return decision


def _check_of(workspace: Workspace, runs: tuple[Run, Run], names: tuple[str, str]) -> Check:
    """The same two runs give the same verdict, so they keep the options of their latest check."""
    before, after = runs
    is_stored = any(manifest == before.manifest for manifest in workspace.store.manifests())
    approval = None if is_stored else before.manifest.approval
    for check in workspace.store.checks():
        if (check.runs, check.approval) == ((before.id, after.id), approval):
            return check
    return Check(
        id=new_check_id(),
        created=datetime.now(UTC),
        command="gate",
        baseline=before.id,
        candidate=after.id,
        names=names,
        approval=approval,
        comparers=_functions_that_compare(workspace, after),
        selection=after.manifest.selection,
        contract=ContractChange(),
        method=METHOD,
        is_quick=True,
        state="finished",
    )


def _functions_that_compare(workspace: Workspace, run: Run) -> dict[str, Metric]:
    """`gate` runs none of the user's code, so only an earlier check can name them."""
    tables = workspace.suite.file.evaluators
    known = {n: m for check in workspace.store.checks()[::-1] for n, m in check.comparers.items()}
    unscored = [name for name in tables if name in known and name not in run.manifest.metrics]
    return {name: known[name] for name in unscored if known[name].is_function}


def _record(store: Store, check: Check, decision: Decision) -> None:
    """Another result than the stored one, as after a change of rules, gets a record of its own."""
    if check.verdict and _results(store.decision(check, Decision)) == _results(decision):
        store.save_check(check)
        return
    if check.verdict:
        check = replace(check, id=new_check_id(), created=datetime.now(UTC), command="gate")
        check.calls, check.spent = 0, 0.0
    check.verdict, decision.check = decision.verdict, check.id
    store.save_check(check, decision)


def _results(decision: Decision) -> object:
    rules = [(rule.rule, rule.slice, rule.verdict, rule.cases) for rule in decision.rules]
    return rules, decision.metrics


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
    before, after, left_out = align(baseline, candidate, common=common)
    ruling = decide(before, after, rules, GateContext(is_quick=True), deterministic=deterministic)
    return explain(ruling, rules, left_out=left_out, deterministic=deterministic)


def compare_stored(
    workspace: Workspace, baseline: str, candidate: str, *, by: Sequence[str], common: bool
) -> Comparison:
    before, after = stored_pair(workspace, baseline, candidate)
    clusters = clusters_of(workspace.suite.file.rules)
    comparison = _compare(before, after, by=by, common=common, clusters=clusters)
    found = outdated(workspace, (baseline, candidate), (before, after))
    comparison.set_concerns([*comparison.concerns, *found])
    return comparison


def _compare(
    baseline: Run, candidate: Run, *, by: Iterable[str], common: bool, clusters: Mapping[str, str]
) -> Comparison:
    before, after, left_out = align(baseline, candidate, common=common)
    for key in by:
        before.dataset.require_key(key, "--by")
    comparison = compare(Paired(before, after), by=by, clusters=clusters, left_out=left_out)
    comparison.set_concerns(concerns.of_a_comparison(comparison))
    return comparison


def compare_files(
    baseline: Run, candidate: Run, *, by: Sequence[str], cluster: str | None, common: bool
) -> Comparison:
    clusters = dict.fromkeys(baseline.manifest.metrics, cluster) if cluster else {}
    return _compare(baseline, candidate, by=by, common=common, clusters=clusters)
