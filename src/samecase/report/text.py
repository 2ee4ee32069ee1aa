"""The pieces of a terminal report. All text goes through `text`, and so is never markup."""

import re
import shlex
from collections.abc import Iterable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.containers import Lines
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from samecase.content import as_text
from samecase.privacy import Secrets

WIDTH = 80
_WIDEST = 110
STYLES = {"pass": "green", "block": "red", "review": "yellow", "invalid": "magenta"}
# Control characters, half surrogates, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# A word, or one wide character, with the punctuation that must not start a line.
_WORD = (
    r"\s*(?:[\u2e80-\ud7ff\uf900-\uffef]|[^\s\u2e80-\ud7ff\uf900-\uffef]+)[，。、：；？！）」]*\s*"
)
_ASCII_WORD = r"\s*\S+\s*"  # The other is slow to compile.


_secrets = cache(Secrets)


def printable(content: str) -> str:
    """Without secrets, and without characters that a terminal or an XML reader would act on."""
    content = _secrets().scrub(content)
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), content)


def console(file: TextIO | None = None) -> Console:
    made = Console(file=file, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, _WIDEST) if made.is_terminal else WIDTH
    return made


class Prose(Text):
    """Text that may break after any Chinese character. Rich breaks only at spaces."""

    def __add__(self, other: Any) -> "Prose":
        joined = Prose()
        joined.append_text(self).append_text(other)
        return joined

    def wrap(self, console: Console, width: int, **options: Any) -> Lines:
        lines = Lines()
        for line in self.split(allow_blank=True):
            breaks, used = [], 0
            for word in re.finditer(_ASCII_WORD if line.plain.isascii() else _WORD, line.plain):
                if used and used + cell_len(word[0].rstrip()) > width:
                    breaks.append(word.start())
                    used = 0
                used += cell_len(word[0])
            for part in line.divide(breaks):
                part.rstrip()
                lines.extend(
                    part.wrap(console, width, overflow="fold", justify=options.get("justify"))
                )
        return lines


class Unbroken(str):
    """A line that must not be wrapped, such as a link."""


def text(content: Any, style: str = "") -> Text:
    return Prose(printable(as_text(content)).expandtabs(4), style=style)


def brief(content: Any, cells: int = 200, style: str = "") -> Text:
    """On one line, and cut to a number of terminal cells."""
    line = printable(as_text(content)[: 2 * cells]).replace("\n", "\\n")
    return text(line if cell_len(line) <= cells else f"{set_cell_size(line, cells - 1)}…", style)


def section(title: str, *parts: RenderableType) -> RenderableType:
    body = Padding(Group(*parts), (0, 0, 0, 2), expand=False)
    return Group(Text(), text(title, "bold"), body)


def grid(rows: Iterable[Iterable[RenderableType]]) -> Table:
    """Aligned columns, of which the last takes what is left."""
    table = Table.grid(padding=(0, 2, 0, 0))
    cells = [list(row) for row in rows]
    for column in range(max(map(len, cells), default=0)):
        is_last = column == len(cells[0]) - 1
        table.add_column(
            overflow="fold",
            max_width=None if is_last else 28,
            min_width=None if is_last else _narrowest(cells, column),
        )
    for row in cells:
        table.add_row(*row)
    return table


def _narrowest(cells: list[list[RenderableType]], column: int) -> int:
    return min(
        28, max(cell.cell_len if isinstance(cell := row[column], Text) else 0 for row in cells)
    )


def fields(rows: Iterable[tuple[str, RenderableType]]) -> Table:
    return grid((text(label, "dim"), value) for label, value in rows)


def table(*headers: str, left: int = 1) -> Table:
    """A table whose first columns are text and whose others are figures."""
    made = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=True)
    for at, header in enumerate(headers):
        if at < left:
            made.add_column(text(header), overflow="fold")
        else:
            made.add_column(text(header), justify="right", no_wrap=True)
    return made


def suite_option(suite: str | PathLike[str] | None) -> list[str]:
    """What a command needs to find this suite from the current folder."""
    is_elsewhere = suite and Path(suite).resolve() != Path("samecase.toml").resolve()
    if not (suite and is_elsewhere):
        return []
    is_below = Path(suite).is_absolute() and Path.cwd() in Path(suite).parents
    return ["--suite", str(Path(suite).relative_to(Path.cwd()) if is_below else suite)]


def command(*words: str) -> str:
    """A command that can be pasted into a shell, continued over lines if it is long."""
    lines = ["samecase"]
    for word in words:
        quoted = printable(word if re.fullmatch(r"[\w@%+=:,./-]+", word) else shlex.quote(word))
        if cell_len(f"{lines[-1]} {quoted}") > WIDTH - 2:
            lines[-1] += " \\"
            lines.append(" ")
        lines[-1] += f" {quoted}"
    return "\n".join(lines)
