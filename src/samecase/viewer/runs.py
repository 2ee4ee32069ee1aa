"""The list of runs, the comparison of two, and a sweep."""

from collections import defaultdict
from functools import partial

from starlette.datastructures import QueryParams

from samecase.check.records import find_check
from samecase.commands.gate import compare_stored
from samecase.compare.comparison import Comparison
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.gate.sweep import Sweep
from samecase.model import MEASURES, Check, Manifest
from samecase.model.audit import Audit
from samecase.report.pages.rendering import url
from samecase.store import AUDIT_RECORDS, SWEEP_RECORDS, Store
from samecase.viewer import finding, memory, verdicts
from samecase.viewer.page import Empty, Page, Redirect, chosen_check, chosen_runs, leaf
from samecase.workspace import Workspace

_ROWS = 50


def pulse(workspace: Workspace, query: QueryParams) -> str:
    return verdicts.pulse(workspace)


def listing(workspace: Workspace, query: QueryParams) -> Page:
    store = workspace.store
    # The pulse is read first, so that a page is never older than it says.
    pulse, manifests = verdicts.pulse(workspace), workspace.store.current_manifests()
    page, ids = leaf(manifests, query, _ROWS), {manifest.id for manifest in manifests}
    checks: dict[str, list[Check]] = defaultdict(list)
    for check in (every := store.checks()):
        checks[check.candidate].append(check)
    latest = next((check for check in every if check.candidate in ids), None)
    state = latest and verdicts.progress(store, latest)
    revised = {m.superseded_by for m in store.manifests()}
    metrics = {
        name: metric
        for run in page.rows
        for name, metric in run.metrics.items()
        if run.known_means.get(name) is not None
    }
    measures = {n: m for n, m in MEASURES.items() if any(r.known_means.get(n) for r in page.rows)}
    sweeps = store.records(SWEEP_RECORDS, Sweep)
    swept = sweeps.get(latest.sweep or "") if latest else None
    values = {
        "pulse": pulse,
        "swept": swept if swept and swept.finished else None,
        "page": page,
        "ids": ids,
        "baselines": {check.baseline for check in every},
        "latest": latest,
        "state": state,
        "standing": state == "ended"
        and latest
        and latest.verdict
        and verdicts.standing(workspace, latest),
        "stopped": _stopped_alone(store, manifests[0], every) if manifests else None,
        "sweeps_made": list(sweeps.values())[::-1][:5],
        "checks": checks,
        "outdated": {
            check.id
            for run in page.rows
            for check in checks[run.id]
            if check.verdict and not revised.isdisjoint(check.runs)
            if verdicts.is_outdated(store.decision(check, Decision), manifests)
        },
        "running": {m.id for m in page.rows if store.is_claimed(m.id)},
        "address": verdicts.address,
        "metrics": metrics | measures,
        "trials": store.trial_counts(),
        "planned": {
            m.id: len(store.dataset(m.dataset)) * m.repeats for m in page.rows if not m.finished
        },
    }
    return Page("runs", values)


def _stopped_alone(store: Store, run: Manifest, checks: list[Check]) -> Manifest | None:
    """The run, if it stopped early and is part of no check, whose banner would say so."""
    has_ended = run.finished or run.means_so_far
    is_checked = any(run.id in check.runs for check in checks)
    return None if has_ended or is_checked or store.is_claimed(run.id) else run


def comparison(workspace: Workspace, query: QueryParams) -> Page | Redirect:
    store, asked, by = workspace.store, query.getlist("run"), query.get("by")
    pulse = verdicts.pulse(workspace)
    if not asked and not store.checks():
        raise Empty("There is no verdict yet. Run `samecase check`.")
    if query.keys() <= {"check"}:
        named = chosen_check(workspace, query) or find_check(workspace, None, decided=False)
        return Redirect(verdicts.address(named))
    if len(asked) != 2:
        raise UsageError("A comparison takes two runs. Tick two in the list of runs.")
    # A verdict's baseline may be a results file, which is no stored run.
    check = verdicts.between(store, asked[0], asked[1], query.get("check"))
    if "ticked" in query or not check:
        ids = [manifest.id for manifest in chosen_runs(workspace, query)]
        if "ticked" in query or ids != asked:
            return Redirect(url("/compare", run=ids, by=by))
    stored = {manifest.id: manifest for manifest in store.manifests()}
    manifests = [stored[id] for id in asked if id in stored]
    runs = [manifest.id for manifest in manifests]
    slices = finding.slices(store.dataset(manifests[-1].dataset)) if runs[1:] else {}
    if by not in slices:
        by = None
    standing = verdicts.standing(workspace, check) if check else None
    if standing and not by:
        result: Comparison = standing.decision
    else:
        compare = partial(compare_stored, workspace, *runs, by=[by] if by else [], common=True)
        result = memory.of_runs(store, manifests, ("comparison", by), compare)
    id = check.id if check else None
    values = {
        "result": result,
        "pulse": pulse if check else None,
        "runs": runs,
        "by": by,
        "keys": [key for key, values in slices.items() if values[1:]],
        "standing": standing,
        "check": id,
        "address": verdicts.address,
        "link": lambda case, metric=None: url(
            "/trace", case=case, run=runs, check=id, metric=metric
        ),
    }
    return Page("compare", values)


def sweep(workspace: Workspace, query: QueryParams) -> Page:
    store = workspace.store
    pulse, sweeps = verdicts.pulse(workspace), store.records(SWEEP_RECORDS, Sweep)
    if not sweeps:
        raise Empty("A sweep compares many variants. Add a `[matrix]`, and run `samecase sweep`.")
    if not (found := sweeps.get(query.get("id") or list(sweeps)[-1])):
        raise UsageError("There is no such sweep in this store. Choose one under Runs.")
    is_running = store.is_claimed(found.baseline.run or "")
    values = {
        "sweep": found,
        "is_running": is_running,
        "pulse": None if found.finished else pulse,
        "addresses": {check.id: verdicts.address(check) for check in store.checks()},
    }
    return Page("sweep", values)


def audit(workspace: Workspace, query: QueryParams) -> Page:
    if not (latest := workspace.store.record(AUDIT_RECORDS, "latest", Audit)):
        raise Empty(
            "An audit shows which lines of your prompts no case tests. Run `samecase audit`."
        )
    return Page("audit", {"audit": latest})
