"""Outputs and tool calls taken apart, so that a field that varies hides none that has changed."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import groupby
from operator import and_
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from samecase.content import as_text, decoded, pick
from samecase.model import Case, Metric, ToolCall, Trial
from samecase.variation import MARK

Path = tuple[str, ...]
"""The keys that lead to a field. `ITEMS` stands for every item of a list."""
Fields = dict[Path, str]
"""Each field's value as JSON, in which equal values are equal texts."""
Call = tuple[str, str]
"""A tool's name, and its arguments as JSON."""

ITEMS = "[]"
JSON_TEXT = "(JSON)"
"""Among the keys: what follows is inside a text that holds JSON."""
CRASH: Path = ("(task)",)
TOOLS: Path = ("tool calls",)
"""Their names. Their arguments and results are below it, as are the numbers that writes send."""
MISSING, FAILED, TEXT, NUMBER = "(missing)", "(failed)", "(text)", "(a number)"
ANY_VALUE = "(a value)"
WHOLE_OUTPUT = Metric("")

_DEEPEST = 8
_LONGEST_LABEL = 64
_LARGEST_LABEL = 9
_DIGITS = 12
_MOST_DESCRIBED = 8
_PROSE = r"(\S+\s+){3}|[\u2e80-\ud7ff].{11}|[。！？]"  # Slow to compile, and seldom used.
_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def fields_of(trial: Trial, metric: Metric = WHOLE_OUTPUT, last: Iterable[Call] = ()) -> Fields:
    """Those that the metric looks at. The calls in `last` are numbered after a tool's others."""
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
    fields = {
        path: value for place, part in parts.items() for path, value in _picked(part, place, metric)
    }
    if metric.compares_tools and trial.tools is not UNSET:
        fields |= _of_tools(trial.tools, metric, Counter(last))
        fields |= _picked(trial.sent_numbers, TOOLS, metric) if trial.sent_numbers else ()
    if metric.ignored:
        return {path: value for path, value in fields.items() if not _is_ignored(path, metric)}
    return fields


def _identity(call: ToolCall) -> Call:
    return call.name, _as_json(call.input)


def _of_tools(calls: Sequence[ToolCall], metric: Metric, last: Counter[Call]) -> Fields:
    """Calls that run side by side start in any order, so that is left out."""

    def place(call: ToolCall) -> tuple[str, bool, Call]:
        last[own := _identity(call)] -= 1
        return call.name, last[own] >= 0, own

    ordered = sorted(calls, key=place)
    counts = Counter(call.name for call in ordered).items()
    names = ", ".join(name if times == 1 else f"{name}×{times}" for name, times in counts)
    fields = {TOOLS: _as_json(names or "none")}
    for name, own in groupby(ordered, key=lambda call: call.name):
        for number, call in enumerate(own, 1):
            parts = {"arguments": call.input, "result": call.error or call.output}
            fields |= _picked(parts, (*TOOLS, name if number == 1 else f"{name} {number}"), metric)
    return fields


def _is_ignored(path: Path, metric: Metric) -> bool:
    keys = [key for key in path if key not in (ITEMS, JSON_TEXT)]
    keys = keys[1:] if keys and re.fullmatch(r"turn \d+", keys[0]) else keys
    name = ".".join(keys)
    return any(f"{name}.".startswith(f"{each.replace(ITEMS, '')}.") for each in metric.ignored)


def expected_fields(case: Case, metric: Metric) -> Fields:
    is_for_the_output = case.has_expectation and not (case.is_conversation or metric.reads_state)
    return dict(_picked(case.expected_output, (), metric)) if is_for_the_output else {}


def _picked(value: Any, place: Path, metric: Metric) -> Iterator[tuple[Path, str]]:
    field = metric.field
    if (part := pick(value, field)) is not UNSET:
        start = (*place, *field.split(".")) if field else place
        for path, leaf in _leaves(_plain(part, in_any_order=metric.ignores_order), start):
            yield path, _as_json(leaf)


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


def _plain(value: Any, *, in_any_order: bool = False) -> Any:
    """Equal values get one form: 1.0 is 1, 0.1 + 0.2 is 0.3, and JSON in a text is read."""
    if type(value) is float:
        rounded = value if value.is_integer() else float(f"{value:.{_DIGITS}g}")
        return int(rounded) if rounded.is_integer() else rounded
    if type(value) is dict:
        return {key: _plain(item, in_any_order=in_any_order) for key, item in value.items()}
    if type(value) is list:
        items = [_plain(item, in_any_order=in_any_order) for item in value]
        return sorted(items, key=_as_json) if in_any_order else items
    if type(value) is str and value[:1] in ("{", "[") and (read := decoded(value)) is not value:
        return {JSON_TEXT: _plain(read, in_any_order=in_any_order)}
    return value


def places_in(source: Any, value: str, path: Path = ()) -> Iterator[Path]:
    """Where other JSON data has a field's value."""
    if _as_json(_plain(source)) == value:
        yield path
    elif type(source) in (dict, list):
        for key, part in source.items() if type(source) is dict else enumerate(source):
            yield from places_in(part, value, (*path, str(key)))


def name_of(path: Path) -> str:
    keys = (key for key in path if key != JSON_TEXT)
    return ".".join(keys).replace(f".{ITEMS}", ITEMS) or "output"


def is_of_a_tool(path: Path) -> bool:
    return path[:1] == TOOLS


def is_prose(text: str) -> bool:
    return re.search(_PROSE, text) is not None


def value_at(fields: Fields, path: Path) -> str:
    return fields.get(path) or fields.get(CRASH, MISSING)


class Shift(NamedTuple):
    """The value that a field has most lost, the one that it has most gained, and by what share."""

    old: str
    new: str
    size: float

    @property
    def hides_a_value(self) -> bool:
        """A time or an id is marked as varying by itself on one side, and has left that range."""
        return self.old.count(MARK) != self.new.count(MARK)

    @property
    def shown(self) -> tuple[str, str]:
        old, new = _shown(self.old), _shown(self.new)
        # The text "1" and the number 1 must not read alike.
        return (self.old, self.new) if old == new != TEXT else (old, new)

    @property
    def kind(self) -> tuple[str, str]:
        """The same for all the cases that make one group."""
        if (self.old == MISSING) != (self.new == MISSING) and FAILED not in self:
            return (MISSING, ANY_VALUE) if self.old == MISSING else (ANY_VALUE, MISSING)
        if self.hides_a_value and not {TEXT, FAILED} & set(self.shown):
            return ANY_VALUE, ANY_VALUE
        values = [json.loads(value) for value in self[:2] if value not in (MISSING, FAILED)]
        are_numbers = len(values) == 2 and all(type(each) in (int, float) for each in values)
        # A small whole number is rather a label, such as a priority.
        if are_numbers and any(type(n) is float or abs(n) > _LARGEST_LABEL for n in values):
            return NUMBER, NUMBER
        return self.shown


def _shown(value: str) -> str:
    if value in (MISSING, FAILED):
        return value
    text = as_text(json.loads(value))
    is_a_list = re.fullmatch(r"[\w.×-]+(, [\w.×-]+)+", text, re.ASCII)
    if not is_a_list and (len(text) > _LONGEST_LABEL or (value[0] == '"' and is_prose(text))):
        return TEXT
    return text if text and text == text.strip() else value


def describe(field: str, old: str, new: str) -> str:
    if field == name_of(CRASH):
        return "the task now fails" if new == FAILED else "the task no longer fails"
    said = {
        (TEXT, TEXT): "reworded",
        (NUMBER, NUMBER): "another number",
        (ANY_VALUE, ANY_VALUE): "another value",
        (MISSING, ANY_VALUE): "a new field",
        (ANY_VALUE, MISSING): "the field is gone",
    }
    return f"{field}: {said.get((old, new), f'{old} → {new}')}"


def without_details(shifts: dict[Path, Shift]) -> dict[Path, Shift]:
    """Other tools stand for their arguments and results."""
    if TOOLS not in shifts:
        return shifts
    return {
        path: shift for path, shift in shifts.items() if path == TOOLS or not is_of_a_tool(path)
    }


def _writes_to_leave_out(before: Sequence[Trial], after: Sequence[Trial]) -> set[str]:
    """A write that only one side sends is for the guard `tools` to judge.

    After another request to the model, a write may hold no more than another count of tokens.
    """
    old, new = ({write for t in side for write in t.sent_numbers or ()} for side in (before, after))
    if not (old or new):
        return set()
    asked = [{frozenset(t.requests.origins) for t in side} for side in (before, after)]
    return old | new if asked[0].isdisjoint(asked[1]) else old ^ new


class Outputs:
    """Some trials of one case, on both sides."""

    def __init__(self, before: Sequence[Fields], after: Sequence[Fields]) -> None:
        self.sides = before, after

    @classmethod
    def of(
        cls,
        before: Iterable[Trial],
        after: Iterable[Trial],
        metric: Metric,
        last: Sequence[Call] = (),
    ) -> "Outputs":
        sides = list(before), list(after)
        if metric.compares_tools and any(t.tools is UNSET for side in sides for t in side):
            metric = replace(metric, ignored=(*metric.ignored, *TOOLS))
        elif writes := _writes_to_leave_out(*sides):
            names = (name_of((*TOOLS, write)) for write in writes)
            metric = replace(metric, ignored=(*metric.ignored, *names))
        return cls(*([fields_of(trial, metric, last) for trial in side] for side in sides))

    @classmethod
    def aligned(cls, before: Sequence[Trial], after: Sequence[Trial], metric: Metric) -> "Outputs":
        """For people: one other call among many moves none of the rest.

        Its paths hold for these trials alone, so no fresh trial can confirm them.
        """
        calls = [Counter(map(_identity, trial.tools or ())) for trial in (*before, *after)]
        return cls.of(before, after, metric, list(reduce(and_, calls).elements()) if calls else ())

    def values(self, path: Path) -> tuple[list[str], list[str]]:
        before, after = ([value_at(fields, path) for fields in side] for side in self.sides)
        return before, after

    def always_varies(self, path: Path) -> bool:
        before, after = self.values(path)
        is_repeated = min(len(before), len(after)) > 1
        return is_repeated and len({*before, *after}) == len(before) + len(after)

    def share_no_value(self, path: Path) -> bool:
        before, after = self.values(path)
        return set(before).isdisjoint(after)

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
        return {CRASH: clearest[CRASH]} if CRASH in clearest else without_details(clearest)

    @property
    def description(self) -> str:
        """Of the changes, or else of the free text."""
        kinds = {path: shift.kind for path, shift in self.changes.items()}
        kinds = kinds or dict.fromkeys(self.shifts, (TEXT, TEXT))
        said = [describe(name_of(path), *kind) for path, kind in kinds.items()]
        rest = [f"and {len(said) - _MOST_DESCRIBED:,} more"] if said[_MOST_DESCRIBED:] else []
        return "; ".join(said[:_MOST_DESCRIBED] + rest)

    @property
    def names_its_values(self) -> bool:
        """Whether the description does."""
        kinds = {value for shift in self.changes.values() for value in shift.kind}
        is_whole = 0 < len(self.changes) <= _MOST_DESCRIBED
        return is_whole and kinds.isdisjoint([TEXT, NUMBER, ANY_VALUE])

    def _shift(self, path: Path) -> Shift:
        before, after = map(Counter, self.values(path))
        gains = {
            value: round(after[value] / after.total() - before[value] / before.total(), 9)
            for value in before + after
        }
        old, new = min(gains, key=gains.__getitem__), max(gains, key=gains.__getitem__)
        return Shift(old, new, max(-gains[old], gains[new]))
