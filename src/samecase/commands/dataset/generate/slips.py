"""The forms in which people really type a message. None changes what it asks."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random

from msgspec.structs import replace

from samecase.commands.dataset.generate.messages import message_of, with_message
from samecase.content import as_json
from samecase.model import Case

_KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_SAME_SOUND = {
    "的": "得",
    "在": "再",
    "再": "在",
    "吗": "嘛",
    "嗎": "嘛",
    "账": "帐",
    "帳": "賬",
    "订": "定",
    "訂": "定",
    "已": "以",
    "么": "麼",
    "麼": "么",
    "做": "作",
    "到": "道",
}
_NUMBER_WORDS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\\w+teen|twenty|thirty|"
    "forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million|half|first|second|third"
)
# Ids, amounts, addresses, codes in capitals, and what stands in quotes or brackets.
_EXACT = (
    r"[!-~]*[0-9@/_][!-~]*|[０-９][０-９，．]*|[A-Z]{2,}|\"[^\"]*\"|`[^`]*`|「[^」]*」|\[[^\]]*\]|"
    rf"[零一二两兩三四五六七八九十百千万萬亿億半]+|\b(?i:{_NUMBER_WORDS})\b"
)
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
_HALF_WIDTH = str.maketrans("，。？！：；、", ",.?!:;,")
_ROUNDS = 20

Slip = Callable[[str, Random], str]


def _in_one_word(edit: Callable[[str, int, Random], str]) -> Slip:
    """A short word with a slip is often another word."""

    def slip(text: str, rng: Random) -> str:
        if not (words := list(re.finditer(r"\b[a-z]{5,}\b", text, re.ASCII))):
            return text
        word = rng.choice(words)
        at = rng.randrange(1, len(word[0]) - 1)
        return text[: word.start()] + edit(word[0], at, rng) + text[word.end() :]

    return slip


def _next_key(word: str, at: int, rng: Random) -> str:
    row = next(row for row in _KEYS if word[at] in row)
    place = row.index(word[at])
    return (
        word[:at]
        + rng.choice(row[max(0, place - 1) : place] + row[place + 1 : place + 2])
        + word[at + 1 :]
    )


def _same_sound(text: str, rng: Random) -> str:
    if not (places := [at for at, character in enumerate(text) if character in _SAME_SOUND]):
        return text
    at = rng.choice(places)
    return text[:at] + _SAME_SOUND[text[at]] + text[at + 1 :]


_SLIPS: dict[str, Slip] = {
    "swapped letters": _in_one_word(lambda w, at, _: w[:at] + w[at + 1] + w[at] + w[at + 2 :]),
    "a missing letter": _in_one_word(lambda word, at, _: word[:at] + word[at + 1 :]),
    "a doubled letter": _in_one_word(lambda word, at, _: word[: at + 1] + word[at:]),
    "the next key": _in_one_word(_next_key),
    "lower case": lambda text, _: text.lower(),
    "capitals": lambda text, _: text.upper(),
    "no punctuation": lambda text, _: re.sub(r"[，、；]", " ", re.sub(r"[,.?!'。？！]", "", text)),
    "more spaces": lambda text, _: re.sub(r"([ ，])", r"\1  ", text),
    "repeated marks": lambda text, _: re.sub(r"([?!？！])", r"\1\1\1", text),
    "full-width letters": lambda text, _: text.translate(_FULL_WIDTH),
    "half-width marks": lambda text, _: text.translate(_HALF_WIDTH),
    "a character that sounds the same": _same_sound,
}


def typed_otherwise(cases: Sequence[Case]) -> Iterator[Case]:
    """The cases take turns, and each gets another slip in each round."""
    sources = [(case, message) for case in cases if (message := message_of(case))]
    slips = {case.id: _slips_of(case, message) for case, message in sources}
    for _ in range(_ROUNDS):
        for case, _ in sources:
            if slipped := next(slips[case.id], None):
                how, message = slipped
                yield replace(with_message(case, message), metadata=case.metadata | {"slip": how})


def _slips_of(case: Case, message: str) -> Iterator[tuple[str, str]]:
    # What the expectation repeats, such as a name, must stay as it is too.
    expected = set(re.findall(r"\w{2,}", as_json(case.expectations)))
    echoed = [word for word in expected if word in message and not word.islower()]
    exact = "|".join([*map(re.escape, sorted(echoed, key=lambda word: (-len(word), word))), _EXACT])
    kept = re.findall(exact, message)
    # Each gives way to one character of a private range, which no slip touches.
    places = count(0xE000)
    hidden = re.sub(exact, lambda _: chr(next(places)), message)
    rng = Random(case.question)
    for _ in range(_ROUNDS):
        for how in rng.sample(list(_SLIPS), len(_SLIPS)):
            if (slipped := _SLIPS[how](hidden, rng)) != hidden:
                yield how, slipped.translate(dict(enumerate(kept, 0xE000)))
