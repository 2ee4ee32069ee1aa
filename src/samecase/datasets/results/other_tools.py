"""The results of promptfoo, Inspect, DeepEval and Ragas, as the rows of a results table."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from samecase.content import as_text, digest
from samecase.datasets.dialects.platforms import RAGAS_SCORE, ragas_turns
from samecase.datasets.files import Row
from samecase.datasets.results.table import is_score
from samecase.datasets.tables import column_name, nested_value
from samecase.errors import UsageError
from samecase.model import MEASURES, Score

Fields = dict[str, Any]

_PASS = "pass"
_ID_LENGTH = 40
_PROMPTFOO_ERROR = 2
_INSPECT_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_RAGAS_SAMPLE = re.compile(
    r"user_input|question|response|answer|multi_responses|ground_truths?|rubrics|id|case_id|index|"
    r"(retrieved_|reference_)?context(s|_ids)|reference(_tool_calls|_topics)?|query_(style|length)|"
    r"persona_name|synthesizer_name"
)


class Saved(NamedTuple):
    rows: list[Row]
    lower_is_better: Collection[str] = ()


class _Result(NamedTuple):
    """One trial."""

    place: str
    name: Any
    """What the user called the case, if anything."""
    question: Any
    """All that makes it this case. The first part is shown in an id."""
    scores: Fields | None
    """`None` if it ended in an error. A metric that is left out does not apply to the case."""
    metadata: Any = None
    latency: float | None = None
    cost: float | None = None


def is_header(names: Collection[str]) -> bool:
    return "metrics_data" in names or _is_ragas(names)


def items_in(document: Fields) -> list[Fields]:
    if "eval" in document:
        return document.get("samples") or []
    if "testCases" in document:
        return [*document["testCases"], *document.get("conversationalTestCases", [])]
    for key in ("testRunData", "results", "test_results"):
        if key in document:
            return items_in(document[key]) if isinstance(document[key], dict) else document[key]
    # A data frame's `to_json` gives each column by row number.
    numbers: Fields = next(iter(document.values()), {})
    return [{name: cells[number] for name, cells in document.items()} for number in numbers]


def read(rows: list[Row], around: Fields, file: Path, column: int | None) -> Saved | None:
    """`None` for a table of samecase's own."""
    names = {name for row in rows for name in row.cells}
    if "promptIdx" in names:
        return _table([_promptfoo(row) for row in _promptfoo_column(rows, file, column)])
    if column:
        raise UsageError(f"{file} holds only one run. Leave out #{column}.")
    if "eval" in around:
        return _table(list(_inspect(rows, around["eval"], file)))
    if "case_id" in names and any(name.partition(".")[0] == "score" for name in names):
        return None
    if names & {"metricsData", "metrics_data"}:
        return _deepeval(rows)
    return _ragas(rows) if _is_ragas(names) else None


def _promptfoo_column(rows: list[Row], file: Path, wanted: int | None) -> list[Row]:
    columns: dict[int, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.cells["promptIdx"], row.cells["testIdx"])):
        columns[row.cells["promptIdx"] + 1].append(row)
    if wanted in columns or (wanted is None and len(columns) == 1):
        return columns[wanted or min(columns)]
    choices = []
    for number, (first, *_) in columns.items():
        provider, prompt = first.cells["provider"], first.cells["prompt"]["label"]
        name = provider.get("label") or provider["id"]
        choices.append(f"  {file}#{number}: {name}, {' '.join(prompt.split())[:60]}")
    raise UsageError("\n".join([f"{file}: name one of its prompts or providers:", *choices]))


def _promptfoo(row: Row) -> _Result:
    cells, test = row.cells, row.cells["testCase"]
    grading, scores = cells.get("gradingResult"), None
    if grading and cells.get("failureReason") != _PROMPTFOO_ERROR:
        by_metric = defaultdict(list)
        for part in grading.get("componentResults") or []:
            by_metric[(part.get("assertion") or {}).get("metric")].append(part["score"])
        # Some versions add up the assertions of one metric, and others take their mean.
        named = cells.get("namedScores") or {}
        scores = {name: fmean(by_metric.get(name) or [value]) for name, value in named.items()}
        if test.get("assert") or not cells["success"]:
            scores = {_PASS: cells["success"], **scores}
    variables = test.get("vars") or {}
    question = [" ".join(map(as_text, variables.values())), variables, test.get("assert")]
    is_cached = (cells.get("response") or {}).get("cached")
    latency = None if is_cached else cells.get("latencyMs")
    return _Result(
        row.place,
        test.get("description"),
        question,
        scores,
        test.get("metadata"),
        latency=latency and latency / 1000,
        cost=None if is_cached else cells.get("cost") or None,
    )


def _inspect(rows: list[Row], task: Fields, file: Path) -> Iterator[_Result]:
    if not rows:
        raise UsageError(f"{file}: this log has no samples. Run Inspect without --no-log-samples.")
    for place, sample in sorted(rows, key=lambda row: row.cells["epoch"]):
        scores = {}
        for scorer, score in (sample.get("scores") or {}).items():
            value = score["value"]
            parts = value if isinstance(value, dict) else {"": value}
            for part, grade in parts.items():
                scores[f"{scorer} {part}"] = _INSPECT_GRADES.get(as_text(grade), grade)
        id, metadata, latency = sample["id"], sample.get("metadata"), sample.get("working_time")
        yield _Result(place, id, [id], scores or None, metadata, latency)
    # A log that was cancelled lacks the trials that were still to come.
    done = Counter(row.cells["id"] for row in rows)
    for id in task["dataset"].get("sample_ids") or []:
        for _ in range(done[id], task["config"].get("epochs") or 1):
            yield _Result(f"{file}, sample {id}", id, [id], None)


def _deepeval(rows: list[Row]) -> Saved:
    results, lower = [], set()
    for place, cells in rows:
        cells = {name.replace("_", "").lower(): cell for name, cell in cells.items()}
        metrics = nested_value(cells.get("metricsdata"), place) or []
        scores = {metric["name"]: metric.get("score") for metric in metrics}
        lower |= {_metric_name(metric["name"]) for metric in metrics if _passes_when_low(metric)}
        if metrics:
            is_whole = None not in scores.values()
            scores = {_PASS: cells["success"] if is_whole else None, **scores}
        turns = nested_value(cells.get("turns"), place) or []
        said = [turn.get("content") for turn in turns if turn.get("role") == "user"]
        question = [
            cells.get("input") or cells.get("scenario") or said,
            cells.get("expectedoutput"),
        ]
        # Such a name is the case's place in this one run.
        is_numbered = re.fullmatch(r"(conversational_)?test_case_\d+", cells.get("name") or "")
        metadata = nested_value(cells.get("metadata") or cells.get("additionalmetadata"), place)
        results.append(
            _Result(
                place,
                None if is_numbered else cells.get("name"),
                [part or None for part in question],
                scores or None,
                metadata,
                cells.get("completiontime"),
                cells.get("tokencost"),
            )
        )
    return _table(results, lower)


def _passes_when_low(metric: Fields) -> bool:
    """DeepEval's versions differ in which way bias, toxicity and hallucination run."""
    score, threshold = metric.get("score"), metric.get("threshold")
    if score is None or threshold is None or score == threshold:
        return False
    return bool(metric["success"] == (score < threshold))


def _is_ragas(names: Collection[str]) -> bool:
    has_score = any(re.fullmatch(RAGAS_SCORE, name) for name in names)
    return ("user_input" in names and "response" in names) or (
        has_score and ("user_input" in names or "question" in names)
    )


def _ragas(rows: list[Row]) -> Saved:
    """Users name their own metrics, so any further column of numbers is one."""
    others = [name for name in rows[0].cells if not _RAGAS_SAMPLE.fullmatch(name)]
    metrics = [name for name in others if all(is_score(row.cells.get(name)) for row in rows)]
    results = []
    for place, cells in rows:
        input = cells.get("user_input", cells.get("question"))
        reference = cells.get("reference", cells.get("ground_truth")) or None
        results.append(
            _Result(
                place,
                cells.get("case_id", cells.get("id")),
                [ragas_turns(nested_value(input, place)) or input, reference],
                {name: cells.get(name) for name in metrics if name not in MEASURES},
                {name: cells.get(name) for name in others if name not in metrics},
                cells.get("latency"),
                cells.get("cost"),
            )
        )
    return _table(results, [_metric_name(n) for n in metrics if n.startswith("noise_sensitivity")])


def _metric_name(written: str) -> str:
    name = column_name(written)
    return f"{name}_score" if name in MEASURES else name


def _table(results: list[_Result], lower_is_better: Collection[str] = ()) -> Saved:
    """A case's id comes from its name or its content, and never from its place in the file."""
    metrics = dict.fromkeys(name for result in results for name in result.scores or ())
    meanings: dict[str, set[str]] = defaultdict(set)
    for result in results:
        meanings[as_text(result.name)].add(digest(result.question))
    trials: Counter[str] = Counter()
    rows = []
    for result in results:
        id = "" if result.name is None else as_text(result.name)
        if not id or len(meanings[id]) > 1:
            words = " ".join((id or as_text(result.question[0])).split())
            id = f"{words[:_ID_LENGTH]} {digest(result.question)[:6]}"
        metadata = result.metadata if isinstance(result.metadata, dict) else {}
        own = {"case_id": id, "trial": trials[id], "latency": result.latency, "cost": result.cost}
        scores = {
            _metric_name(name): None
            if result.scores is None
            else result.scores.get(name, Score.not_applicable())
            for name in metrics or [_PASS]
        }
        kept = {key: value for key, value in metadata.items() if not key.startswith(("_", "score"))}
        rows.append(Row(result.place, {**kept, **own, "score": scores}))
        trials[id] += 1
    return Saved(rows, lower_is_better)
