"""The built-in `facts`. A part of a longer word or number is not a fact."""

import re
from functools import lru_cache
from typing import Any, ClassVar, Literal

from samecase.content import each
from samecase.evaluators.base import PASS, fail
from samecase.evaluators.expecting import OnOutput
from samecase.evaluators.numerals import numerals, with_plain_numbers
from samecase.evaluators.texts import phrases_in, quoted
from samecase.evaluators.wording import text_of
from samecase.model import Score

_LETTER = r"[^\W\d_\u0e00-\U0010ffff]"  # Of a script that has spaces between its words.
_HANZI_DIGIT, _HANZI_UNIT = "[零一二两兩三四五六七八九十]", "[零十百千万亿]"
# It is slow to compile, so that waits for its first use.
_INSIDE_A_WORD = rf"""(?x) (?<={_LETTER})(?={_LETTER}|'t\b)
    | (?<=\d)(?=[.:]?\d) | (?<=\d[.:])(?=\d)
    | (?<={_HANZI_DIGIT})(?={_HANZI_UNIT}) | (?<={_HANZI_UNIT})(?={_HANZI_DIGIT}|[万亿])"""
_NEGATION = re.compile(
    r"[不未非无無没沒]"
    r"(?:有|[办辦]?法|能[够夠]?|可以?|[会會再曾被是予]|予以|支持|支援|允[许許]|[为為给給帮幫][您你]){0,3}\Z"
    r"|(?:\b(?:not|cannot|never|no longer|unable to)|n't)(?: (?:be|been|yet|able to)){0,2} \Z"
    r"|\bnon-\Z",
    re.IGNORECASE,
)
_LONGEST_NEGATION = 24
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?!\d)")
_SHORTEST_PHONE = 7


class Facts(OnOutput):
    """The output states every fact. One that is a list may be stated in any of its wordings."""

    use: Literal["facts"]
    usual_place: ClassVar[str] = "facts"

    def check(self, expected: Any, actual: Any) -> Score:
        text, facts = _Text(text_of(actual)), [phrases_in(fact) for fact in each(expected)]
        missing = [" or ".join(fact) for fact in facts if not any(map(text.states, fact))]
        return fail(f"it does not state {quoted(missing)}") if missing else PASS


class _Text:
    def __init__(self, text: str) -> None:
        self._text = _plain(text)
        self._inside_numbers = {
            at
            for _, start, end in numerals(self._text)
            for at in range(start + 1, start + len(self._text[start:end].rstrip("% ")))
        }

    def states(self, wording: str) -> bool:
        spans = (match.span(1) for match in _pattern(wording).finditer(self._text))
        return any(self._stands_alone(start, end) for start, end in spans)

    def _stands_alone(self, start: int, end: int) -> bool:
        is_a_part = any(
            at in self._inside_numbers or re.compile(_INSIDE_A_WORD).match(self._text, at)
            for at in (start, end)
        )
        return not is_a_part and not _NEGATION.search(
            self._text, max(0, start - _LONGEST_NEGATION), start
        )


def _plain(text: str) -> str:
    return _THOUSANDS.sub(lambda found: found[0].replace(",", ""), with_plain_numbers(text))


@lru_cache(maxsize=1024)
def _pattern(wording: str) -> re.Pattern[str]:
    """Spaces may differ, except inside a number. It also finds matches that overlap."""

    def spaced(word: str) -> str:
        pieces = re.findall(rf"(?<!\d)\d{{1,{_SHORTEST_PHONE - 1}}}(?!\d)|.", word)
        return " ?".join(map(re.escape, pieces))

    words = _plain(wording).split()
    zeros = r"(?:\.0+(?!\d))?" if wording.rstrip()[-1].isdigit() else ""
    pattern = r"\s*".join(map(spaced, words)) + zeros
    return re.compile(f"(?=({pattern}))", re.IGNORECASE)
