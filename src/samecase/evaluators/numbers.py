"""The evaluator `number`, and the ways in which a text may write one."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import Field

from samecase.content import each, excerpt
from samecase.errors import some
from samecase.evaluators.base import PASS, fail
from samecase.evaluators.expecting import OnOutput, Unusable
from samecase.evaluators.wording import as_seen, text_of
from samecase.model import Score, Tolerance
from samecase.model.rules import Change

_POWERS = {
    "%": -2,
    "percent": -2,
    "per cent": -2,
    "‰": -3,
    "百分之": -2,
    "千分之": -3,
    "万分之": -4,
    "百": 2,
    "千": 3,
    "万": 4,
    "十万": 5,
    "百万": 6,
    "千万": 7,
    "亿": 8,
    "十亿": 9,
    "百亿": 10,
    "千亿": 11,
    "万亿": 12,
    "hundred": 2,
    "thousand": 3,
    "million": 6,
    "billion": 9,
    "trillion": 12,
    "k": 3,
    "m": 6,
    "mn": 6,
    "b": 9,
    "bn": 9,
}
_CURRENCY = r"(?:[A-Z]{0,3}[$¥€£₩₹]|RMB|CNY|NTD|TWD|HKD|USD|EUR|GBP|JPY|SGD|KRW|AUD|CAD|Rs\.?) ?"
_EXPONENT = r"\^-?\d{1,3}(?!\d)|⁻?[⁰¹²³⁴-⁹]{1,3}"
_NUMBER = re.compile(
    rf"""
    (?<![\w.]) (?<![A-Za-z]-)                # ORD-1001 and A1 are ids.
    (?P<minus> -|负|零下|(?i:minus|negative)\ )?
    (?P<share> [百千万]分之)?
    (?P<currency> {_CURRENCY.replace(" ", "[ ]")})?
    (?P<inner_minus> (?<=[$¥€£₩₹])-)?
    (?:
        (?:(?P<whole>\d+)\ ?)? (?P<sign_of_fraction>[¼-¾⅐-⅞])
      | (?<!/) (?:(?P<mixed>\d+)\ )? (?P<over>\d+)[/⁄](?P<under>[1-9]\d*) (?![/\d]|[.,]\d)
      | (?P<european>\d{{1,3}}(?:\.\d{{3}})+,\d+)
      | (?P<digits>
            \d{{1,3}} (?:,\d\d)* (?:[,']\d{{3}})+ (?!\d) (?:\.\d+)?
          | (?:\d+(?:\.\d+)?|\.\d+) (?:[eE][-+]?\d{{1,3}}(?!\d))?
        )
        (?: \ ?[×x*]\ ?10 (?P<scale>{_EXPONENT}) | (?P<power>{_EXPONENT}) )?
    )
    (?: \ ?[多余个]? (?P<unit>
        [%‰] | [十百千]?[万亿]亿? | 百(?!分|帕) | 千(?![克米瓦卡焦赫伏帕升]|字节)
      | (?:(?i:per\ ?cent|hundred|thousand|[mb]illion|trillion|mn|bn|k)|M|B) (?![A-Za-z])
    ))?
    """,
    re.ASCII | re.VERBOSE,
)
_NO_NUMBERS = re.compile(
    r"""(?<!\d)(?:
        \d{4}[-/]\d\d?[-/]\d\d?T? | \d\d?/\d\d?/\d{4}                # Dates
      | (?:\d{4}年|\d\d?月) (?:\d\d?月)? (?:\d\d?[日号])?
      | \d\d?(?::\d\d)+ (?:\.\d+)?                                   # Times
      | \d+(?:\.\d+){2,}(?!,?\d) | \d+(?:-\d+){2,}                  # Versions and phones
    )""",
    re.ASCII | re.VERBOSE,
)
# With plain spaces, "1 200" could be two numbers. "1 000" and "1 200 300" could hardly be.
_SPACED_THOUSANDS = re.compile(
    r"(?<![\d.])\d{1,3}(?:(?:[\xa0\u2009\u202f]\d{3})+|(?: \d{3}){2,}| 0\d\d)(?!\d)"
)
_END_OF_RANGE = re.compile(r"\d[%‰]?([^\d\s,;、。:=(]{0,2})\Z")
_SIMPLIFIED = str.maketrans("萬億負號個餘", "万亿负号个余")


class Numeral(NamedTuple):
    value: Decimal
    start: int
    end: int


def with_plain_numbers(text: str) -> str:
    """The text as it is seen, in the form that `numerals` reads."""
    text = _SPACED_THOUSANDS.sub(lambda found: re.sub(r"\s", ",", found[0]), text)
    # A Chinese comma between digits ends a number.
    return as_seen(re.sub(r"(?<=\d)，(?=\d)", "、", text).translate(_SIMPLIFIED))


def numbers_in(value: Any) -> list[Decimal]:
    """In order, without those of dates, times and ids."""
    return [numeral.value for numeral in numerals(with_plain_numbers(text_of(value)))]


def numerals(text: str) -> list[Numeral]:
    found: list[Numeral] = []
    last_power = 0
    for match, power in _matches(text):
        value, start = _size(match).scaleb(power), match.start()
        is_attached = bool(found) and found[-1].end == start and not match["minus"]
        if is_attached and last_power >= 3 and power < last_power:
            is_short = not power and len(match[0]) == 1  # 3万2 is 32,000.
            rest = value.scaleb(last_power - 1) if is_short else value
            head = found.pop()
            value, start = head.value + rest.copy_sign(head.value), head.start
        elif match["minus"] == "-" and _is_in_a_range(text, match, found):
            start += 1
        elif match["minus"] or match["inner_minus"]:
            value = -value
        elif match["currency"]:
            start = match.end("currency")
        found.append(Numeral(value, start, match.end()))
        last_power = power
    return found


def _is_in_a_range(text: str, match: re.Match[str], earlier: list[Numeral]) -> bool:
    """As in 3-5 and 3天-5天, but not in 第3季度-11%."""
    if not (before := _END_OF_RANGE.search(text, max(0, match.start() - 3), match.start())):
        return False
    is_attached = bool(earlier) and earlier[-1].end == match.start()
    return is_attached or text.startswith(before[1], match.end())


def _matches(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each with the power of ten that its words add."""
    for match in _NUMBER.finditer(_NO_NUMBERS.sub(lambda found: "\0" * len(found[0]), text)):
        yield match, _POWERS.get((match["unit"] or match["share"] or "").lower(), 0)


def _size(match: re.Match[str]) -> Decimal:
    if sign := match["sign_of_fraction"]:
        over, under = map(Decimal, unicodedata.normalize("NFKC", sign).split("⁄"))
        return Decimal(match["whole"] or 0) + over / under
    if match["over"]:
        return Decimal(match["mixed"] or 0) + Decimal(match["over"]) / Decimal(match["under"])
    if match["european"]:
        return Decimal(match["european"].replace(".", "").replace(",", "."))
    size = Decimal(re.sub("[,']", "", match["digits"]))
    if match["scale"]:
        return size.scaleb(_exponent(match["scale"]))
    return size ** _exponent(match["power"]) if match["power"] and size else size


def _exponent(written: str) -> int:
    return int(as_seen(unicodedata.normalize("NFKC", written)).lstrip("^"))


class Number(OnOutput):
    """The output states each expected number. 12% is 0.12."""

    use: Literal["number"]
    tolerance: Change = Field(0.0, description='In its units, or a share of it such as "1%".')
    which: Literal["any", "first", "last"] = Field("any", description="Of the numbers in a text.")

    def check(self, expected: Any, actual: Any) -> Score:
        found = numbers_in(actual)
        found = {"any": found, "first": found[:1], "last": found[-1:]}[self.which]
        amount, is_relative = Tolerance.parse(self.tolerance)
        for written in each(expected):
            if len(wanted := numbers_in(written)) != 1:
                raise Unusable(f"{excerpt(written, 60)} is not one number")
            slack = Decimal(str(amount)) * (abs(wanted[0]) if is_relative else 1)
            if not any(abs(number - wanted[0]) <= slack for number in found):
                stated = some([f"{number.normalize():f}" for number in found]) or "no number"
                within = f" ± {self.tolerance}" if amount else ""
                return fail(f"expected {written}{within}, and it states {stated}")
        return PASS
