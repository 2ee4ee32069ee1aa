"""Splits the change of a text into hunks, lines, and the sentences of long lines."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product, zip_longest

from rapidfuzz.fuzz import ratio

from samecase.content import sentences

_ALIKE = 50
_MOST_PAIRS = 2_500


@dataclass(frozen=True, eq=False)
class Part:
    """The smallest edit that can be taken back alone."""

    old: str
    new: str
    source: str
    """The file or param that it is in."""
    hunk: int = 0
    line: int | None = None
    """In the new text."""


Pieces = list[str | Part]
"""The stretches that both versions have, and the parts between them."""


def split(old: str, new: str, source: str) -> Pieces:
    pieces: Pieces = []
    before, after = _lines(old), _lines(new)
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    for hunk, (kind, old_start, old_end, line, new_end) in enumerate(edits):
        if kind == "equal":
            pieces += after[line:new_end]
            continue
        for was, now in _paired(before[old_start:old_end], after[line:new_end]):
            pieces += (
                each[0] if each[0] == each[1] else Part(*each, source, hunk, line + 1)
                for each in _by_sentence(was, now)
            )
            line += bool(now)
    return pieces


def mixed(pieces: Pieces, taken_back: Container[Part]) -> str:
    """The new text, with these parts as they were."""
    texts = (
        piece if isinstance(piece, str) else piece.old if piece in taken_back else piece.new
        for piece in pieces
    )
    return "".join(texts).removesuffix("\n")


def _lines(text: str) -> list[str]:
    """The last gets an end too, so that no mixture joins two lines. `mixed` takes it off."""
    return re.findall(r"[^\n]*\n", f"{text}\n")


def _paired(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, str]]:
    """An edited line beside what it was. The two that are most alike go together first."""
    places = product(range(len(old)), range(len(new))) if len(old) * len(new) <= _MOST_PAIRS else ()
    likeness, was, now = max(
        ((ratio(old[a], new[b]), -a, -b) for a, b in places), default=(0, 0, 0)
    )
    if likeness < _ALIKE:
        yield from zip_longest(old, new, fillvalue="")
        return
    was, now = -was, -now
    yield from _paired(old[:was], new[:now])
    yield old[was], new[now]
    yield from _paired(old[was + 1 :], new[now + 1 :])


def _by_sentence(old: str, new: str) -> Iterator[tuple[str, str]]:
    before, after = (list(filter(None, sentences(line.rstrip("\r\n")))) for line in (old, new))
    if len(before) < 2 and len(after) < 2:
        yield old, new
        return
    # A space that ends a sentence goes with the next, so that the last is like any other.
    before, after = (_with_leading_spaces(each) for each in (before, after))
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    for _, old_start, old_end, new_start, new_end in edits:
        yield from _paired(before[old_start:old_end], after[new_start:new_end])
    yield old[len(old.rstrip("\r\n")) :], new[len(new.rstrip("\r\n")) :]


def _with_leading_spaces(line: list[str]) -> list[str]:
    moved = list(line)
    for at in range(len(moved) - 1):
        if moved[at].endswith(" "):
            moved[at], moved[at + 1] = moved[at][:-1], f" {moved[at + 1]}"
    return moved
