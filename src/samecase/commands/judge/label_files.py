"""People's verdicts on outputs as a file has them, and the words for them."""

import unicodedata
from pathlib import Path
from typing import Any

from samecase.compare.agreement import NO_VERDICT, Labelled
from samecase.content import as_text
from samecase.datasets.files import Row
from samecase.datasets.sources import read_table
from samecase.datasets.tables import is_blank
from samecase.errors import UsageError

PASSES = ("pass", "passed", "true", "yes", "y", "1", "1.0", "通过", "通過", "是", "合格")
FAILURES = ("fail", "failed", "false", "no", "n", "0", "0.0", "不通过", "不通過", "否", "不合格")
_WORDS = dict.fromkeys(PASSES, "pass") | dict.fromkeys(FAILURES, "fail")


def read_labels(path: Path, encoding: str) -> list[Row]:
    """The rows that a person has filled in."""
    rows = read_table(path, ("case_id", "human"), encoding)
    if nameless := next((row for row in rows if is_blank(row.cells.get("case_id"))), None):
        raise UsageError(f"{nameless.place}: case_id is empty. Fill it, or delete the row.")
    if not (labelled := [row for row in rows if not is_blank(row.cells.get("human"))]):
        raise UsageError(f"{path}: no row has a label. Fill the column `human` with pass or fail.")
    return labelled


def has_verdicts(rows: list[Row]) -> bool:
    return any("judge" in row.cells for row in rows)


def word(cell: Any) -> str:
    if is_blank(cell):
        return NO_VERDICT
    return unicodedata.normalize("NFKC", as_text(cell)).strip().lower()


def paired(rows: list[Row]) -> list[Labelled]:
    """Rows that have both verdicts. If all are words for pass or fail, they become those two."""
    labels = [
        Labelled(as_text(c["case_id"]).strip(), word(c["human"]), word(c.get("judge")))
        for _, c in rows
    ]
    words = _WORDS | {NO_VERDICT: NO_VERDICT}
    if all(label.human in words and label.judge in words for label in labels):
        return [Labelled(x.case, words[x.human], words[x.judge]) for x in labels]
    return labels


def refuse_strays(rows: list[Row]) -> None:
    """Beside a column of passes and failures, `pas` or `error` would count as a failure."""
    for column, other in (("human", "judge"), ("judge", "human")):
        given = {word(row.cells.get(other)) for row in rows} - {NO_VERDICT}
        if {_WORDS.get(label) for label in given} != {"pass", "fail"}:
            continue
        for place, cells in rows:
            label = word(cells.get(column))
            # 0 and 1 may be the start of a scale.
            if label not in _WORDS and label != NO_VERDICT and not label.isdecimal():
                raise UsageError(
                    f"{place}: {column} is {label!r}. Write pass or fail, or leave it empty. If it "
                    "is a class of its own, name the label for a pass with --positive."
                )
