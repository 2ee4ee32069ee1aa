"""Cases and runs as files for other tools. No cell can be taken for a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from samecase.content import as_json, as_text
from samecase.datasets.cases import as_written
from samecase.datasets.tables import JSON_COLUMN, column_name
from samecase.datasets.writing import as_lines, results_rows
from samecase.errors import UsageError
from samecase.model import Dataset, Run

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_SEPARATORS = {".csv": ",", ".tsv": "\t"}

Cells = dict[str, Any]


def cases_as(dataset: Dataset, path: Path, *, is_foreign: bool = False) -> bytes:
    """In the format that the file's name asks for. Importing it gives the same version."""
    cases = [as_written(case, is_foreign=is_foreign) for case in dataset]
    suffix = _suffix(path, ".jsonl", ".json", *_SEPARATORS)
    if suffix == ".jsonl":
        return as_lines(cases)
    if suffix == ".json":
        return (json.dumps(cases, ensure_ascii=False, indent=2) + "\n").encode()
    rows = [_with_metadata_columns(case) for case in cases]
    names = list(dict.fromkeys(name for row in rows for name in row))
    as_is = {n for n in names if all(_survives(row[n], n) for row in rows if n in row)}
    header = [name if name in as_is else name + JSON_COLUMN for name in names]
    lines = (
        ["" if n not in row else row[n] if n in as_is else as_json(row[n]) for n in names]
        for row in rows
    )
    return _separated([header, *lines], suffix)


def run_as(run: Run, path: Path) -> bytes:
    """A results file, with the inputs, outputs and reasons beside the scores."""
    rows = list(results_rows(run, whole=True))
    for row in rows if path.suffix.lower() in _SEPARATORS else ():
        metadata = row.pop("metadata")
        row |= {
            f"metadata.{key}" if column_name(key) in row else key: v for key, v in metadata.items()
        }
    return table_as(rows, path)


def table_as(rows: Sequence[Cells], path: Path) -> bytes:
    if (suffix := _suffix(path, ".jsonl", *_SEPARATORS)) == ".jsonl":
        return as_lines(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = ([_inert(row.get(name)) for name in names] for row in rows)
    return _separated([[_inert(name) for name in names], *lines], suffix)


def _suffix(path: Path, *known: str) -> str:
    if path.suffix.lower() not in known:
        raise UsageError(f"{path}: its ending says the format. Choose from: {', '.join(known)}.")
    return path.suffix.lower()


def _with_metadata_columns(case: Cells) -> Cells:
    """Keys that a header would not keep as they are stay together in one column."""
    metadata = case.pop("metadata", {})
    own = {k for k in metadata if re.fullmatch(r"\w+", k) and column_name(k) == k}
    case |= {f"metadata.{key}": item for key, item in metadata.items() if key in own}
    rest = {key: item for key, item in metadata.items() if key not in own}
    return case | ({"metadata": rest} if rest else {})


def _survives(value: Any, name: str) -> bool:
    """Whether a cell with this very text is read back as the same, and as no formula."""
    if not isinstance(value, str) or _FORMULA.match(value) or re.search("[\r\0]", value):
        return False
    # A row that repeats the header is skipped.
    return value == value.strip() != "" and value != name


def _inert(value: Any) -> str:
    text = "" if value is None else as_text(value)
    return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text


def _separated(lines: Iterable[Sequence[str]], suffix: str) -> bytes:
    out = io.StringIO()
    csv.writer(out, delimiter=_SEPARATORS[suffix]).writerows(lines)
    # Without the mark, Excel reads Chinese in the machine's legacy encoding.
    return out.getvalue().encode("utf-8-sig")
