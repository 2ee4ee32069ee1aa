"""Text and JSON from files, within stated limits."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from samecase.errors import UsageError

MAX_BYTES = 256 * 2**20
MAX_DEPTH = 64
# What people call Big5 and so on is what Windows saves under that name, which has more characters.
_SAVE_AS_UTF8 = "Save it as UTF-8."
_ON_WINDOWS = {"big5": "cp950", "gb2312": "gbk", "shift_jis": "cp932", "euc_kr": "cp949"}


class Row(NamedTuple):
    place: str
    """The file and the line, for messages."""
    cells: dict[str, Any]


def read_bytes(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            sizes = f"{size >> 20:,} MB is past the limit of {MAX_BYTES >> 20} MB"
            raise UsageError(f"{path}: {sizes}. Split the file.")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path.") from None


def read_text(path: Path, encoding: str = "utf-8", remedy: str = _SAVE_AS_UTF8) -> str:
    """The file's text, with no byte-order mark and with Unix line ends."""
    return decoded(read_bytes(path), path, encoding, remedy)


def decoded(data: bytes, path: Path, encoding: str = "utf-8", remedy: str = _SAVE_AS_UTF8) -> str:
    try:
        text = data.decode(_ON_WINDOWS.get(codecs.lookup(encoding).name, encoding))
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}. {remedy}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not {encoding} text. {remedy}") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, place: str) -> Any:
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise too_deep(place) from None
    except msgspec.DecodeError as error:
        raise UsageError(f"{place}: this is not JSON: {_explain(text, error)}.") from None
    if text.count("[") + text.count("{") > MAX_DEPTH:
        require_shallow(value, place)
    return value


def _explain(text: str, error: Exception) -> str:
    # The standard library is slower, and better at saying where.
    try:
        json.loads(text)
    except json.JSONDecodeError as located:
        line = f"line {located.lineno}, " if "\n" in text else ""
        return f"{located.msg.lower().removesuffix(' at')} at {line}column {located.colno}"
    except ValueError:
        pass
    return "NaN and Infinity are not allowed" if re.search("NaN|Infinity", text) else str(error)


@contextmanager
def expecting(what: str, place: str, remedy: str) -> Iterator[None]:
    """Around code that takes another tool's data apart, for data that has some other shape."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        # The error's own text might quote personal data.
        fault = f"it lacks {error}" if type(error) is KeyError else "a field has the wrong type"
        raise UsageError(f"{place}: this is not {what}: {fault}. {remedy}") from None


def too_deep(place: str) -> UsageError:
    return UsageError(f"{place}: values may be nested {MAX_DEPTH} deep at most. Flatten this one.")


def require_shallow(value: Any, place: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = (
            v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)
        )
        if not (level := [item for items in containers for item in items]):
            return
    raise too_deep(place)


def json_lines(text: str, path: Path) -> Iterator[Row]:
    name = str(path)
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip().removeprefix("\ufeff"):
            place = f"{name}, line {number}"
            if line[0] != "{" or line == "{":
                raise UsageError(f"{place}: each line must hold one whole JSON object, {{...}}.")
            yield Row(place, parse_json(line, place))
