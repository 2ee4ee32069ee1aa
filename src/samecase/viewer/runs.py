"""The list of runs, and the comparison of two."""

from collections import defaultdict
from functools import partial

from starlette.datastructures import QueryParams

from samecase.commands.compare import compare_stored
from samecase.commands.verdict import find_check
from samecase.commands.workspace import Workspace
from samecase.compare.comparison import Comparison
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import MEASURES, Check
from samecase.report.pages.rendering import url
from samecase.viewer import finding, memory, verdicts
from samecase.viewer.page import Page, Redirect, chosen_runs, leaf

_ROWS = 50


def pulse(workspace: Workspace, query: QueryParams) -> str:
    return workspace.store.pulse()


def listing(workspace: Workspace, query: QueryParams) -> Page:
    store = workspace.store
    # The pulse is read first, so that a page is never older than it says.
    pulse, manifests = store.pulse(), workspace.store.current_manifests()
    page, ids = leaf(manifests, query, _ROWS), {manifest.id for manifest in manifests}
    checks: dict[str, list[Check]] = defaultdict(list)
    for check in (every := store.checks()):
        checks[check.candidate].append(check)
    latest = next((check for check in every if check.verdict and check.candidate in ids), None)
    metrics = {
        name: metric
        for run in page.rows
        for name, metric in run.metrics.items()
        if run.means.get(name) is not None
    }
    measures = {n: m for n, m in MEASURES.items() if any(r.means.get(n) for r in page.rows)}
    values = {
        "pulse": pulse,
        "page": page,
        "ids": ids,
        "baselines": {check.baseline for check in every},
        "latest": latest and store.decision(latest, Decision),
        "checks": checks,
        "address": verdicts.address,
        "metrics": metrics | measures,
        "trials": store.trial_counts(),
        "planned": {
            m.id: len(store.dataset(m.dataset)) * m.repeats for m in page.rows if not m.finished
        },
    }
    return Page("runs", values)


def comparison(workspace: Workspace, query: QueryParams) -> Page | Redirect:
    store, asked, by = workspace.store, query.getlist("run"), query.get("by")
    if not query:
        return Redirect(verdicts.address(find_check(workspace, None)))
    if len(asked) != 2:
        raise UsageError("A comparison takes two runs. Tick two in the list of runs.")
    # A verdict's baseline may be a results file, which is no stored run.
    decision = verdicts.between(store, asked[0], asked[1], query.get("check"))
    if "ticked" in query or not decision:
        ids = [manifest.id for manifest in chosen_runs(workspace, query)]
        if "ticked" in query or ids != asked:
            return Redirect(url("/compare", run=ids, by=by))
    stored = {manifest.id: manifest for manifest in store.manifests()}
    manifests = [stored[id] for id in asked if id in stored]
    runs = [manifest.id for manifest in manifests]
    slices = finding.slices(store.dataset(manifests[-1].dataset)) if runs[1:] else {}
    if by not in slices:
        by = None
    if decision and not by:
        result: Comparison = decision
    else:
        compare = partial(compare_stored, workspace, *runs, by=[by] if by else [], common=True)
        result = memory.of_runs(store, manifests, ("comparison", by), compare)
    values = {
        "result": result,
        "runs": runs,
        "by": by,
        "keys": [key for key, values in slices.items() if values[1:]],
        "has_verdict": bool(decision),
        "is_outdated": decision and verdicts.is_outdated(decision, manifests),
        "link": lambda id: url("/trace", case=id, run=runs),
    }
    return Page("compare", values)
