"""Finds the user's own words in a case, and puts others in their place."""

from typing import Any

from msgspec.structs import replace

from samecase.model import Case
from samecase.model.attachments import FILE


def message_of(case: Case) -> str | None:
    """Of its first turn."""
    return max(_texts(case.opening), key=_wordiness, default=None)


def with_message(case: Case, message: str) -> Case:
    old = message_of(case)

    def edited(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: edited(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(edited, value))
        return message if value == old else value

    if case.turns:
        first, *others = case.turns
        return replace(case, turns=(replace(first, input=edited(first.input)), *others))
    return replace(case, input=edited(case.input))


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value] if any(map(str.isalpha, value)) else []
    if isinstance(value, list):
        said = [item for item in value if isinstance(item, dict) and item.get("role") == "user"]
        return [text for item in said[-1:] or value for text in _texts(item)]
    if not isinstance(value, dict):
        return []
    keys = (key for key in value if key not in (FILE, "role", "type", "id", "choices"))
    return [text for key in keys if not key.endswith("_id") for text in _texts(value[key])]


def _wordiness(text: str) -> tuple[int, int]:
    """An id or a label is one word. Each Chinese character counts as one."""
    return len(text.split()) + sum(not character.isascii() for character in text), len(text)
