"""What all dialects share."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from samecase.datasets.files import Row
from samecase.datasets.tables import nested_value

Fields = dict[str, Any]

ONE_RUN = "it is the result of one run"


class Reading(NamedTuple):
    """What a reader needs besides the row."""

    is_table: bool
    left_out: Counter[str]
    """Each thing that a case has no place for, with the number of rows that had it."""
    around: Fields
    """What stands in the file beside its rows."""

    def nested(self, cell: Any, row: Row) -> Any:
        """An object or a list, from a column in which a tool writes one."""
        return nested_value(cell, row.place) if self.is_table else cell

    def without(self, cells: Fields, *names: str, why: str) -> Fields:
        self.left_out.update(f"{key}: {why}" for key in cells if key in names and cells[key])
        return {key: cell for key, cell in cells.items() if key not in names}


class Dialect(NamedTuple):
    name: str
    fits: Callable[[Collection[str]], bool]
    """By the names of the columns, as `column_name` gives them."""
    read: Callable[[Row, Reading], Iterable[Fields]]


def case_from(cells: Fields, metadata: Any, **fields: str) -> Fields:
    """`fields` names the cell for each field of the case. The other cells become metadata."""
    case = {field: cells[name] for field, name in fields.items() if cells.get(name) is not None}
    rest = {k: cell for k, cell in cells.items() if k not in fields.values() and cell is not None}
    own = metadata if isinstance(metadata, dict) else {"metadata": metadata} if metadata else {}
    return case | {"metadata": rest | own}


def expected_call(name: Any, arguments: Any) -> Fields:
    """As the `tools` evaluator reads it. With no arguments given, any will do."""
    return {"name": name} if arguments is None else {"name": name, "arguments": arguments}
