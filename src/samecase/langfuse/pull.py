"""Datasets, experiments and traces from the server."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec
from msgspec import UNSET

from samecase.content import decoded
from samecase.errors import UsageError, some, suggest
from samecase.langfuse import items
from samecase.langfuse.datasets import read_items
from samecase.langfuse.server import (
    IDS_PER_REQUEST,
    Server,
    any_of,
    chunks,
    cursor_pages,
    in_path,
    pages,
    trace_of,
    unless_absent,
)
from samecase.langfuse.spans import SCORE_PREFIX, Json
from samecase.model import Case, Dataset, Manifest, Metric, Run, Score, Trial, Variant
from samecase.model.traces import REUSED

_EVER = datetime(2020, 1, 1, tzinfo=UTC)
_ALL_FIELDS = "core,basic,io,metadata,model,usage,prompt,trace_context"


def pull_dataset(server: Server, name: str, version: datetime | None) -> Dataset:
    if not unless_absent(lambda: server.api.datasets.get(in_path(name))):
        hint = suggest(name, (dataset.name for dataset in pages(server.api.datasets.list)))
        raise UsageError(f"{server.url} has no dataset {name!r}. {hint}")
    cases = [items.case_of(item, name) for item in read_items(server, name, version)]
    if not cases:
        raise UsageError(f"The dataset {name!r} has no active items{' then' if version else ''}.")
    return Dataset(cases)


def pull_experiment(
    server: Server, reference: str, known: Mapping[str, Metric], range: tuple[float, float]
) -> tuple[Run, list[str]]:
    """Also gives the scores that it left out, since they are not among the `known` metrics.

    If none is known, each runs over `range`, and higher is better.
    """
    experiment = _find(server, reference)
    rows = cursor_pages(
        server.api.experiments.list_items,
        from_start_time=_EVER,
        experiment_id=experiment.id,
        fields="core,dataset,io,itemMetadata",
    )
    shown = sorted(
        {row.id: row for row in rows}.values(), key=lambda row: (_mark(row)[:2], row.start_time)
    )
    cases = _planned(server, experiment, shown)
    traces = [row.trace_id for row in shown]
    scores, spent = _scores(server, traces), _spent(server, {row.trace_id: row.id for row in shown})
    names = sorted({name for own in scores.values() for name in own})
    if not names:
        raise UsageError(
            f"The experiment {experiment.name!r} has no numeric or boolean scores. Version 5 of "
            "the SDK loses them on a server before 4.59; run it through samecase instead."
        )
    left_out = [name for name in names if name not in known] if known.keys() & names else []
    names = [name for name in names if name not in left_out]
    dataset = Dataset(cases.values())
    manifest = Manifest(
        id=f"langfuse-{experiment.id}",
        name=experiment.name,
        variant=Variant(experiment.name),
        dataset=dataset.version,
        metrics={name: known.get(name) or Metric(name, range=range) for name in names},
        created=experiment.start_time,
        source=server.link(experiment.id),
    )
    run = Run(manifest, dataset)
    for row in shown:
        case = cases[row.experiment_item_id]
        own = {name: score for name, score in scores[row.trace_id].items() if name in names}
        trial = _trial(row, case, len(run.trials.get(case.id, ())), own)
        trial.cost, trial.tokens = spent.get(row.trace_id, (None, None))
        _require_in_range(trial, manifest.metrics)
        run.add(trial)
    manifest.repeats = max(map(len, run.trials.values()))
    run.plan_as_run()
    return run, left_out


def _mark(row: Any) -> tuple[int, int, list[str]]:
    """Of an item that we sent: its case's place, its trial, and the values that are no text."""
    mark = (row.experiment_item_metadata or {}).get(items.MARK)
    with suppress(msgspec.MsgspecError, TypeError):
        data = msgspec.json.decode(mark) if isinstance(mark, str) else mark
        return msgspec.convert(data, tuple[int, int, list[str]])
    return 0, 0, []


def _typed(value: Any, *, is_json: bool) -> Any:
    if is_json and isinstance(value, str):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(value)
    return decoded(value)


def _find(server: Server, reference: str) -> Any:
    def listed(**query: str) -> list[Any]:
        experiments = server.api.experiments.list
        return list(
            cursor_pages(experiments, from_start_time=_EVER, fields="core,metadata", **query)
        )

    # The server reads a comma as "or".
    found = listed() if "," in reference else listed(id=reference) or listed(name=reference)
    found = [experiment for experiment in found if reference in (experiment.id, experiment.name)]
    if not found:
        hint = suggest(reference, (experiment.name for experiment in listed()))
        raise UsageError(f"{server.url} has no experiment {reference!r}. {hint}")
    if len(found) > 1:
        ids = some([experiment.id for experiment in found])
        raise UsageError(f"Several experiments are named {reference!r}. Give an id: {ids}.")
    return found[0]


def _planned(server: Server, experiment: Any, shown: Sequence[Any]) -> dict[str, Case]:
    """By item id. Langfuse's runner drops cases, so the plan is the dataset as it was then."""
    is_ours = "samecase_run" in (experiment.metadata or {})
    cases = {}
    named = (d.name for d in pages(server.api.datasets.list) if d.id == experiment.dataset_id)
    if experiment.dataset_id and not is_ours and (name := next(named, None)):
        versions = (row.experiment_item_version for row in shown)
        then = next(filter(None, versions), experiment.start_time)
        cases = {item.id: items.case_of(item, name) for item in read_items(server, name, then)}
    for row in shown:
        if row.experiment_item_id not in cases:
            metadata = dict(row.experiment_item_metadata or {})
            id = metadata.pop("case_id") if is_ours else row.experiment_item_id
            not_text = _mark(row)[2]
            metadata = {
                key: _typed(value, is_json=True) if f"metadata.{key}" in not_text else value
                for key, value in metadata.items()
                if key != items.MARK
            }
            input = _typed(row.input, is_json="input" in not_text)
            expected = _typed(row.expected_output, is_json="expected_output" in not_text)
            case = Case(str(id), input, None, expected if row.expected_output else UNSET, metadata)
            cases[row.experiment_item_id] = case
    return cases


def _scores(server: Server, traces: Iterable[str]) -> dict[str | None, dict[str, Score]]:
    """By trace. An experiment's own rows embed only some of their scores."""
    found: dict[str | None, dict[str, Score]] = defaultdict(dict)
    for stored in sorted(server.scores_of(traces), key=lambda score: score["updatedAt"]):
        name, value, comment = stored["name"], stored["value"], stored.get("comment") or ""
        is_ours = stored["id"].startswith(SCORE_PREFIX)
        if is_ours and name.endswith(".status"):
            score = Score(None, comment, "error" if value == "error" else "not_applicable")
            found[trace_of(stored)][name.removesuffix(".status")] = score
        elif isinstance(value, int | float) and not (is_ours and name.endswith(".mean")):
            found[trace_of(stored)][name] = Score(float(value), comment)
    return found


def _spent(server: Server, roots: Mapping[str, str]) -> dict[str, tuple[float | None, int]]:
    """Each trace's cost and tokens under the item's root. Evaluators' model calls are beside it."""
    spans: dict[str, dict[str, Json]] = defaultdict(dict)
    for span in server.observations_of(roots, "core,usage,metadata"):
        spans[span["traceId"]][span["id"]] = span
    spent = {}
    for trace, own in spans.items():
        if calls := [span for span in _under(roots[trace], own) if span.get("usageDetails")]:
            # A reused reply costs nothing there, which is not what the agent would cost.
            is_known = all(
                c["costDetails"] and REUSED not in (c.get("metadata") or {}) for c in calls
            )
            cost = sum(call["totalCost"] for call in calls) if is_known else None
            spent[trace] = cost, sum(call["usageDetails"].get("total", 0) for call in calls)
    return spent


def _under(root: str, spans: Mapping[str, Json]) -> list[Json]:
    children = defaultdict(list)
    for span in spans.values():
        children[span.get("parentObservationId")].append(span)
    found = [spans[root]] if root in spans else []
    for span in found:
        found += children.pop(span["id"], ())
    return found


def _trial(row: Any, case: Case, number: int, scores: dict[str, Score]) -> Trial:
    # Langfuse's own runner leaves no mark, so the expectation shows whether a number is meant.
    is_number = isinstance(case.expected_output, int | float) and not _mark(row)[2]
    output = _typed(row.output, is_json=is_number or "output" in _mark(row)[2])
    trial = Trial(case.id, number, output=output, scores=scores)
    trial.latency = (row.end_time - row.start_time).total_seconds() if row.end_time else None
    if row.level == "ERROR":
        # With no score, nothing tells a crash of the product from one of its environment.
        trial.status = "task_error" if scores else "environment_error"
        trial.error = str(row.output or "it ended in an error")
    return trial


def _require_in_range(trial: Trial, metrics: Mapping[str, Metric]) -> None:
    for name, score in trial.scores.items():
        low, high = metrics[name].range
        if score.value is not None and not low <= score.value <= high:
            raise UsageError(
                f"Case {trial.case_id!r} has {name} = {score.value:g}, outside {low:g} to "
                f"{high:g}. Give the scale with --range LOW HIGH."
            )


def pull_traces(
    server: Server, ids: Sequence[str], tags: Sequence[str], score: str | None, limit: int | None
) -> Iterator[Json]:
    """The traces that meet every condition, the newest first, as Langfuse exports them."""
    found: Iterable[str] | None = ids or None
    if score:
        found = _among(_by_score(server, score), found)
    if tags:
        tagged = any_of("arrayOptions", "tags", tags)
        roots = server.observations("core", tagged, isRootObservation=True)
        found = _among((span["traceId"] for span in roots), found)
    if found is None:
        raise UsageError("Say which traces: give ids, --tag or --score.")
    for chunk in chunks(islice(_each_once(found), limit), IDS_PER_REQUEST):
        spans, scores = defaultdict(dict), defaultdict(list)  # type: ignore[var-annotated]
        for span in server.observations_of(chunk, _ALL_FIELDS):
            spans[span["traceId"]][span["id"]] = span
        for stored in server.scores_of(chunk):
            scores[trace_of(stored)].append(stored)
        for id in chunk:
            if spans[id]:
                yield {"id": id, "observations": list(spans[id].values()), "scores": scores[id]}
            elif id in ids:
                raise UsageError(f"{server.url} has no trace {id!r}. Check its id.")


def traces_of_session(server: Server, session: str) -> list[str]:
    condition = {"type": "string", "column": "sessionId", "operator": "=", "value": session}
    if not (spans := list(server.observations("core", condition))):
        raise UsageError(f"{server.url} has no session {session!r}. Check its id.")
    return list(_each_once(span["traceId"] for span in spans))


def _among(found: Iterable[str], allowed: Iterable[str] | None) -> Iterable[str]:
    return found if allowed is None else filter(set(allowed).__contains__, found)


def _each_once(ids: Iterable[str]) -> Iterator[str]:
    seen = set()
    for id in ids:
        if id not in seen:
            seen.add(id)
            yield id


def _by_score(server: Server, condition: str) -> Iterator[str]:
    """`thumbs`, `thumbs=0`, `quality<=0.5` or `topic=refund`."""
    match = re.fullmatch(r"([^<>=,]+?)\s*(?:(<=|>=|<|>|=)\s*(.+))?", condition.strip())
    is_number = bool(match and re.fullmatch(r"-?\d*\.?\d+", match[3] or ""))
    if not match or (match[2] not in (None, "=") and not is_number):
        raise UsageError(f"--score {condition}: write NAME, NAME=VALUE, or such as 'NAME<=0.5'.")
    name, operator, wanted = match.groups()
    for stored in server.scores(name=name):
        value = stored["value"]
        if is_number and not isinstance(value, str):
            limit = float(wanted)
            holds = ("=" if value == limit else "<" if value < limit else ">") in operator
        else:
            holds = operator is None or (operator == "=" and str(value).lower() == wanted.lower())
        if holds and (trace := trace_of(stored)):
            yield trace
