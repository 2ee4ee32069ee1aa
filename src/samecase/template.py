"""Fills `{{placeholders}}` in one pass, so that what is filled in is never read as a template."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import UNSET

from samecase.content import as_text, pick

PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s][^{}]*?)\s*\}\}")
SOURCES = ("input", "context", "params", "env", "trace_id", "session", "history", "reply", "port")
_CREDENTIAL = re.compile(r"authorization|cookie|key$|token$|secret$", re.IGNORECASE)


def source_of(path: str) -> str:
    return re.split(r"[.\[]", path)[0]


def is_case_text(path: str) -> bool:
    return source_of(path) in ("input", "context", "history", "reply")


def paths(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from paths(item)


def refuse_written_keys(headers: Mapping[str, str]) -> None:
    """For the suite file, which is committed."""
    for name, value in headers.items():
        if _CREDENTIAL.search(name) and not any(paths(value)):
            raise ValueError(f"take the header {name} from the environment: {{{{env.NAME}}}}")


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """JSON data. A text that is one placeholder becomes its value, of whatever type."""
    if isinstance(template, dict):
        return {
            k: fill(item, values) for k, item in template.items() if not is_left_out(item, values)
        }
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    whole = PLACEHOLDER.fullmatch(template)
    return _value(values, whole[1]) if whole else fill_text(template, values)


def is_left_out(template: Any, values: Mapping[str, Any]) -> bool:
    """In the first turn there is no earlier reply."""
    is_first_turn = isinstance(template, str) and "reply" not in values
    return is_first_turn and "reply" in map(source_of, paths(template))


def fill_text(template: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """`escape` is applied to case text."""

    def text(match: re.Match[str]) -> str:
        value = "" if is_left_out(match[0], values) else as_text(_value(values, match[1]))
        return escape(value) if is_case_text(match[1]) else value

    return PLACEHOLDER.sub(text, template)


def _value(values: Mapping[str, Any], path: str) -> Any:
    if (value := pick(values, path)) is UNSET:
        raise LookupError(f"there is no {path}")
    return value
