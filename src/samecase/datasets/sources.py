"""Any file of rows: a table, JSON, JSON Lines or YAML."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from samecase.content import excerpt
from samecase.datasets.files import Row, json_lines, parse_json, read_text
from samecase.datasets.tables import IsHeader, separated_rows, sheet_rows
from samecase.errors import UsageError

ENCODING_REMEDY = (
    "Save it as UTF-8, or name its encoding: --encoding big5, gb18030, utf-16, cp1252…"
)
_LISTS = ("cases", "tests", "goldens", "samples", "items", "data", "examples", "rows", "eval_cases")


class Source(NamedTuple):
    rows: list[Row]
    is_table: bool = False
    """Whether every cell is text."""
    around: dict[str, Any] = {}
    """What stands in the file beside its rows."""


def read_source(
    path: Path,
    is_header: IsHeader,
    header_remedy: str,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Source:
    """`encoding` is `None` for a command that has no option for it."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(path, is_header, header_remedy, sheet)
    if suffix in (".xls", ".ods", ".numbers", ".parquet"):
        raise UsageError(f"{path}: {suffix} files are not read. Save it as .xlsx or .csv.")
    text = read_text(path, encoding, ENCODING_REMEDY) if encoding else read_text(path)
    if "\0" in text[:200]:
        remedy = ENCODING_REMEDY if encoding else "Save it as UTF-8."
        raise UsageError(f"{path}, line 1: this is not {encoding or 'utf-8'} text. {remedy}")
    if suffix in (".jsonl", ".ndjson") or (suffix == ".log" and text.lstrip().startswith("{")):
        return Source(list(json_lines(text, path)))
    if suffix == ".json":
        return _document(parse_json(text, str(path)), path)
    if suffix in (".yaml", ".yml"):
        from samecase.datasets.yaml import parse_yaml

        return _document(parse_yaml(text, path), path)
    if (rows := separated_rows(text, path, is_header)) is None:
        first = excerpt(text.lstrip().partition("\n")[0], 80)
        raise UsageError(f"{path}: it starts with {first}. {header_remedy}")
    return Source(list(rows), is_table=True)


def read_table(path: Path, columns: Collection[str], encoding: str | None = None) -> list[Row]:
    """The rows of a results file or a label file, which have these columns at least."""
    remedy = f"Give it a header row with {' and '.join(columns)}."
    return read_source(path, set(columns).issubset, remedy, encoding=encoding).rows


def _workbook(path: Path, is_header: IsHeader, header_remedy: str, sheet: str | None) -> Source:
    from samecase.datasets.workbooks import sheets

    filled = {name: rows for name, rows in sheets(path) if any(map(any, rows))}
    if sheet is not None and sheet not in filled:
        raise UsageError(f"{path} has no sheet {sheet!r}. Choose from: {', '.join(filled)}.")
    for name in filled if sheet is None else [sheet]:
        if (rows := sheet_rows(filled[name], f"{path}, sheet {name}", is_header)) is not None:
            others = {f"sheet {other}": True for other in filled if other != name and not sheet}
            return Source(list(rows), is_table=True, around=others)
    raise UsageError(f"{path}: no sheet has the columns that are needed. {header_remedy}")


def _document(value: Any, path: Path) -> Source:
    around = {}
    if isinstance(value, dict):
        lists = [key for key, item in value.items() if isinstance(item, list)]
        if key := next((key for key in _LISTS if key in lists), len(lists) == 1 and lists[0]):
            around = {other: item for other, item in value.items() if other != key}
            value = value[key]
    if not isinstance(value, list):
        raise UsageError(f"{path}: it must hold a list, by itself or under a key such as `cases`.")
    rows = [Row(f"{path}, item {number}", item) for number, item in enumerate(value, 1)]
    if stray := next((row for row in rows if not isinstance(row.cells, dict)), None):
        raise UsageError(
            f"{stray.place}: {excerpt(stray.cells, 60)} has no named fields. Give it some."
        )
    return Source(rows, around=around)
