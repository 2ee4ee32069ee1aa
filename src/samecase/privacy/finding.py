"""Finds e-mail addresses, phone, card and national id numbers, and keys, and takes them out."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from samecase.privacy.credentials import credentials, is_credential

Kind = Literal["email", "phone", "card", "national_id", "api_key"]

# Full-width forms, spaces and dashes to ASCII, one for one, so that positions hold.
_NARROW = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "\u3000\u00a0\u202f"), ord(" ")),
    **dict.fromkeys(range(0x2010, 0x2014), ord("-")),
}
# With `re.ASCII` a Chinese character is no part of a word, so none of these needs spaces around it.
_EMAIL = re.compile(r"[\w.%+-]{1,64}(?:@|%40)(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}", re.ASCII)
_TAIWAN_ID = re.compile(r"(?<![A-Za-z0-9])[A-Za-z][1289]\d{8}(?![A-Za-z0-9])", re.ASCII)
_MAINLAND_ID = re.compile(r"[1-8]\d{5}(19|20)\d\d[01]\d[0-3]\d{4}[\dX]")
_US_SSN = re.compile(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}")
_DIGIT_GROUP = re.compile(r"\d+(?:(?<=\d{17})[Xx])?", re.ASCII)
_NUMBER = re.compile(r"\(?\+?\d(?:(?:[ .-]|\) ?-?| ?\()?\d)*(?:(?<=\d{17})[Xx])?", re.ASCII)
# A UUID, a long hexadecimal text, or one in which letters and digits take turns.
_RANDOM_ID = re.compile(
    r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{16,}"
    r"|(?=\d*(?:[a-z]++\d++){2}[a-z])[0-9a-z]{16,})(?![0-9a-z])",
    re.ASCII | re.IGNORECASE,
)
_CARD_ISSUER = re.compile(r"4|5[1-5]|2[2-7]|3[04-8]|6[0245]")
_BEFORE_AN_ORDER = re.compile(
    r"(?:(?:order|invoice|tracking|sku)s?|[订运]单|[訂運]單|单号|單號|流水|交易"
    r"|(?<![证證件机機话話卡])(?:编号|編號))"
    r"(?:[ _.-]?(?:ids?|no\.?|numbers?|号码?|號碼?))?(?:是|为|為| is)?"
    # The next clause may well begin with a phone number.
    r"[^\w+(.,;!?。]{0,4}$"
    r"|(?<![a-z])(?!tel|phone|mobile|cell|call|fax|qq|wx|vx|card|visa|id|ssn)[a-z]{2,5}[-_]?$",
    re.IGNORECASE,
)
_PHONE = r"phone|mobile|(?<!o)tel(?!l)|电话|電話|手机|手機"  # Not "hotel", nor "tell".
_BEFORE_A_PHONE = re.compile(rf"{_PHONE}|call", re.IGNORECASE)
_PERSONAL_FIELD = re.compile(rf"{_PHONE}|card|ssn|national|卡|身[份分]", re.IGNORECASE)
_MOST_GROUPS = 6
_LOOK_BACK = 24


class Finding(NamedTuple):
    kind: Kind
    start: int
    end: int
    identity: str
    """The same for one value, however it is written."""


def find(text: str, field: str = "") -> list[Finding]:
    """In order, and never overlapping. `field` is the key that the text stands under."""
    if text and is_credential(field):
        return [Finding("api_key", 0, len(text), text)]
    text = text.translate(_NARROW)
    found: list[Finding] = []
    numbers = [*_taiwan_ids(text), *_numbers(text, field)]
    ids = [match.span() for match in _RANDOM_ID.finditer(text)] if numbers else []
    numbers = [each for each in numbers if not any(a <= each.start < b for a, b in ids)]
    candidates = [*_keys(text), *_emails(text), *numbers]
    for finding in sorted(candidates, key=lambda f: (f.start, -f.end)):
        if not found or finding.start >= found[-1].end:
            found.append(finding)
    return found


def is_searched(value: Any, field: str) -> bool:
    """A JSON number is searched only under a telling key: most long ones are sums or times."""
    return isinstance(value, str) or (type(value) is int and bool(_PERSONAL_FIELD.search(field)))


def field_of(key: str, parent: str) -> str:
    """`id` and `number` say what they are only with the key above them."""
    return f"{parent}_{key}" if key in ("id", "number") else key


def find_in_data(value: Any, field: str = "") -> Iterator[Finding]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from find(key)
            yield from find_in_data(item, field_of(key, field))
    elif isinstance(value, list):
        for item in value:
            yield from find_in_data(item, field)
    elif is_searched(value, field):
        yield from find(str(value), field)


def _keys(text: str) -> Iterator[Finding]:
    for start, end in credentials(text):
        yield Finding("api_key", start, end, text[start:end])


def _emails(text: str) -> Iterator[Finding]:
    for match in _EMAIL.finditer(text) if "@" in text or "%40" in text else ():
        yield Finding("email", *match.span(), match[0].lower().replace("%40", "@"))


def _taiwan_ids(text: str) -> Iterator[Finding]:
    for match in _TAIWAN_ID.finditer(text):
        letter, digits = match[0][0].upper(), match[0][1:]
        area = 10 + "ABCDEFGHJKLMNPQRSTUVXYWZIO".index(letter)
        weighted = sum(w * int(d) for w, d in zip((8, 7, 6, 5, 4, 3, 2, 1, 1), digits, strict=True))
        if (area // 10 + 9 * (area % 10) + weighted) % 10 == 0:
            yield Finding("national_id", *match.span(), match[0].upper())


def _numbers(text: str, field: str) -> Iterator[Finding]:
    for run in _NUMBER.finditer(text):
        if len(run[0]) < 8:
            continue
        before = f"{field}: {text[max(0, run.start() - _LOOK_BACK) : run.start()]}"
        is_an_order = _BEFORE_AN_ORDER.search(before) is not None
        # One run may hold several numbers, or a number and a date: try its groups, longest first.
        groups = [match.span() for match in _DIGIT_GROUP.finditer(text, *run.span())]
        for first in range(int(is_an_order), len(groups)):
            start = groups[first][0] if first else run.start()
            for _, end in reversed(groups[first : first + _MOST_GROUPS]):
                is_decimal = run[0].count(".") == 1 and "." in text[max(start - 1, 0) : end + 1]
                if not is_decimal and (known := _classified(text[start:end], before)):
                    yield Finding(known[0], start, end, known[1])
                    break


def _classified(written: str, before: str) -> tuple[Kind, str] | None:
    digits = re.sub(r"[^\dX]", "", written.upper())
    if _MAINLAND_ID.fullmatch(digits) and _passes_mod_11(digits):
        return "national_id", digits
    if _US_SSN.fullmatch(written):
        return "national_id", digits
    is_card_shaped = 14 <= len(digits) <= 19 and re.fullmatch(r"\d{4}[\d -]+", written)
    if is_card_shaped and _CARD_ISSUER.match(digits) and _passes_luhn(digits):
        return "card", digits
    if 8 <= len(digits) <= 15 and (phone := _phone(written, before)):
        return "phone", phone
    return None


def _passes_mod_11(digits: str) -> bool:
    """The check of GB 11643, for a mainland id. X stands for ten."""
    values = (10 if digit == "X" else int(digit) for digit in reversed(digits))
    return bool(sum(value * 2**at for at, value in enumerate(values)) % 11 == 1)


def _passes_luhn(digits: str) -> bool:
    """From the right, every second digit is doubled. All the digits then add up to a ten."""
    doubled = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(digits)))
    return sum(value // 10 + value % 10 for value in doubled) % 10 == 0


def _phone(written: str, before: str) -> str | None:
    import phonenumbers

    is_named = _BEFORE_A_PHONE.search(before) is not None
    shapes = {
        "TW": r"\(?(\+|0|886)",
        "CN": r"\(?0|(86\D?)?1[3-9]\d\D?\d{4}\D?\d{4}$",
        "US": r"" if is_named else r"(1\D)?\(?\d{3}\D{1,2}\d{3}\D\d{4}$",
    }
    for region, shape in shapes.items():
        if not re.match(shape, written):
            continue
        try:
            number = phonenumbers.parse(written, region)
        except phonenumbers.NumberParseException:
            continue
        # A number that is written as a phone's counts even if no such line exists.
        is_formatted = region == "US" or "+" in written
        check = phonenumbers.is_possible_number if is_formatted else phonenumbers.is_valid_number
        if check(number) and len(str(number.national_number)) >= 8:
            return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    return None


class Removal(Struct, frozen=True):
    kind: Kind
    place: str
    placeholder: str


class Redactor:
    """One value gets one placeholder wherever it stands.

    Placeholders are counted, not hashed: the hash of a phone number is undone by trying them all.
    """

    def __init__(self) -> None:
        self.removals: list[Removal] = []
        self._seen: dict[Kind, dict[str, int]] = {}

    def redact(self, value: Any, place: str, field: str = "") -> Any:
        if isinstance(value, dict):
            keys = [self._text(key, f"a key of {place}", "") for key in value]
            pairs = zip(keys, value.values(), strict=True)
            return {
                key: self.redact(item, f"{place}.{key}", field_of(key, field))
                for key, item in pairs
            }
        if isinstance(value, list):
            return [self.redact(item, f"{place}[{at}]", field) for at, item in enumerate(value)]
        if not is_searched(value, field):
            return value
        text = self._text(str(value), place, field)
        return value if text == str(value) else text

    def _text(self, text: str, place: str, field: str) -> str:
        parts, at = [], 0
        for finding in find(text, field):
            seen = self._seen.setdefault(finding.kind, {})
            number = seen.setdefault(finding.identity, len(seen) + 1)
            placeholder = f"[{finding.kind.upper()}_{number}]"
            self.removals.append(Removal(finding.kind, place, placeholder))
            parts += [text[at : finding.start], placeholder]
            at = finding.end
        return "".join(parts) + text[at:]
