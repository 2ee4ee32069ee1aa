"""One file for each entry, named by its time and content, so that branches never collide."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from samecase.content import as_json, digest
from samecase.datasets import parse_json, read_text, write_file
from samecase.errors import UsageError
from samecase.ledger.contract import amendments
from samecase.ledger.entries import FORMAT, AnyEntry, Entry, Record, Reviewed, Undo
from samecase.model import Amendment, Contract
from samecase.store.old_formats import upgraded_manifest

FOLDER = "samecase-ledger"
_NAME = re.compile(r"\d{8}T\d{6}-[a-z]+-([0-9a-f]{12})\.json")
_RESTORE = "Entries are never edited: restore it from git, and record a change as a new entry."

E = TypeVar("E", bound=Entry)


class Ledger:
    def __init__(self, beside: Path) -> None:
        self.folder = beside / FOLDER

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """By file name, the oldest first."""
        found = {path.name: _read(path) for path in self.folder.glob("[!.]*.json")}
        return dict(sorted(found.items(), key=lambda pair: (pair[1].at, pair[0])))

    def of(self, kind: type[E]) -> dict[str, E]:
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, kind)}

    def decisions(self) -> dict[str, Reviewed]:
        """Those that were not taken back."""
        undone = {undo.decision for undo in self.of(Undo).values()}
        return {name: entry for name, entry in self.of(Reviewed).items() if name not in undone}

    def now(self, after: Iterable[Entry] = ()) -> datetime:
        """A time after every entry's, even if another machine's clock ran ahead."""
        later = (e.at + timedelta(microseconds=1) for e in (*self.entries.values(), *after))
        return max([datetime.now(UTC), *later])

    def file_of(self, entry: Entry) -> tuple[Path, bytes]:
        fields = msgspec.json.decode(msgspec.json.encode(entry))
        name = f"{entry.at:%Y%m%dT%H%M%S}-{fields['kind']}-{digest(fields)[:12]}.json"
        return self.folder / name, _laid_out(fields).encode()

    def append(self, entry: Entry) -> Path:
        path, data = self.file_of(entry)
        write_file(path, data)
        self.entries[path.name] = entry
        return path

    def contract(self, only: Collection[str] | None = None) -> Contract:
        """What all records add up to, or those with these names."""
        records = (r for name, r in self.of(Record).items() if only is None or name in only)
        latest = {key: terms for record in records for key, terms in record.changes.items()}
        return {key: terms for key, terms in latest.items() if terms is not None}

    def explained(self, before: Contract, after: Contract) -> list[Amendment]:
        """The changes, each with the reason that was recorded for it."""
        return _explained(before, after, self.of(Record).values())

    def history(self) -> dict[str, list[Amendment]]:
        """What each record changed."""
        history, before = {}, Contract()
        for name, record in self.of(Record).items():
            after = {
                k: terms for k, terms in (before | record.changes).items() if terms is not None
            }
            history[name], before = _explained(before, after, [record]), after
        return history


def _explained(before: Contract, after: Contract, records: Iterable[Record]) -> list[Amendment]:
    latest = {key: record for record in records for key in record.changes}
    found = amendments(before, after)
    for amendment in found:
        key = f"{amendment.part}:{amendment.name}"
        if (record := latest.get(key)) and record.changes[key] == after.get(key):
            amendment.reason, amendment.by, amendment.at = record.reason, record.by, record.at
    return found


def _read(path: Path) -> Entry:
    fields = parse_json(read_text(path), str(path))
    format = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(format, int) and format > FORMAT:
        raise UsageError(f"{path} has format {format}. Upgrade samecase to read it.")
    # The hash is of the data, so that git may change line ends and an editor may indent.
    if not (named := _NAME.fullmatch(path.name)) or named[1] != digest(fields)[:12]:
        raise UsageError(f"{path}: its content does not match its name. {_RESTORE}")
    if fields.get("kind") == "approval" and fields.get("format", 1) < 3:
        fields["run"] = upgraded_manifest(fields["run"])
    try:
        entry: Entry = msgspec.convert(fields, AnyEntry)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {error}. If a newer samecase wrote it, upgrade.") from None
    return entry


def _laid_out(fields: dict[str, Any]) -> str:
    """One line for each case or rule, which reads well in a pull request."""

    def block(items: dict[str, str], indent: str) -> str:
        lines = ",\n".join(f"{indent}  {as_json(key)}: {text}" for key, text in items.items())
        return f"{{\n{lines}\n{indent}}}"

    def field(value: Any) -> str:
        if value and isinstance(value, list) and isinstance(value[0], dict):
            return "[\n" + ",\n".join(f"    {as_json(item)}" for item in value) + "\n  ]"
        if value and isinstance(value, dict):
            return block({key: as_json(item) for key, item in value.items()}, "  ")
        return as_json(value)

    return block({key: field(value) for key, value in fields.items()}, "") + "\n"
