"""Cases in their native form, JSON Lines."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from samecase.content import excerpt
from samecase.datasets.files import Row, decoded, json_lines, read_text
from samecase.errors import UsageError, suggest
from samecase.model import Case, Dataset
from samecase.model.attachments import FILE, references
from samecase.model.conversations import ScriptedTurn, User

_KEYS = frozenset(Case.__struct_fields__)
_MOST_TURNS = 200

HashOf = Callable[[str], str]
"""Gives the hash of a file that a case names, or raises `UsageError`."""

_NO_FILES: dict[str, str] = {}
"""One for all cases that have none, which saves memory."""


def read_cases(path: Path, hash_of: HashOf | None = None) -> Dataset:
    """Without `hash_of`, a `$file` is plain data."""
    return collect_cases(json_lines(read_text(path), path), path, hash_of)


def cases_in(data: bytes, path: Path, hash_of: HashOf | None = None) -> Dataset:
    """From another version of the file at `path`."""
    return collect_cases(json_lines(decoded(data, path), path), path, hash_of)


def collect_cases(rows: Iterable[Row], path: Path, hash_of: HashOf | None = None) -> Dataset:
    cases: dict[str, Case] = {}
    shared: dict[str, Any] = {}
    for row in rows:
        has_id = row.cells.get("id") is not None
        case = _case(row, shared, hash_of)
        if case.id in cases:
            has_id = has_id or _id_in_input(case.input) is not None
            clash = f"the id {case.id!r}" if has_id else "the same input and context"
            raise UsageError(
                f"{row.place}: an earlier case has {clash}. Remove one, or give each its own id."
            )
        cases[case.id] = case
    if not cases:
        raise UsageError(f"{path}: there are no cases in it. Add at least one.")
    return Dataset(cases.values())


def _id_in_input(input: Any) -> Any:
    return input.get("case_id") if isinstance(input, dict) else None


def _case(row: Row, shared: dict[str, Any], hash_of: HashOf | None) -> Case:
    """Most cases have the metadata of some other, and `shared` keeps one copy of it."""
    place, fields = row
    names_files = hash_of and "files" not in fields
    if not _KEYS.issuperset(fields):
        key = next(key for key in fields if key not in _KEYS)
        hint = suggest(key, Case.__struct_fields__)
        raise UsageError(f"{place}: unknown key {key!r}. {hint} Your own keys go in `metadata`.")
    if fields.pop("files", False) is not False:
        raise UsageError(f"{place}: `files` may only be false, to keep a `$file` as plain data.")
    metadata = fields.get("metadata")
    if metadata is not None and not isinstance(metadata, dict):
        raise UsageError(f'{place}: `metadata` must be an object, such as {{"risk": "high"}}.')
    if hash_of and names_files and (files := _files(row, hash_of)):
        fields["files"] = files
    if "turns" in fields or "user" in fields:
        fields |= _conversation(row)
    elif "input" not in fields:
        raise UsageError(f"{place}: the case has no `input`. Add one.")
    id = fields.get("id")
    if id is None and (id := _id_in_input(fields.get("input"))) is None:
        asked = {key: fields[key] for key in ("input", "context", "turns", "user") if key in fields}
        id = Case("", **asked).question[:12]
    if type(id) not in (str, int) or not str(id).strip():
        raise UsageError(f"{place}: the id is {excerpt(id)}. Make it a text that is not empty.")
    fields["id"], fields["metadata"] = str(id), shared.setdefault(repr(metadata), metadata or {})
    fields.setdefault("files", _NO_FILES)
    return Case(**fields)


def _files(row: Row, hash_of: HashOf) -> dict[str, str]:
    hashes = {}
    for reference in references(row.cells):
        if len(reference) > 1 or not isinstance(name := reference[FILE], str):
            raise UsageError(
                f'{row.place}: write a file as {{"$file": "PATH"}}, with no other key.'
            )
        try:
            hashes[name] = hash_of(name)
        except UsageError as error:
            raise UsageError(f"{row.place}: {error}.") from None
    return hashes


def _conversation(row: Row) -> dict[str, Any]:
    place, fields = row
    if "turns" in fields and (not fields["turns"] or fields.get("input") is not None):
        raise UsageError(f"{place}: give either `input`, or `turns` with at least one turn.")
    turns = _part(row, "turns", tuple[ScriptedTurn, ...], '[{"input": …, "expected_output": …}]')
    user = _part(row, "user", User, '{"goal": …, "facts": …, "manner": …, "max_turns": 8}')
    if user and not user.goal.strip():
        raise UsageError(f"{place}: the user's goal is empty. Say what the user wants.")
    if user and not max(1, len(turns or ())) <= user.max_turns <= _MOST_TURNS:
        raise UsageError(
            f"{place}: max_turns must be at most {_MOST_TURNS}, and at least the number of written "
            "turns. Correct it."
        )
    return {"turns": turns or (), "user": user}


def _part(row: Row, key: str, kind: Any, form: str) -> Any:
    try:
        return msgspec.convert(row.cells[key], kind) if key in row.cells else None
    except msgspec.ValidationError as error:
        raise UsageError(
            f"{row.place}: {key}: {error}. Write it as {form}. Your own keys go in `metadata`."
        ) from None


def as_written(case: Case, *, is_foreign: bool = False) -> dict[str, Any]:
    """A case as a line of the user's file. A `$file` in a foreign case must never name a file."""
    fields = {"id": case.id} | ({} if case.turns else {"input": case.input})
    fields |= msgspec.json.decode(msgspec.json.encode(case))
    fields.pop("files", None)
    if is_foreign and any(str(each[FILE]) not in case.files for each in references(fields)):
        fields["files"] = False
    return fields
