"""Excel workbooks, as the texts that saving them as CSV would give."""

import inspect
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from samecase.datasets.files import MAX_BYTES, read_bytes
from samecase.errors import UsageError

MAX_CELLS = 10_000_000
# Not an XML parser, which would refuse control characters and other flaws that the reader accepts.
_CELL = re.compile(rb"""<(?:\w+:)?c\b[^>]*?\sr\s*=\s*["']([A-Za-z]+)([0-9]+)""")
_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\b[^>]*?\st\s*=\s*["'])e(?=["'])""")


def sheets(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    data = read_bytes(path)
    try:
        _require_small(data, path)
        book = CalamineWorkbook.from_filelike(_with_errors_as_text(data))
        for name in book.sheet_names:
            yield name, _rows(_with_merged_cells(book, name))
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path}: this is not an xlsx workbook ({error}). Save it again, with no password."
        ) from None


def _with_merged_cells(book: CalamineWorkbook, name: str) -> CalamineSheet:
    """Newer readers must be asked for them. Older ones always load them, and cannot be asked."""
    if "load_merged_cells" in inspect.signature(book.get_sheet_by_name).parameters:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    return book.get_sheet_by_name(name)


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    """A merged cell has its value in each of its rows, but for rows that hold nothing else."""
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row) and any(row):
                row[column] = rows[top][column]
    return rows


def _require_small(data: bytes, path: Path) -> None:
    """The reader allots every cell up to the farthest one, and aborts the process if it cannot."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UsageError(f"{path}: it unpacks to over {MAX_BYTES >> 20} MB. Split the file.")
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            cells = _CELL.findall(archive.read(name))
            letters = max((c for c, _ in cells), key=lambda c: (len(c), c), default=b"").upper()
            columns = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters)))
            if columns * max((int(row) for _, row in cells), default=0) > MAX_CELLS:
                raise UsageError(
                    f"{path}: a sheet spans over {MAX_CELLS:,} cells. Delete the rows and columns "
                    "beyond the table."
                )


def _with_errors_as_text(data: bytes) -> io.BytesIO:
    """The reader gives an empty cell for `#REF!`, which would drop it in silence.

    Only its newest releases have `preserve_errors`, which can replace this once they are required.
    """
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(copy, "w") as rewritten:
        for name in dict.fromkeys(archive.namelist()):
            rewritten.writestr(name, _ERROR_CELL.sub(rb"\1str", archive.read(name)))
    copy.seek(0)
    return copy


def _text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)
