"""Request logs: the same request comes many times, and there are more than a check needs."""

from collections.abc import Iterable, Sequence

from msgspec import UNSET

from samecase.content import digest, same
from samecase.datasets.files import Row
from samecase.model import Dataset
from samecase.privacy import Redactor, Secrets, find

COUNT = "count"
_ASKED = ("input", "context", "turns", "user")


def merged(rows: Sequence[Row]) -> list[Row]:
    """Rows with no id that ask and expect the same become one, with the number of them."""
    alike: dict[object, list[Row]] = {}
    for at, row in enumerate(rows):
        cells = row.cells
        content = [
            [key, cells[key]]
            for key in (*_ASKED, "expected_output")
            if cells.get(key, UNSET) is not UNSET
        ]
        is_plain = cells.get("id") is None and isinstance(cells.get("metadata") or {}, dict)
        alike.setdefault(digest(content) if is_plain else at, []).append(row)
    return list(rows) if len(alike) == len(rows) else list(map(_as_one, alike.values()))


def _as_one(rows: list[Row]) -> Row:
    """It keeps the metadata that all of them have, and so loses times and request ids."""
    first, *others = (row.cells.get("metadata") or {} for row in rows)
    if not isinstance(first, dict):
        return rows[0]
    shared = {
        k: v for k, v in first.items() if all(same(v, other.get(k, UNSET)) for other in others)
    }
    return Row(rows[0].place, rows[0].cells | {"metadata": shared | {COUNT: len(rows)}})


def redacted(rows: Iterable[Row]) -> tuple[list[Row], int]:
    """Also gives the number of values that were replaced."""
    secrets, clean, removed = Secrets(), [], 0
    for place, cells in rows:
        redactor = Redactor()  # One for each row, so that requests that differ only so are merged.
        if _is_private(cells.get("id"), secrets):
            cells, removed = {k: v for k, v in cells.items() if k != "id"}, removed + 1
        given = {key: value for key, value in cells.items() if key != "id" and value is not UNSET}
        clean.append(Row(place, cells | redactor.redact(secrets.scrub(given), "")))
        removed += len(redactor.removals)
    return clean, removed


def _is_private(id: object, secrets: Secrets) -> bool:
    """Such a case gets a hash as its id. Digits are left alone, since many ids look like phones."""
    if not isinstance(id, str):
        return False
    found = (f.kind == "email" or (f.kind == "phone" and id[f.start] == "+") for f in find(id))
    return any(found) or secrets.scrub(id) != id


def sampled(dataset: Dataset, size: int) -> Dataset:
    """By a hash of each case, so that a longer log gives mostly the same sample."""
    chosen = {case.id for case in sorted(dataset, key=lambda case: case.question)[:size]}
    return Dataset(case for case in dataset if case.id in chosen)
