"""`plan`: what a check would take and detect, from what the store already knows."""

from contextlib import suppress

from samecase.compare.alignment import align
from samecase.errors import UsageError
from samecase.gate import Plan, default_rules, validate_rules
from samecase.gate import plan as plan_check
from samecase.gate.plan import plan_sweep
from samecase.workspace import Workspace


def plan(workspace: Workspace, max_drop: float | str | None) -> Plan:
    suite, settings, store = workspace.suite, workspace.settings, workspace.store
    rules = workspace.suite.validate()
    if max_drop is not None:
        asked = default_rules(suite.metrics, max_drop=max_drop)
        validate_rules(asked, suite.metrics, None, "--max-drop")
        rules = {name: rule for name, rule in rules.items() if not rule.tolerance} | asked
    dataset = suite.dataset.select(workspace.options.selection)
    finished = {m.id: m for m in workspace.store.current_manifests() if m.finished}
    pairs = ([finished[id] for id in c.runs if id in finished] for c in store.checks())
    checked = (pair for pair in pairs if len(pair) == 2 and pair[1].metrics == suite.metrics)
    compared = None
    if pair := next(checked, None):
        with suppress(UsageError):  # One of the two may have been revised since.
            compared = align(*map(store.run, pair))[:2]
    planned = plan_check(
        dataset,
        {
            name: rule
            for name, rule in rules.items()
            if rule.metric not in suite.evaluators.comparers
        },
        suite.metrics,
        repeats=settings.repeats,
        deterministic=settings.deterministic,
        concurrency=settings.concurrency,
        max_calls=settings.call_limit(2 * settings.repeats * len(dataset)),
        max_cost=settings.max_cost,
        latest=next(map(store.run, finished.values()), None),
        compared=compared,
    )
    if variants := len(suite.matrix):
        limit = settings.call_limit((variants + 1) * settings.repeats * len(dataset))
        planned.sweep = plan_sweep(planned, variants, limit)
    return planned
