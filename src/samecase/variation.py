"""What varies by itself between two runs of one version, such as a time, an id or a duration.

Nothing here guesses what will vary. Two values are taken apart into tokens, and a token that the
baseline was seen to change is ignored: only at that place, and only while it keeps its shape and
stays near the baseline's own values.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from samecase.model.replies import TokenPair

MARK = "‹varies›"
"""In place of such a token, where two outputs are compared."""

_CLOCK = r"\d\d?[:时]\d\d(?:[:分]\d\d(?:\.\d+)?)?"
_TIME = rf"(?:\d{{4}}[-/年]\d\d?[-/月]\d\d?日?[T ]?)?{_CLOCK}"
_TOKEN = rf"{_TIME}|-?\d+\.\d+(?:e-?\d+)?|\d+(?=m?s\b)|[\w-]+|."
_NUMBER = r"-?\d+(\.\d+)?(e-?\d+)?"
_CLOCK_SLACK = 30
_HALF_A_DAY = 12 * 3600
_EPOCH_UNITS = (1, 1e3, 1e6, 1e9)
_SMALL_NUMBER = 100
_SHORTEST_ID = 4
_LARGEST_FIGURE = 1e6
"""A larger number is rather an id or a time."""


@cache
def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.DOTALL)


class Compared(NamedTuple):
    differences: list[TokenPair]
    other_shapes: list[str]
    """The paths at which the two differ by more than single tokens."""


def compare_tokens(old: Any, new: Any, scope: str = "") -> Compared:
    """Of two JSON values. `scope` keeps their places apart from those of other values."""
    found = Compared([], [])
    _compare(old, new, scope, "", found)
    return found


def _compare(old: Any, new: Any, scope: str, path: str, found: Compared) -> None:
    if type(old) is dict and type(new) is dict:
        # The order of keys counts, since a model reads a schema in that order.
        if list(old) != list(new):
            odd = sorted(old.keys() ^ new.keys())
            found.other_shapes.append(f"{path}.{odd[0]}".lstrip(".") if odd else path)
        for key in (key for key in old if key in new):
            _compare(old[key], new[key], scope, f"{path}.{key}".lstrip("."), found)
    elif type(old) is list and type(new) is list:
        if len(old) != len(new):
            found.other_shapes.append(path)
        for at, pair in enumerate(zip(old, new, strict=False)):
            _compare(*pair, scope, f"{path}[{at}]", found)
    elif old != new or (type(old) is bool) != (type(new) is bool):
        before, after = _tokens(old), _tokens(new)
        if before and len(before) == len(after) and (type(old) is str) == (type(new) is str):
            found.differences.extend(
                TokenPair(_place(scope, path, at, before), one, other)
                for at, (one, other) in enumerate(zip(before, after, strict=True))
                if one != other
            )
        else:
            found.other_shapes.append(path)


def _tokens(leaf: Any) -> list[str]:
    if type(leaf) is str:
        return _pattern(_TOKEN).findall(leaf)
    return [repr(leaf)] if type(leaf) in (int, float) else []


def _place(scope: str, path: str, at: int, tokens: Sequence[str]) -> str:
    return f"{scope} {path} {at}/{len(tokens)}"


def in_any_case(place: str) -> str:
    """Without its scope, which depends on the case."""
    return place.partition(" ")[2]


def path_of(place: str) -> str:
    return in_any_case(place).rpartition(" ")[0]


def is_whole_value(place: str) -> bool:
    return place.endswith(" 0/1")


def tokens_of(value: Any) -> dict[str, str]:
    """By place."""
    found: dict[str, str] = {}

    def note(place: str, token: str) -> bool:
        found[place] = token
        return False

    marked(value, note)
    return found


def marked(value: Any, is_ignored: Callable[[str, str], bool], path: str = "") -> Any:
    """With `MARK` in place of each token for whose place and text the function says so."""
    if type(value) is dict:
        return {k: marked(v, is_ignored, f"{path}.{k}".lstrip(".")) for k, v in value.items()}
    if type(value) is list:
        return [marked(item, is_ignored, f"{path}[{at}]") for at, item in enumerate(value)]
    tokens = _tokens(value)
    kept = [
        MARK if is_ignored(_place("", path, at, tokens), token) else token
        for at, token in enumerate(tokens)
    ]
    return value if kept == tokens else "".join(kept)


def without_times(text: str) -> str:
    """With `MARK` for each time and date. The control cannot show what tomorrow will change."""
    return _pattern(rf"{_TIME}(?:Z|[+-]\d\d:\d\d)?|\d{{4}}[-/年]\d\d?[-/月]\d\d?日?").sub(
        MARK, text
    )


def are_words(tokens: Iterable[str]) -> bool:
    """As against times, numbers and ids. Three words of one length are taken for ids too."""
    distinct = set(tokens)
    is_plain = all(
        not any(map(str.isdigit, token))
        and (len(token) == 1 or token in (token.lower(), token.upper(), token.title()))
        for token in distinct
    )
    lengths = set(map(len, distinct))
    return is_plain and not (len(distinct) > 2 and len(lengths) == 1 and min(lengths) > 5)


def have_one_shape(old: str, new: str) -> bool:
    return bool(_numbers([old, new])) or abs(len(old) - len(new)) <= 2


def are_amounts(old: str, new: str) -> bool:
    """Numbers that are no times, and too small to be ids."""
    numbers = _numbers([old, new])
    return bool(numbers and max(map(abs, numbers)) < _LARGEST_FIGURE)


def regrouped_ids(differences: Iterable[TokenPair]) -> set[str]:
    """The old ids of which one has become two, or two have become one."""
    pairs = {
        (old, new)
        for _, old, new in differences
        if len(old) >= _SHORTEST_ID and "." not in old and not _times([old])
    }
    olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    return {old for old, new in pairs if olds[old] > 1 or news[new] > 1}


class Variation:
    """The values that the baseline has shown at each place that varies, by case."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self._spreads: dict[str, float] = defaultdict(float)
        """For a number: the most that it has moved within any case. A duration may well repeat."""
        self._moved_in: dict[str, set[str]] = defaultdict(set)
        self._cases: set[str] = set()

    def learn(self, case_id: str, values: Mapping[str, Sequence[str]]) -> None:
        self._cases.add(case_id)
        for place, tokens in values.items():
            known = self._values[case_id].get(place, [])
            self._values[case_id][place] = every = list(dict.fromkeys([*known, *tokens]))
            if numbers := _numbers(every):
                key = in_any_case(place)
                self._spreads[key] = max(self._spreads[key], max(numbers) - min(numbers))
                self._moved_in[key].add(case_id)

    def varies(self, case_id: str, place: str) -> bool:
        return place in self._values[case_id] or bool(self._spreads.get(in_any_case(place)))

    def explains(
        self, case_id: str, difference: TokenPair, *, patience: float = 0.0, age: float = 0.0
    ) -> bool:
        """Whether the baseline, which gave the old token, might as well have given the new one.

        `patience` is how long a trial takes. `age` is how much earlier the new token was made.
        """
        place, old, new = difference
        spread = self._spreads.get(in_any_case(place), 0.0)
        if own := self._values[case_id].get(place):
            return _fits(new, [old, *own], spread, _CLOCK_SLACK + patience, age)
        pair = _numbers([old, new]) if spread else None
        if not pair or abs(pair[0] - pair[1]) > spread:
            return False
        # It has not moved in this case. A short duration seldom does, and an amount never.
        moves_in_most = 2 * len(self._moved_in[in_any_case(place)]) > len(self._cases)
        return moves_in_most or max(map(abs, pair)) < _SMALL_NUMBER


def _fits(token: str, seen: Sequence[str], spread: float, slack: float, age: float) -> bool:
    if token in seen:
        return True
    if times := _times([token, *seen]):
        (value, day, step), *others = times
        is_same_day = age < _HALF_A_DAY and any(day == other.day for other in others)
        is_near = any(abs(value + age - other.seconds) <= slack + step for other in others)
        return is_near and (is_same_day or age <= slack)
    if numbers := _numbers([token, *seen]):
        return _is_near(numbers[0], numbers[1:], spread)
    return not are_words(seen) and _has_their_letters(token, seen) and _has_their_shape(token, seen)


def _is_near(number: float, seen: Sequence[float], spread: float) -> bool:
    low, high = min(seen), max(seen)
    size = max(abs(low), abs(high))
    spread = max(spread, high - low)
    # A few durations may lie close together by chance.
    slack = max(3 * spread, min(20 * spread, size / 10))
    return low - slack <= number <= high + slack


def _has_their_letters(token: str, seen: Sequence[str]) -> bool:
    """So that `None` is not taken for a number, or for an id in hex."""
    start = len(_shared_start([token, *seen]))
    is_hex = _pattern(r"[\da-fA-F_-]*").fullmatch
    has_enough = sum(len(each) - start for each in seen) >= 2 * _SHORTEST_ID
    return bool(is_hex(token[start:])) or not (has_enough and all(is_hex(s[start:]) for s in seen))


def _has_their_shape(token: str, seen: Sequence[str]) -> bool:
    """Of an id. What all the baseline's share, such as `TKT-`, must stay."""
    parts, *theirs = (re.split(r"([-_])", each) for each in (token, *seen))
    if len(parts) > 1 and all(own[1::2] == parts[1::2] for own in theirs):
        columns = zip(parts[::2], *(own[::2] for own in theirs), strict=True)
        return all(
            part in others or (len(set(others)) > 1 and _has_their_length(part, others))
            for part, *others in columns
        )
    start = _shared_start(seen)
    letters = re.match(r"[A-Za-z]{3,}|[A-Z]+(?=[a-z\d]{5})|", start)
    return token.startswith(letters[0] if letters else "") and _has_their_length(token, seen)


def _shared_start(tokens: Sequence[str]) -> str:
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*tokens, strict=False))
    return "".join(letters[0] for letters in columns)


def _has_their_length(token: str, seen: Sequence[str]) -> bool:
    """A number may grow by a digit."""
    low, high = min(map(len, seen)), max(map(len, seen))
    room = low != high or all(each.isdigit() for each in (token, *seen))
    return low - room <= len(token) <= high + room


def _numbers(tokens: Sequence[str]) -> list[float] | None:
    if not all(map(_pattern(_NUMBER).fullmatch, tokens)):
        return None
    numbers = list(map(float, tokens))
    return numbers if all(map(math.isfinite, numbers)) else None


class _Time(NamedTuple):
    seconds: float
    day: object
    step: float
    """The smallest change that its form can show."""


def _times(tokens: Sequence[str]) -> list[_Time] | None:
    """If each is a time of day, a date with one, or a count from 1970 to about now."""
    if all(map(_pattern(_TIME).fullmatch, tokens)):
        try:
            return list(map(_written_time, tokens))
        except ValueError:
            return None
    numbers = _numbers(tokens) or [0]
    for unit in _EPOCH_UNITS:
        seconds = [number / unit for number in numbers]
        if (
            all(1.5e9 < each < 4e9 for each in seconds)
            and _spread(seconds[1:] or seconds) < _HALF_A_DAY
        ):
            return [_Time(each, each // 86_400, 1) for each in seconds]
    return None


def _spread(numbers: Sequence[float]) -> float:
    return max(numbers) - min(numbers)


def _written_time(token: str) -> _Time:
    parts: Iterator[str] = iter(re.findall(r"\d+(?:\.\d+)?", token))
    day, midnight = None, 0.0
    if not _pattern(_CLOCK).fullmatch(token):
        year, month, of_month = (int(next(parts)) for _ in range(3))
        day = datetime(year, month, of_month, tzinfo=UTC)
        midnight = day.timestamp()
    hours, minutes, *seconds = map(float, parts)
    return _Time(midnight + 3600 * hours + 60 * minutes + sum(seconds), day, 1 if seconds else 60)
