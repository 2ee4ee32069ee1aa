"""The base classes of results and of the suite file's tables."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from html import escape
from typing import Any, ClassVar

import msgspec
from pydantic import BaseModel, ConfigDict, model_validator

from samecase.errors import suggest

Rows = list[dict[str, Any]]
_MOST_ROWS = 100


class Result(msgspec.Struct, kw_only=True):
    """What a command returns. Its fields are the keys that `--json` prints."""

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


class UnknownKey(ValueError):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"unknown key. {hint}")
        self.key = key


class Table(BaseModel):
    """A table of the suite file."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    unversioned: ClassVar[set[str]] = set()
    """The keys that cannot change a result, and so are in no version and not in the contract."""

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                raise UnknownKey(key, suggest(key, known))
        return data


class Tabular:
    __slots__ = ()

    def rows(self) -> Rows:
        """For `pandas.DataFrame`."""
        raise NotImplementedError

    def _shown(self) -> Iterator[str | Rows]:
        """The paragraphs and tables."""
        yield self.rows()

    def _repr_html_(self) -> str:
        parts = (
            f"<p>{_text(part)}</p>" if isinstance(part, str) else _table(part)
            for part in self._shown()
        )
        # Those classes keep a notebook from reading two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: Rows) -> str:
    if not rows:
        return "<p>There are no rows.</p>"
    shown = rows[:_MOST_ROWS]
    columns = list(dict.fromkeys(column for row in shown for column in row))
    body = "".join(_line("td", map(row.get, columns)) for row in shown)
    table = f"<table><thead>{_line('th', columns)}</thead><tbody>{body}</tbody></table>"
    return table + (f"<p>rows() has all {len(rows):,}.</p>" if rows[_MOST_ROWS:] else "")


def _line(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(value: object) -> str:
    match value:
        case None:
            return ""
        case float():
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M %Z}"
        case _:
            return escape(str(value))
