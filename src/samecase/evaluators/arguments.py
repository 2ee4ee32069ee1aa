"""Whether the value of a tool's argument is the one that a case names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from samecase.content import as_text, same
from samecase.evaluators.expecting import Unusable
from samecase.evaluators.wording import as_seen

_LIMITS = {"min", "max", "one_of", "regex"}
_NUMERAL = re.compile(r"[-+]?(\d+|\d{1,3}(,\d{3})+)?(\.\d+)?(?<=\d)([eE][-+]?\d{1,3})?", re.ASCII)


@dataclass(frozen=True)
class Matcher:
    """Its answers are true, false, or `None` for values that cannot be compared."""

    subset: bool = False
    ignore_case: bool = False
    numbers_as_text: bool = False
    is_wary: bool = False
    """For what is forbidden: whatever a tool might take for that value matches it."""

    def matches(self, wanted: Any, given: Any) -> bool | None:
        if same(wanted, given):
            return True
        if self.is_wary and isinstance(given, list) and not isinstance(wanted, list):
            return _any(self.matches(wanted, item) for item in given)
        if isinstance(wanted, dict) and wanted and wanted.keys() <= _LIMITS:
            return all_of(self._is_within(name, limit, given) for name, limit in wanted.items())
        if isinstance(wanted, dict) and isinstance(given, dict):
            if not (
                wanted.keys() <= given.keys() if self.subset else wanted.keys() == given.keys()
            ):
                return False
            return all_of(self.matches(item, given[key]) for key, item in wanted.items())
        if isinstance(wanted, list) and isinstance(given, list):
            return len(wanted) == len(given) and all_of(map(self.matches, wanted, given))
        if self.is_wary and isinstance(wanted, dict | list) and isinstance(given, str):
            return None  # It may be JSON that the tool parses.
        return self._is_equal(wanted, given)

    def _is_equal(self, wanted: Any, given: Any) -> bool:
        if isinstance(wanted, str) and isinstance(given, str):
            if self.is_wary:
                wanted, given = as_seen(wanted).strip(), as_seen(given).strip()
            fold = str.casefold if self.ignore_case else str
            return fold(wanted) == fold(given)
        if self.is_wary and isinstance(wanted, bool):
            words = ("true", "1", "yes", "on") if wanted else ("false", "0", "no", "off")
            return as_text(given).strip().lower() in words
        number = _number(wanted)
        return self.numbers_as_text and number is not None and number == _number(given)

    def _is_within(self, name: str, limit: Any, given: Any) -> bool | None:
        if name == "one_of":
            if not isinstance(limit, list):
                raise Unusable("one_of must be a list")
            return _any(self.matches(choice, given) for choice in limit)
        if given is None:
            return False
        if name == "regex":
            return self._fits_pattern(limit, given)
        if (bound := _number(limit)) is not None:
            is_read = self.numbers_as_text or isinstance(given, str) == isinstance(limit, str)
            if not is_read or (value := _number(given)) is None:
                return None
            return value >= bound if name == "min" else value <= bound
        if not (isinstance(limit, str) and isinstance(given, str)):
            return None
        return given >= limit if name == "min" else given <= limit

    def _fits_pattern(self, pattern: Any, given: Any) -> bool | None:
        if not isinstance(given, str) and not (self.numbers_as_text and _number(given) is not None):
            return None
        flags = (re.IGNORECASE if self.ignore_case else 0) | (re.DOTALL if self.is_wary else 0)
        try:
            return re.fullmatch(pattern, as_text(given), flags) is not None
        except (re.error, TypeError) as error:
            raise Unusable(f"{pattern} is no regular expression: {error}") from None


def all_of(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True


def _any(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return True if True in found else None if None in found else False


def _number(value: Any) -> Decimal | None:
    text = as_seen(as_text(value)).strip()
    return Decimal(text.replace(",", "")) if _NUMERAL.fullmatch(text) else None
