"""Rows with named columns, from files as spreadsheets and people save them."""

import ast
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from samecase.content import excerpt, plain
from samecase.datasets.files import MAX_BYTES, Row, parse_json
from samecase.errors import UsageError

JSON_COLUMN = ":json"
"""The ending of a header whose cells hold JSON instead of text."""
_SEPARATORS = ",\t;|"
_LINES_ABOVE_HEADER = 20

Line = tuple[int, list[str]]
IsHeader = Callable[[Collection[str]], bool]


def column_name(header: str) -> str:
    """`Case ID ` and `case_id` name the same column."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", header).strip().lower())


def separated_rows(text: str, path: Path, is_header: IsHeader) -> Iterator[Row] | None:
    """The header tells the separator, and where the table starts. `None` if there is none."""
    csv.field_size_limit(MAX_BYTES)
    for skipped, line in enumerate(islice(io.StringIO(text), _LINES_ABOVE_HEADER)):
        splits = {s: next(csv.reader([line], delimiter=s), []) for s in _SEPARATORS}
        for separator in sorted(splits, key=lambda s: -len(splits[s])):
            if is_header([column_name(cell) for cell in splits[separator]]):
                # As in `id, question`, where the spaces belong to the separator.
                is_spaced = line.count(f"{separator} ") == line.count(separator) > 0
                lines = _lines(text, separator, skipped, path, is_spaced=is_spaced)
                return _named_rows(lines, f"{path}, line")
    return None


def sheet_rows(cells: list[list[str]], sheet: str, is_header: IsHeader) -> Iterator[Row] | None:
    for skipped, header in enumerate(cells[:_LINES_ABOVE_HEADER]):
        if is_header([column_name(cell) for cell in header]):
            margin = next(at for at, cell in enumerate(header) if cell.strip())
            table = (row[max(0, margin - 1) :] for row in cells[skipped:])
            return _named_rows(enumerate(table, skipped + 1), f"{sheet}, row")
    return None


def _lines(
    text: str, separator: str, skipped: int, path: Path, *, is_spaced: bool
) -> Iterator[Line]:
    table = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(table, delimiter=separator, skipinitialspace=is_spaced, strict=True)
    start = skipped + 1
    try:
        for cells in reader:
            yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {start}: {error}. A cell that starts with a quote must end with one, "
            "and each quote inside it must be doubled."
        ) from None


def _named_rows(lines: Iterable[Line], counted_as: str) -> Iterator[Row]:
    """The first line is the header. Empty rows, the header again and a code fence are skipped."""
    lines = iter(lines)
    number, header = next(lines)
    names = [column_name(cell) for cell in header]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{counted_as} {number}: two columns are named {twice[0]!r}. Rename one.")
    # A data frame's index is saved as a first column with no name.
    unnamed = [at for at, name in enumerate(names) if at and not name]
    for number, cells in lines:
        if cells in (header, ["```"]) or not "".join(cells).strip():
            continue
        place = f"{counted_as} {number}"
        strays = [cells[at] for at in unnamed if at < len(cells)] + cells[len(names) :]
        if stray := next((cell for cell in strays if cell.strip()), None):
            raise UsageError(
                f"{place}: the cell {excerpt(stray, 40)} has no column name above it. Name its "
                "column, or put quotes around a text that holds the separator."
            )
        cells += [""] * (len(names) - len(cells))
        yield Row(place, {name: cell for name, cell in zip(names, cells, strict=False) if name})


def nested_value(cell: Any, place: str) -> Any:
    """The object or list that a cell holds, as JSON or as pandas writes it. Else the cell."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        with suppress(UsageError):
            return parse_json(cell, place)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return plain(ast.literal_eval(cell.strip()))
    return cell


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
