"""A case as a dataset item, and back.

The server changes some values in transit: `"4711"` becomes a number, and a long integer is rounded.
So an item carries a mark in its metadata, with the case's id and context, a hash that shows whether
anyone has edited the item since, and, where the server changed it, the exact case.
"""

import base64
import re
import uuid
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from samecase.content import digest
from samecase.datasets.cases import as_written
from samecase.model import Case

MARK = "samecase"
_VERSION_5 = re.compile(r"\w{8}-\w{4}-5\w{3}-\w{4}-\w{12}")


def stable_id(dataset: str, case_id: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{dataset}/{case_id}"))


def fields_of(case: Case, *, stored_as: Any = None) -> dict[str, Any]:
    """What to upsert. `stored_as` is the item that the server made of it, if that differs."""
    expected = case.expected_output if case.has_expectation else None
    metadata = {key: value for key, value in case.metadata.items() if key != MARK}
    input = _conversation(case) if case.is_conversation else case.input
    mark: dict[str, Any] = {
        "id": case.id,
        "hash": digest([input, expected, metadata, case.context]),
    }
    if case.is_conversation:
        mark["conversation"] = True
    if case.context is not None:
        mark["context"] = case.context
    if stored_as:
        exact = base64.b64encode(msgspec.json.encode(case)).decode()
        mark |= {"hash": content_hash(stored_as), "exact": exact}
    # A null would keep the old value. An empty text clears it.
    return {
        "input": "" if input is None else input,
        "expected_output": "" if expected is None else expected,
        "metadata": metadata | {MARK: mark},
    }


def _conversation(case: Case) -> dict[str, Any]:
    written = as_written(case)
    return {key: written[key] for key in ("input", "turns", "user") if written.get(key) is not None}


def mark_of(item: Any) -> dict[str, Any]:
    mark = item.metadata.get(MARK) if isinstance(item.metadata, dict) else None
    return mark if isinstance(mark, dict) else {}


def content_hash(item: Any) -> str:
    return digest([item.input, item.expected_output, _metadata(item), mark_of(item).get("context")])


def is_as_we_wrote_it(item: Any) -> bool:
    return mark_of(item).get("hash") == content_hash(item)


def case_of(item: Any, dataset: str) -> Case:
    mark = mark_of(item)
    if "exact" in mark and is_as_we_wrote_it(item):
        return msgspec.json.decode(base64.b64decode(mark["exact"]), type=Case)
    expected = msgspec.UNSET if item.expected_output is None else item.expected_output
    case = Case(_case_id(item, dataset), item.input, mark.get("context"), expected, _metadata(item))
    if mark.get("conversation"):
        # An edit on the server may have left no conversation. It is then a plain input.
        with suppress(msgspec.ValidationError, TypeError):
            said = msgspec.convert({**item.input, "id": case.id}, Case)
            return replace(case, input=said.input, turns=said.turns, user=said.user)
    return case


def _case_id(item: Any, dataset: str) -> str:
    """An item that was copied on the server keeps its mark, and is another case all the same."""
    in_fields = (f.get("case_id") for f in (item.input, item.metadata) if isinstance(f, dict))
    claims = map(str, (mark_of(item).get("id"), *in_fields))
    # Only we give an item an id of this kind, also under the name that its dataset had before.
    is_ours = "id" in mark_of(item) and _VERSION_5.fullmatch(item.id)
    otherwise = str(mark_of(item)["id"] if is_ours else item.id)
    return next((id for id in claims if stable_id(dataset, id) == item.id), otherwise)


def _metadata(item: Any) -> dict[str, Any]:
    if not isinstance(item.metadata, dict):
        return {} if item.metadata is None else {"metadata": item.metadata}
    return {key: value for key, value in item.metadata.items() if key != MARK}
