"""`gate`: the verdict from stored results alone."""

from datetime import UTC, datetime

from msgspec.structs import replace

from samecase.commands.sides import has_changed, stored_pair
from samecase.commands.verdict import Hearing, checked_runs, find_check, new_check_id, remedy
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.gate import Decision, GateContext, decide, default_rules, explain, validate_rules
from samecase.model import Check, Metric, Run
from samecase.store import Store


def gate(
    workspace: Workspace, baseline: str | None, candidate: str | None, *, common: bool
) -> Decision:
    """Of two sides, of the check or candidate that `baseline` alone names, or of the latest."""
    if baseline is not None and candidate is not None:
        runs = stored_pair(workspace, baseline, candidate)
        check = _check_of(workspace, runs, (baseline, candidate))
        check.common = common
    else:
        check = find_check(workspace, baseline or candidate, decided=False)
        runs = checked_runs(workspace, check)
        check.common |= common
        if not runs[1].is_file and has_changed(workspace, runs[1].manifest):
            workspace.caveats.append(
                f"{runs[1].manifest.variant.name} has changed since check {check.id}, so this "
                "verdict is about an earlier version. Run `samecase check`."
            )
    decision = Hearing.of_stored(workspace, check, runs).decision()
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
    ruling = decide(before, after, rules, GateContext(method=1), deterministic=deterministic)
    decision = explain(ruling, rules, left_out=left_out, deterministic=deterministic)
    decision.notes += remedy(decision)
    return decision
