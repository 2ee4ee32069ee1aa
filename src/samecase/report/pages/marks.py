"""Values made ready to read."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

from samecase.content import decoded, same, sentences
from samecase.model.blame import Blame, Cause

# A number, a word, or else one character, since Chinese has no spaces to go by.
_TOKEN = re.compile(r"\d+(?:\.\d+)+|[A-Za-z0-9_]+|\s+|.", re.DOTALL)
_BASE64 = re.compile(r"(?<=base64,)[A-Za-z0-9+/=]{1000,}")
_FEW_TOKENS = 300
_MOST_TOKENS = 1500
_LONGEST_VALUE = 50_000
_LINE = 64
_DEEPEST = 20

Part = tuple[str, bool]


def pretty(value: Any, length: int = _LONGEST_VALUE) -> str:
    """Text as it is, and JSON with each list or object on one line if it fits."""
    text = _whole(value)
    return text[:length] + _rest(text, length)


def excerpt(value: Any, against: Sequence[Any], length: int) -> list[Part]:
    """The marked parts of a value. A long one starts near its first difference from the other."""
    if not against:
        return [(pretty(value, length), False)]
    text, other, lead = _whole(value), _whole(against[0]), length // 4
    if text != other and max(len(text), len(other)) > length:
        shared = _shared(text, other)
        if shared > length - lead:
            text, other = f"…{text[shared - lead :]}", f"…{other[shared - lead :]}"
    return [*marked(text[:length], other[:length]), (_rest(text, length), False)]


def _whole(value: Any) -> str:
    text = value if isinstance(value, str) else _laid_out(value, 0)
    return _BASE64.sub(lambda match: f"{match[0][:40]}… ({len(match[0]):,} characters)", text)


def _rest(text: str, length: int) -> str:
    return f"… ({len(text) - length:,} more characters)" if len(text) > length else ""


class Field(NamedTuple):
    path: tuple[str, ...]
    value: Any
    against: list[Any]
    """The other side's value at that path, if it has one."""


def differing_fields(
    value: Any, against: list[Any], length: int, path: tuple[str, ...] = ()
) -> list[Field]:
    """Opens the lists and objects in which JSON would hide a text's lines, or be cut short."""
    texts = [json.dumps(side, ensure_ascii=False) for side in (value, *against)]
    fields = []
    if len(path) < _DEEPEST and any("\\n" in text or len(text) > length for text in texts):
        others = _items(against[0]) if against else {}
        for key, item in _items(value).items():
            twin = [others[key]] if key in others else []
            if not (twin and same(item, twin[0])):
                fields += differing_fields(item, twin, length, (*path, key))
    return fields or [Field(path, value, against)]


def _items(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(at): item for at, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _laid_out(value: Any, depth: int) -> str:
    line = json.dumps(value, ensure_ascii=False)
    if (
        not isinstance(value, dict | list)
        or not value
        or len(line) + 4 * depth <= _LINE
        or depth > _DEEPEST
    ):
        return line
    if isinstance(value, dict):
        pairs = ((_laid_out(key, 0), _laid_out(item, depth + 1)) for key, item in value.items())
        items = [f"{k}:\n{v}".replace("\n", "\n  ") if "\n" in v else f"{k}: {v}" for k, v in pairs]
    else:
        items = [_laid_out(item, depth + 1) for item in value]
    return line[0] + ",\n".join(items).replace("\n", "\n ") + line[-1]


def marked(text: str, other: str) -> list[Part]:
    """The parts of a text, each with whether the other text lacks it."""
    if text == other:
        return [(text, False)]
    ours, theirs = _TOKEN.findall(text), _TOKEN.findall(other)
    # The ends that they share are set aside, or repeated lines would be matched out of step.
    start = _shared(ours, theirs)
    end = _shared(ours[start:][::-1], theirs[start:][::-1])
    head, tail = "".join(ours[:start]), "".join(ours[len(ours) - end :])
    ours, theirs = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    if max(len(ours), len(theirs)) > _MOST_TOKENS:
        # Matching takes quadratic time, so a long text, such as a prompt, goes by whole lines.
        known = {*other.splitlines(), *"".join(theirs).splitlines()}
        lines = "".join(ours).splitlines(True)
        parts = [(line, line.rstrip("\r\n") not in known) for line in lines]
    elif len(ours) > _FEW_TOKENS:
        parts = list(_matched_by_line("".join(ours), "".join(theirs)))
    else:
        parts = list(_matched(ours, theirs))
    parts = [part for part in [(head, False), *parts, (tail, False)] if part[0]]
    runs = groupby(parts, key=lambda part: part[1])
    return [("".join(piece for piece, _ in run), differs) for differs, run in runs]


def _shared(ours: Sequence[str], theirs: Sequence[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return next(differing, min(len(ours), len(theirs)))


def _matched_by_line(text: str, other: str) -> Iterator[Part]:
    """Among many tokens the frequent ones are not matched, so equal lines are set aside first."""
    ours, theirs = text.splitlines(True), other.splitlines(True)
    steps = SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes()
    for tag, start, end, other_start, other_end in steps:
        own, twin = "".join(ours[start:end]), "".join(theirs[other_start:other_end])
        if tag == "equal":
            yield own, False
        else:
            yield from _matched(_TOKEN.findall(own), _TOKEN.findall(twin))


def _matched(ours: list[str], theirs: list[str]) -> Iterator[Part]:
    steps = SequenceMatcher(None, ours, theirs, autojunk=len(ours) > _FEW_TOKENS).get_opcodes()
    for at, (tag, start, end, _, _) in enumerate(steps):
        piece = "".join(ours[start:end])
        # A space or a character that two rewritten passages share by chance only breaks them up.
        is_chance = 0 < at < len(steps) - 1 and len(piece) == 1 and piece not in '"{}[]\n'
        is_layout = piece.isspace() and "\n" in piece
        if piece:
            yield piece, (tag != "equal" or is_chance) and not is_layout


def messages_in(value: Any) -> list[dict[str, Any]]:
    """Nothing, unless the value is a chat message or a list of them."""
    listed = value if isinstance(value, list) else [value]
    return listed if all(isinstance(item, dict) and "role" in item for item in listed) else []


def readable(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without samecase's own marks, and with the JSON that tracing libraries put into a text."""
    return {k: decoded(value) for k, value in attributes.items() if not k.startswith("samecase.")}


def lines_of(diff: str, change: str, blame: Blame | None) -> Iterator[tuple[str, Cause | None]]:
    """Each line of a change's diff, with the cause that it is part of."""
    causes = [c for c in blame.causes if change in (c.file, c.param)] if blame else []

    def is_in(cause: Cause, line: str) -> bool:
        own = {"+": cause.added, "-": cause.removed}.get(line[:1], "")
        pieces = [piece.strip() for piece in own.split("\n") if piece.strip()]
        is_long = len(sentences(line[1:])) > 1
        return any(piece in line if is_long else piece == line[1:].strip() for piece in pieces)

    for line in diff.rstrip().split("\n"):
        yield line, next((cause for cause in causes if is_in(cause, line)), None)
