"""Built-ins that read the output as text."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, ClassVar, Literal

from msgspec import UNSET
from msgspec.structs import replace
from pydantic import Field, field_validator

from samecase.content import as_text, each, excerpt, pick
from samecase.errors import some
from samecase.evaluators.base import PASS, fail
from samecase.evaluators.expecting import OnOutput, Unusable
from samecase.evaluators.numbers import numerals, with_plain_numbers
from samecase.evaluators.parts import Part
from samecase.evaluators.wording import as_seen, folded, text_of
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


def phrases_in(expected: Any) -> list[str]:
    phrases = [text_of(phrase) for phrase in each(expected)]
    if not all(map(str.strip, phrases)):
        raise Unusable("an empty text is in every output")
    return phrases


def quoted(phrases: list[str]) -> str:
    return some([excerpt(phrase, 60) for phrase in phrases])


class Contains(OnOutput):
    """contains: each expected text is in the output. not_contains: none is."""

    use: Literal["contains", "not_contains"]
    ignore_case: bool = False

    @property
    def reads_every_reply(self) -> bool:
        return self.use == "not_contains"

    def score_part(self, part: Part) -> Score:
        """What a case forbids is forbidden in every reply."""
        is_whole = self.reads_every_reply and not (part.turn or self.reads_state)
        turns = part.conversation.turns[:-1] if part.conversation and is_whole else []
        for number, turn in enumerate(turns, 1):
            has_field = pick(turn.output, self.field) is not UNSET
            if has_field and (score := self.score(part.case, turn.output, part.trace)).value != 1:
                return replace(score, turn=number)
        return super().score_part(part)

    def check(self, expected: Any, actual: Any) -> Score:
        text, is_wanted = text_of(actual), self.use == "contains"
        if wrong := [p for p in phrases_in(expected) if self._has(text, p) != is_wanted]:
            return fail(f"it {'lacks' if is_wanted else 'has'} {quoted(wrong)}: {excerpt(actual)}")
        return PASS

    def _has(self, text: str, phrase: str) -> bool:
        # A phrase with no word in it is about those very marks, such as a curly quote.
        if any(map(str.isalnum, phrase)):
            text, phrase = as_seen(text), as_seen(phrase)
        return phrase.casefold() in text.casefold() if self.ignore_case else phrase in text


class Regex(OnOutput):
    """Each of Python's regular expressions is found in the output."""

    use: Literal["regex"]

    @field_validator("value")
    @classmethod
    def _compiles(cls, value: Any) -> Any:
        _patterns(value)
        return value

    def check(self, expected: Any, actual: Any) -> Score:
        text = unicodedata.normalize("NFC", text_of(actual))
        unmatched = [p.pattern for p in _patterns(expected) if not p.search(text)]
        return fail(f"no match for {some(unmatched)} in {excerpt(actual)}") if unmatched else PASS


def _patterns(expected: Any) -> list[re.Pattern[str]]:
    try:
        return [re.compile(unicodedata.normalize("NFC", text)) for text in phrases_in(expected)]
    except re.error as error:
        raise Unusable(f"it is no regular expression: {error}") from None


class Similarity(OnOutput):
    """The share of characters that the output and the expected text have in common, in order."""

    use: Literal["similarity"]
    at_least: float | None = Field(None, gt=0, le=1, description="Makes it pass or fail.")

    def check(self, expected: Any, actual: Any) -> Score:
        from rapidfuzz.distance import Indel

        text = folded(text_of(actual))
        alike = [Indel.normalized_similarity(folded(text_of(e)), text) for e in each(expected)]
        best = max(alike, default=0.0)
        reason = f"{excerpt(actual, 100)} is {best:.0%} like {excerpt(expected, 100)}"
        return Score(best if self.at_least is None else float(best >= self.at_least), reason)


class Citations(OnOutput):
    """The output cites every expected source: in a list, or in a text as [id] or 【id】."""

    use: Literal["citations"]
    usual_place: ClassVar[str] = "citations"
    extra: Literal["refuse", "allow"] = Field(
        "refuse", description="Sources that are not expected."
    )

    def check(self, expected: Any, actual: Any) -> Score:
        marks = re.findall(r"[\[【]\^?([^\[\]【】\n]{1,200})[\]】]", text_of(actual))
        listed = (id.strip() for mark in marks for id in re.split("[,，、]", mark))
        cited = list(dict.fromkeys(map(as_text, actual) if isinstance(actual, list) else listed))
        wanted = phrases_in(expected)
        if missing := [id for id in wanted if id not in cited]:
            return fail(f"it does not cite {some(missing)}; it cites {some(cited) or 'nothing'}")
        if self.extra == "refuse" and (others := [id for id in cited if id not in wanted]):
            return fail(f"it also cites {some(others)}")
        return PASS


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
