"""The list of runs, and the comparison of two."""

from functools import partial

from starlette.datastructures import QueryParams

from samecase.commands.compare import compare_stored
from samecase.commands.gate import latest_decision
from samecase.commands.workspace import Workspace
from samecase.compare.comparison import Comparison
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import MEASURES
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
    latest = store.latest_record("decision", Decision)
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
        "baselines": {manifest.against for manifest in manifests},
        "latest": latest if latest and latest.candidate.run in ids else None,
        "verdicts": {
            run.id: store.record("decision", run.id, verdicts.Outline) for run in page.rows
        },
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
        latest = latest_decision(workspace)
        return Redirect(url("/compare", run=[latest.baseline.run, latest.candidate.run]))
    if len(asked) != 2:
        raise UsageError("A comparison takes two runs. Tick two in the list of runs.")
    # A verdict's baseline may be a results file, which is no stored run.
    decision = verdicts.between(store, *asked)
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
