"""The case matrix, one case's traces, and the dataset."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from starlette.datastructures import QueryParams
from starlette.responses import Response

from samecase.check.contract import unrecorded
from samecase.commands.dataset.history import case_versions, history
from samecase.commands.show import exhibit, runs_with, telling_trials
from samecase.errors import UsageError
from samecase.gate import Decision
from samecase.model import MEASURES, Case, Check, Manifest, Trace, Trial
from samecase.model.attachments import IMAGES, stored_file
from samecase.report.pages.rendering import url
from samecase.store import Store
from samecase.viewer import finding, memory, ranking, verdicts
from samecase.viewer.page import Empty, Page, Redirect, chosen_check, chosen_runs, leaf, numbers
from samecase.workspace import Workspace

_FILTERS = ("q", "slice", "label", "error", "metric", "sort", "order")
_MEASURES = ("latency", "cost", "tokens")
_ROWS = 25
_TRACES_FOR_A_GRAPH = 60


class Row(NamedTuple):
    case: Case
    label: str
    trials: list[Trial | None]


def matrix(workspace: Workspace, query: QueryParams) -> Page | Redirect:
    store, filters = workspace.store, _filters(query)
    pulse = verdicts.pulse(workspace)
    if not (manifests := chosen_runs(workspace, query)):
        return Redirect(url("/cases", run=_latest_runs(workspace), **filters))
    last, dataset = manifests[-1], store.dataset(manifests[-1].dataset)
    check = _check_of(workspace, manifests, query)
    comparers = check.comparers if check else {}
    metric = filters.get("metric") if filters.get("metric") in last.metrics | comparers else None
    question = metric, check and check.id, pulse
    labels, at_fault = memory.of_runs(
        store, manifests, question, lambda: _findings(workspace, manifests, check, metric)
    )
    sieve = [filters.get(name, "") for name in ("slice", "error", "q")]
    ids = memory.of_runs(store, manifests, sieve, lambda: _matching(store, manifests, *sieve))
    groups = ranking.grouped(ids, labels)
    counts = {label: len(group) for label, group in groups.items() if group}
    wanted = ranking.GOT_WORSE if filters.get("label") == "regressed" else [filters.get("label")]
    chosen = (group for label, group in groups.items() if label in wanted or "label" not in filters)
    page = leaf(_sorted(store, last, list(chain.from_iterable(chosen)), filters), query, _ROWS)
    runs = runs_with(store, manifests, page.rows, comparers)
    rows = [
        Row(
            dataset.cases[id],
            labels.get(id, ""),
            telling_trials(runs, id, metric or at_fault.get(id)),
        )
        for id in page.rows
    ]
    is_running = any(store.is_claimed(manifest.id) for manifest in manifests)
    has_ended = all(m.finished or m.means_so_far for m in manifests)
    has_ended = (
        check.state == "finished" or (has_ended and check.state != "started")
        if check
        else has_ended
    )
    trials = [trial for row in rows for trial in row.trials if trial]
    measures = {n: MEASURES[n] for n in _MEASURES if any(getattr(trial, n) for trial in trials)}
    values = {
        "runs": runs,
        "columns": runs[-1].manifest.metrics | measures,
        "sortable": [*last.metrics, *_MEASURES],
        "check": check,
        "newer": check and verdicts.newer(store, check),
        "address": verdicts.address,
        "page": page._replace(rows=rows),
        "query": filters,
        "slices": finding.slices(dataset),
        "total": len(ids),
        "counts": ranking.with_all_regressed(counts),
        "others": [
            m.id for m in manifests if (m.dataset, m.metrics) != (last.dataset, last.metrics)
        ],
        "state": "running" if is_running else "ended" if has_ended else "interrupted",
        "pulse": None if has_ended and not is_running else pulse,
    }
    return Page("cases", values)


def _sorted(store: Store, run: Manifest, ids: list[str], filters: dict[str, str]) -> list[str]:
    if (name := filters.get("sort", "")) not in (*run.metrics, *_MEASURES):
        return ids
    ranked = memory.of_runs(
        store, [run], ("sort", name), lambda: ranking.by_value(store, run, name)
    )
    wanted = set(ids)
    in_order = ranked[::-1] if filters.get("order") == "best" else ranked
    return list(dict.fromkeys(chain((id for id in in_order if id in wanted), ids)))


def _check_of(
    workspace: Workspace, manifests: Sequence[Manifest], query: QueryParams
) -> Check | None:
    """The one that is named, or else the latest of these two runs."""
    runs, named = (manifests[0].id, manifests[-1].id), chosen_check(workspace, query)
    checks = [named] if named else workspace.store.checks()
    return next((check for check in checks if check.runs == runs), None)


def prepare(workspace: Workspace) -> None:
    """Reads and ranks the latest runs' cases, which most pages then find in memory."""
    if workspace.store.current_manifests():
        matrix(workspace, QueryParams([("run", id) for id in _latest_runs(workspace)]))


def _findings(
    workspace: Workspace, manifests: Sequence[Manifest], check: Check | None, metric: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """Each case's label, and the metric by which the verdict explains it."""
    store, has_verdict = workspace.store, check and check.verdict and check.state != "started"
    decision = verdicts.standing(workspace, check).decision if check and has_verdict else None
    if decision and verdicts.is_outdated(decision, manifests):
        decision = None
    at_fault = {one.case: one.metric for one in decision.departures} if decision else {}
    return ranking.labels(store, manifests, decision, metric), at_fault


def _matching(
    store: Store, manifests: Sequence[Manifest], slice: str, error: str, words: str
) -> list[str]:
    ids = [case.id for case in finding.in_slice(store.dataset(manifests[-1].dataset), slice)]
    for wanted, find in ((error, finding.with_errors), (words, finding.with_words)):
        if wanted:
            found = find(store, manifests, wanted)
            ids = [id for id in ids if id in found]
    return ids


def _filters(query: QueryParams) -> dict[str, str]:
    return {name: query[name] for name in _FILTERS if query.get(name)}


def _latest_runs(workspace: Workspace) -> list[str]:
    ids = {manifest.id: manifest for manifest in workspace.store.current_manifests()}
    if not ids:
        raise Empty("Each case will be here with its outputs, once you run `samecase check`.")
    latest = next(iter(ids.values()))
    pairs = (check.runs for check in workspace.store.checks() if check.candidate == latest.id)
    return [id for id in next(pairs, [latest.id]) if id in ids]


def trace(workspace: Workspace, query: QueryParams) -> Page:
    store, manifests, case = workspace.store, chosen_runs(workspace, query), query.get("case", "")
    if not manifests:
        raise UsageError("A trace belongs to a case and a run. Choose one under Cases.")
    check = _check_of(workspace, manifests, query)
    metric = query.get("metric") or _at_fault(store, check, case)
    comparers = check.comparers if check else {}
    if not (sides := exhibit(store, manifests, case, numbers(query, "trial"), metric, comparers)):
        raise UsageError(f"Case {case!r} has not been run in {', '.join(m.id for m in manifests)}.")
    has_graph = any(trace.route for _, shown in sides for trace in shown.traces)
    values = {
        "sides": sides,
        "check": check,
        "newer": check and verdicts.newer(store, check),
        "address": verdicts.address,
        "metric": metric,
        "query": _filters(query) | {"check": check and check.id},
        "runs": [detail.run for detail, _ in sides],
        "numbers": [shown.trial.number for _, shown in sides],
        "neighbours": _some_traces(store, manifests) if has_graph else [],
    }
    return Page("trace", values)


def _at_fault(store: Store, check: Check | None, case: str) -> str | None:
    return (
        store.decision(check, Decision).metric_at_fault(case) if check and check.verdict else None
    )


def image(workspace: Workspace, query: QueryParams) -> Response:
    """Only of a case, and only of a kind that can hold no script."""
    name, hash, store = query.get("name", ""), query.get("hash", ""), workspace.store
    stored = (store.dataset(version) for version in {m.dataset for m in store.manifests()})
    is_known = any(dataset.files.get(name) == hash for dataset in stored)
    is_known = is_known or memory.todays_cases(workspace).files.get(name) == hash
    media_type = stored_file(store.files.folder, name, hash).media_type
    if not is_known or media_type not in IMAGES or (data := store.files.read(name, hash)) is None:
        raise UsageError("No case has that image.")
    return Response(data, media_type=media_type)


def _some_traces(store: Store, manifests: Sequence[Manifest]) -> list[Trace]:
    """Of cases from all over the dataset, to show the branches that one case did not take."""
    ids = list(store.dataset(manifests[-1].dataset).cases)
    spread = ids[:: -(-len(ids) // _TRACES_FOR_A_GRAPH)]
    trials = (t for id in spread for t in islice(store.trials(manifests[-1].id, [id]), 1))
    return [trace for trial in trials for trace in store.traces(manifests[-1].id, trial)]


def dataset(workspace: Workspace, query: QueryParams) -> Page:
    if id := query.get("case"):
        memory.todays_cases(workspace)
        return Page("history", {"id": id, "versions": case_versions(workspace, id)})
    cases, filters = memory.todays_cases(workspace), _filters(query)
    found = list(finding.in_slice(cases, filters.get("slice")))
    if words := filters.get("q"):
        tests = list(map(finding.mentioning, finding.phrases(words)))
        found = [case for case in found if all(test(finding.text_of(case)) for test in tests)]
    entries = history(workspace).entries
    removed = {a.name for entry in entries for a in entry.amendments if a.part == "case"}
    wanted = [phrase.lower() for phrase in finding.phrases(filters.get("q", ""))]
    gone = sorted(id for id in removed - cases.cases.keys() if all(w in id.lower() for w in wanted))
    values = {
        "file": workspace.suite.file.dataset,
        "page": leaf(found, query, _ROWS),
        "query": filters,
        "slices": finding.slices(cases),
        "history": leaf(entries, QueryParams(page=query.get("older", "1")), _ROWS),
        "deleted": gone if wanted else [],
        "unrecorded": unrecorded(workspace) if entries else [],
    }
    return Page("dataset", values)
