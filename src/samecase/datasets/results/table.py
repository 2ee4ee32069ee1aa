"""One run as a table, with the columns `case_id` and `score`."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samecase.content import as_text, digest, excerpt
from samecase.datasets.files import Row
from samecase.datasets.tables import is_blank
from samecase.errors import UsageError
from samecase.model import MEASURES, Case, Dataset, Manifest, Metric, Run, Score, Trial, Variant
from samecase.model.scores import RESERVED_NAMES, fitted

_OWN_COLUMNS = ("case_id", "trial", "latency", "cost")
_OUTCOMES = {"true": True, "pass": True, "yes": True, "false": False, "fail": False, "no": False}
_NO_VALUE = ("nan", "null", "none", "na", "n/a", "#n/a")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
# Not 1,234, which could as well be a thousand and more.
_DECIMAL_COMMA = re.compile(r"(?!-?[1-9][0-9]{0,2},[0-9]{3}$)-?[0-9]+,[0-9]+")


def run_of(
    rows: list[Row], path: Path, known: Mapping[str, Metric], range: tuple[float, float]
) -> Run:
    rows = [Row(place, _flat(cells)) for place, cells in rows]
    if not rows:
        raise UsageError(f"{path}: there are no results in it. Add a row for each case.")
    metrics = {
        column: known.get(name) or Metric(name, range=range)
        for column, name in _score_columns(rows, path).items()
    }
    cases: dict[str, Case] = {}
    repeats: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        case_id, trial = _identity(row)
        if trial in repeats[case_id]:
            which = f"trial {trial} of case {case_id!r}" if trial else f"case {case_id!r}"
            raise UsageError(
                f"{row.place}: {which} is there twice. A file holds one run: split it by system, "
                "or number a case's repeats in a column `trial`."
            )
        repeats[case_id][trial] = row
        if case_id not in cases:
            cases[case_id] = Case(case_id, metadata=_metadata(row, metrics))

    manifest = Manifest(
        id=str(path),
        variant=Variant(path.stem),
        dataset=digest(sorted(cases)),
        metrics={metric.name: metric for metric in metrics.values()},
        repeats=max(map(len, repeats.values())),
    )
    run = Run(manifest, Dataset(cases.values()))
    for case_id, trials in repeats.items():
        run.uneven_repeats[case_id] = len(trials)
        for number, label in enumerate(sorted(trials, key=lambda label: (len(label), label))):
            run.add(_trial(trials[label], case_id, number, metrics))
    return run


def _flat(cells: dict[str, Any]) -> dict[str, Any]:
    """JSON Lines may nest what a CSV file spreads over columns."""
    if isinstance(cells.get("metadata"), dict):
        cells = cells.pop("metadata") | cells
    if isinstance(cells.get("score"), dict):
        cells |= {f"score.{name}": value for name, value in cells.pop("score").items()}
    return cells


def _score_columns(rows: list[Row], path: Path) -> dict[str, str]:
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    names = {c: c.removeprefix("score.") for c in columns if c == "score" or c[:6] == "score."}
    if not names:
        raise UsageError(
            f"{path}: its columns are {', '.join(columns)}. Name the one with the scores `score`, "
            "or `score.NAME` if there are several."
        )
    if taken := [column for column, name in names.items() if name in RESERVED_NAMES or not name]:
        raise UsageError(f"{path}: the column {taken[0]} cannot name a score. Rename it.")
    return names


def _identity(row: Row) -> tuple[str, str]:
    case_id, trial = row.cells.get("case_id"), row.cells.get("trial")
    if is_blank(case_id):
        raise UsageError(f"{row.place}: there is no case_id. Add one, or remove the row.")
    return as_text(case_id).strip(), "" if trial is None else as_text(trial).strip()


def _metadata(row: Row, scores: Mapping[str, Metric]) -> dict[str, Any]:
    return {
        column: cell.strip() if isinstance(cell, str) else cell
        for column, cell in row.cells.items()
        if column not in scores and column not in _OWN_COLUMNS and not is_blank(cell)
    }


def _trial(row: Row, case_id: str, number: int, metrics: Mapping[str, Metric]) -> Trial:
    def score(column: str) -> Score:
        if isinstance(cell := row.cells.get(column), Score):
            return cell
        value = _value(row, column, metrics[column])
        return Score.error(f"{row.place} has no score") if value is None else Score(value)

    return Trial(
        case_id,
        number,
        latency=_value(row, "latency", MEASURES["latency"]),
        cost=_value(row, "cost", MEASURES["cost"]),
        scores={metric.name: score(column) for column, metric in metrics.items()},
    )


def is_score(cell: Any) -> bool:
    text = "" if cell is None else as_text(cell).strip().lower()
    return not text or text in _NO_VALUE or text in _OUTCOMES or bool(_NUMBER.fullmatch(text))


def _value(row: Row, column: str, metric: Metric) -> float | None:
    cell = row.cells.get(column)
    text = "" if cell is None else as_text(cell).strip().lower()
    if not text or text in _NO_VALUE:
        return None
    low, high = metric.range
    if text in _OUTCOMES and not metric.is_measure:
        return high if _OUTCOMES[text] else low
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        raise UsageError(
            f"{row.place}: {column} is {excerpt(cell, 40)}. Write a plain number such as 0.75, "
            "or leave it blank if it is missing."
        )
    if (fit := fitted(value, metric.range)) is None:
        fix = "" if metric.is_measure else " If the scale is another, give it: --range 0 100."
        raise UsageError(f"{row.place}: {column} is {text}, outside {low:g} to {high:g}.{fix}")
    return fit
