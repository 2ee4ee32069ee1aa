"""Users' values as JSON data, and the hashes that identify them."""

import hashlib
import json
import math
import operator
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from msgspec import UNSET
from pydantic_core import to_jsonable_python

# Stored hashes depend on these exact settings, and on the standard library's number format.
_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, check_circular=False
).encode
_readable = json.JSONEncoder(ensure_ascii=False).encode
_LONG_LINE = 160
_BETWEEN_SENTENCES = r"(?<=\w[.!?] )(?=[A-Z])|(?<=[。！？；])(?=\w)"
_NESTED = frozenset({dict, list})
_EXACT = frozenset({int, bool, type(None)})


def digest(value: Any) -> str:
    """A hash of JSON data that ignores the order of keys."""
    return digest_bytes(_canonical(value).encode())


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def as_text(value: Any) -> str:
    """Text as it is, and any other JSON data as JSON."""
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    return _readable(value)


def each(value: Any) -> list[Any]:
    """A list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def clone(value: Any) -> Any:
    """A deep copy of JSON data, several times cheaper than `copy.deepcopy`."""
    if type(value) is dict:
        if _NESTED.isdisjoint(map(type, value.values())):
            return value.copy()
        return {key: clone(item) for key, item in value.items()}
    if type(value) is list:
        return [clone(item) for item in value]
    return value


def encodable(text: str) -> str:
    """`text` with any half of a surrogate pair spelled out, since UTF-8 cannot hold one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _refuse(value: object) -> Any:
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def plain(value: Any, otherwise: Callable[[object], Any] = _refuse) -> Any:
    """`value` as JSON data. Models, dataclasses, enums, dates and arrays are converted."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else encodable(value)
    if kind in _EXACT:
        return value
    if isinstance(value, dict):
        made = {}
        for key, item in value.items():
            name = key if type(key) is str and key.isascii() else as_text(plain(key, str))
            made[name] = item if type(item) in _EXACT else plain(item, otherwise)
        return made
    if isinstance(value, float):
        # As null, a NaN would match a case that expects null.
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [plain(item, otherwise) for item in value]

    def unknown(item: object) -> Any:
        return item.tolist() if hasattr(item, "tolist") else otherwise(item)

    return plain(to_jsonable_python(value, fallback=unknown), otherwise)


def observed(value: Any) -> Any:
    """`plain`, for a value that the agent still needs. It never fails, and uses no iterator up."""
    try:
        return plain(_without_iterators(value), repr)
    except Exception:
        return f"<{type(value).__name__}>"


def _without_iterators(value: Any) -> Any:
    """The value itself if it holds none, so that models keep their own way to be written."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Iterator):
        return f"<{type(value).__name__}>"
    parts: Mapping[Any, Any]
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [_without_iterators(item) for item in value]
        return value if all(map(operator.is_, items, value)) else items
    if isinstance(value, Mapping):
        parts = value
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name, None) for field in fields(value)}
    elif hasattr(type(value), "__pydantic_fields__"):
        parts = dict(value)
    else:
        return value
    kept = {key: _without_iterators(part) for key, part in parts.items()}
    return value if all(kept[key] is part for key, part in parts.items()) else kept


def same(one: Any, other: Any) -> bool:
    """Equality of JSON data: 1 equals 1.0, but unlike in Python, `true` does not equal 1."""
    if one != other:
        return False
    if (kind := type(one)) not in _NESTED:
        return (kind is bool) == (type(other) is bool)
    if kind is list:
        return all(map(same, one, other))
    return all(map(same, one.values(), map(other.__getitem__, one)))


def pick(value: Any, path: str | None) -> Any:
    """The part of JSON data at a path such as `order.items[0].sku`, or else `UNSET`."""
    if path is None:
        return value
    if type(value) is dict and path in value:
        return value[path]
    for step in re.findall(r"[^.\[\]]+", path.removeprefix("$.")):
        if type(value) is dict:
            value = value.get(step, UNSET)
        elif type(value) is list and re.fullmatch(r"-?[0-9]+", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else UNSET
        else:
            return UNSET
    return value


def excerpt(value: Any, length: int = 200) -> str:
    """JSON data as JSON, cut short for a message."""
    text = as_json(value[: length + 1] if isinstance(value, str) else value)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def decoded(value: Any) -> Any:
    """Attributes hold only scalars, so objects travel as JSON text, sometimes twice encoded."""
    if isinstance(value, str) and value[:1] in ("{", "[", '"'):
        try:
            return decoded(plain(json.loads(value)))
        except (ValueError, RecursionError):
            pass
    return value


def sentences(line: str) -> list[str]:
    """Those of a long line of prose, or else the line. Joined, they give the line again."""
    is_long = len(line.encode(errors="replace")) > _LONG_LINE
    return re.split(_BETWEEN_SENTENCES, line) if is_long else [line]
