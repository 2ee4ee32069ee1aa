"""Finds out which tool wrote a results file, and reads it."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from samecase.datasets.files import Row, expecting, parse_json, read_text, require_shallow
from samecase.datasets.results import other_tools
from samecase.datasets.results.table import run_of
from samecase.datasets.sources import read_source
from samecase.errors import UsageError
from samecase.model import Metric, Run, Variant

_REMEDY = (
    "Give it a header row with case_id and score, or use a file that promptfoo, Inspect, DeepEval "
    "or Ragas saved."
)


def read_run(
    path: Path,
    file: Path,
    column: int | None,
    known: Mapping[str, Metric],
    range: tuple[float, float],
) -> Run:
    """`path` is as the user wrote it: the file, and maybe the column."""
    with expecting("a results file", str(file), _REMEDY):
        rows, around = _rows(file)
        saved = other_tools.read(rows, around, file, column)
    if not saved:
        return run_of(rows, path, known, range)
    lower = {name: Metric(name, range=range, better="lower") for name in saved.lower_is_better}
    run = run_of(saved.rows, path, {**lower, **known}, range)
    if column:
        run.manifest.variant = Variant(f"{file.stem}#{column}")
    return run


def _rows(file: Path) -> tuple[list[Row], dict[str, Any]]:
    """Also gives what stands around the rows."""
    if file.suffix.lower() == ".eval":
        raise UsageError(
            f"{file}: Inspect's logs are read as JSON. Convert it: "
            f"`inspect log convert {file} --to json --output-dir logs`."
        )
    if file.suffix.lower() != ".json":
        return read_source(file, _is_header, _REMEDY).rows, {}
    document = _json(file)
    items = document if isinstance(document, list) else other_tools.items_in(document)
    rows = [Row(f"{file}, item {number}", {**item}) for number, item in enumerate(items, 1)]
    return rows, document if isinstance(document, dict) else {}


def _json(file: Path) -> Any:
    text = read_text(file)
    try:
        # Inspect and Python's own writer give a missing score as NaN.
        document = json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return parse_json(text, str(file))  # It says where the fault is.
    require_shallow(document, str(file))
    return document


def _is_header(names: Collection[str]) -> bool:
    return "case_id" in names or other_tools.is_header(names)
