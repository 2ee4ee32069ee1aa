"""Outputs taken apart, so that a field that always varies cannot hide one that has changed."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import UNSET

from samecase.content import as_text, pick
from samecase.model import Case, Metric, Trial

Path = tuple[str, ...]
"""The keys that lead to a field. `ITEMS` stands for every item of a list."""
Fields = dict[Path, str]
"""Each field's value as JSON, in which equal values are equal texts."""

ITEMS = "[]"
CRASH: Path = ("(task)",)
MISSING, FAILED, TEXT = "(missing)", "(failed)", "(text)"
WHOLE_OUTPUT = Metric("")

_DEEPEST = 6
_LONGEST_LABEL = 64
_PROSE = r"(\S+\s+){3}|[\u2e80-\ud7ff].{11}|[。！？]"  # Slow to compile, and seldom used.
_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def fields_of(trial: Trial, metric: Metric = WHOLE_OUTPUT) -> Fields:
    """Those that the metric looks at."""
    if trial.status != "ok":
        return {CRASH: FAILED}
    parts: dict[Path, Any] = {}
    if not metric.reads_state and trial.conversation:
        turns = enumerate(trial.conversation.turns, 1)
        parts = {(f"turn {number}",): turn.output for number, turn in turns}
    elif not metric.reads_state:
        parts = {(): trial.output}
    if trial.state is not UNSET and (metric.reads_state or not metric.field):
        parts["final state",] = trial.state
    return {
        path: value
        for place, part in parts.items()
        for path, value in _picked(part, place, metric.field)
    }


def expected_fields(case: Case, metric: Metric) -> Fields:
    is_for_the_output = case.has_expectation and not (case.is_conversation or metric.reads_state)
    return dict(_picked(case.expected_output, (), metric.field)) if is_for_the_output else {}


def _picked(value: Any, place: Path, field: str | None) -> Iterator[tuple[Path, str]]:
    if (part := pick(value, field)) is not UNSET:
        for path, leaf in _leaves(part, (*place, *field.split(".")) if field else place):
            yield path, _as_json(_whole_numbers(leaf))


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    has_parts = bool(value) and len(path) < _DEEPEST
    if has_parts and type(value) is dict:
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif has_parts and type(value) is list and all(type(item) is dict for item in value):
        columns = defaultdict(list)
        for item in value:
            for own, leaf in _leaves(item, (*path, ITEMS)):
                columns[own].append(leaf)
        yield from columns.items()
    else:
        yield path, value


def _whole_numbers(value: Any) -> Any:
    """1.0 is the same value as 1."""
    if type(value) is list:
        return list(map(_whole_numbers, value))
    return int(value) if type(value) is float and value.is_integer() else value


def places_in(source: Any, value: str, path: Path = ()) -> Iterator[Path]:
    """Where other JSON data has a field's value."""
    if _as_json(_whole_numbers(source)) == value:
        yield path
    elif type(source) in (dict, list):
        for key, part in source.items() if type(source) is dict else enumerate(source):
            yield from places_in(part, value, (*path, str(key)))


def name_of(path: Path) -> str:
    return ".".join(path).replace(f".{ITEMS}", ITEMS) or "output"


def value_at(fields: Fields, path: Path) -> str:
    return fields.get(path) or fields.get(CRASH, MISSING)


class Shift(NamedTuple):
    """The value that a field has most lost, the one that it has most gained, and by what share."""

    old: str
    new: str
    size: float

    @property
    def shown(self) -> tuple[str, str]:
        old, new = _shown(self.old), _shown(self.new)
        # The text "1" and the number 1 must not read alike.
        return (self.old, self.new) if old == new != TEXT else (old, new)


def _shown(value: str) -> str:
    if value in (MISSING, FAILED):
        return value
    text = as_text(json.loads(value))
    is_prose = value.startswith('"') and re.search(_PROSE, text)
    if is_prose or len(text) > _LONGEST_LABEL:
        return TEXT
    return text if text and text == text.strip() else value


def describe(field: str, old: str, new: str) -> str:
    if field == name_of(CRASH):
        return "the task now fails" if new == FAILED else "the task no longer fails"
    return f"{field}: reworded" if old == new == TEXT else f"{field}: {old} → {new}"


class Outputs:
    """Some trials of one case, on both sides."""

    def __init__(self, before: Sequence[Fields], after: Sequence[Fields]) -> None:
        self.sides = before, after

    @classmethod
    def of(cls, before: Iterable[Trial], after: Iterable[Trial], metric: Metric) -> "Outputs":
        return cls(*([fields_of(trial, metric) for trial in side] for side in (before, after)))

    def values(self, path: Path) -> tuple[list[str], list[str]]:
        before, after = ([value_at(fields, path) for fields in side] for side in self.sides)
        return before, after

    def always_varies(self, path: Path) -> bool:
        before, after = self.values(path)
        is_repeated = min(len(before), len(after)) > 1
        return is_repeated and len({*before, *after}) == len(before) + len(after)

    @property
    def passing_key(self) -> Path | None:
        """If every trial has a path of its own, as an object that is keyed by new ids does."""
        trials = [*self.sides[0], *self.sides[1]]
        counts = Counter(path for fields in trials for path in fields)
        own = [next((path for path in fields if counts[path] == 1), None) for fields in trials]
        return own[0] if all(own) else None

    @cached_property
    def shifts(self) -> dict[Path, Shift]:
        """For each field whose values are not spread alike on the two sides."""
        paths = dict.fromkeys(path for side in self.sides for fields in side for path in fields)
        shifts = {path: self._shift(path) for path in paths} if all(self.sides) else {}
        return {path: shift for path, shift in shifts.items() if shift.size}

    @property
    def changes(self) -> dict[Path, Shift]:
        """The clearest shifts. A crash stands for all that follows from it."""
        shifts = {path: s for path, s in self.shifts.items() if not self.always_varies(path)}
        largest = max((shift.size for shift in shifts.values()), default=0)
        clearest = {path: shift for path, shift in shifts.items() if shift.size == largest}
        return {CRASH: clearest[CRASH]} if CRASH in clearest else clearest

    @property
    def description(self) -> str:
        changes = self.changes.items()
        return "; ".join(describe(name_of(path), *shift.shown) for path, shift in changes)

    def _shift(self, path: Path) -> Shift:
        before, after = map(Counter, self.values(path))
        gains = {
            value: round(after[value] / after.total() - before[value] / before.total(), 9)
            for value in before + after
        }
        old, new = min(gains, key=gains.__getitem__), max(gains, key=gains.__getitem__)
        return Shift(old, new, max(-gains[old], gains[new]))
