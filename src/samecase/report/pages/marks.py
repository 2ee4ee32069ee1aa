"""Values made ready to read."""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

# A number, a word, or else one character, since Chinese has no spaces to go by.
_TOKEN = re.compile(r"\d+(?:\.\d+)+|[A-Za-z0-9_]+|\s+|.", re.DOTALL)
_BASE64 = re.compile(r"(?<=base64,)[A-Za-z0-9+/=]{1000,}")
_MOST_TOKENS = 1500
_LONGEST_VALUE = 50_000
_LINE = 64
_DEEPEST = 20

Part = tuple[str, bool]


def pretty(value: Any, length: int = _LONGEST_VALUE) -> str:
    """Text as it is, and JSON with each list or object on one line if it fits."""
    text = value if isinstance(value, str) else _laid_out(value, 0)
    text = _BASE64.sub(lambda match: f"{match[0][:40]}… ({len(match[0]):,} characters)", text)
    if len(text) <= length:
        return text
    return f"{text[:length]}… ({len(text) - length:,} more characters)"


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


def marked(text: str, other: str | None) -> list[Part]:
    """The parts of a text, each with whether the other text lacks it."""
    if other is None or text == other:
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
    else:
        parts = list(_matched(ours, theirs))
    parts = [part for part in [(head, False), *parts, (tail, False)] if part[0]]
    runs = groupby(parts, key=lambda part: part[1])
    return [("".join(piece for piece, _ in run), differs) for differs, run in runs]


def _shared(ours: list[str], theirs: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return next(differing, min(len(ours), len(theirs)))


def _matched(ours: list[str], theirs: list[str]) -> Iterator[Part]:
    steps = SequenceMatcher(None, ours, theirs, autojunk=len(ours) > 300).get_opcodes()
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
