"""Text as a reader sees it."""

import unicodedata
from functools import cache
from typing import Any

from samecase.content import as_text

_LOOKALIKES = {
    **dict.fromkeys("‘’‚‛ʼ", "'"),
    **dict.fromkeys("“”„‟", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    "\t": " ",
    "\r": "",
}
# Unlike a wide or a bold letter, these forms mean something else: 10² is not 102.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>")


def text_of(value: Any) -> str:
    """The values of an object, without the keys and escapes that its JSON would add."""
    if isinstance(value, dict | list):
        return "\n".join(map(text_of, value.values() if isinstance(value, dict) else value))
    return "" if value is None else as_text(value)


def as_seen(text: str) -> str:
    """One spelling for all that looks the same: spaces, quotes, hyphens, accents and widths."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", "".join(map(_plain_form, text)))
    while "  " in text:
        text = text.replace("  ", " ")
    return text


def folded(text: str) -> str:
    """Without letter case and spaces too."""
    return "".join(as_seen(text).casefold().split())


@cache
def _plain_form(character: str) -> str:
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    is_invisible = unicodedata.category(character) == "Cf"
    if is_invisible or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    if unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS):
        return character
    return unicodedata.normalize("NFKC", character)
