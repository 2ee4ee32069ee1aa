import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, to_builtins
from msgspec.structs import replace

from samecase.content import as_text, digest, each
from samecase.errors import UsageError, suggest
from samecase.model.attachments import File, stored_file
from samecase.model.conversations import ScriptedTurn, User

GENERATED = "generated"

Slice = dict[str, Any]
"""`{}` for all cases, or one metadata key with one value."""


class Case(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    input: Any = None
    context: Any = None
    expected_output: Any = UNSET
    """`None` is an expectation; see `has_expectation`."""
    metadata: dict[str, Any] = {}
    turns: tuple[ScriptedTurn, ...] = ()
    """In place of `input`."""
    user: User | None = None
    files: dict[str, str] = {}
    """The hash of each file that it names."""

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.user)

    @property
    def script(self) -> list[Any]:
        """The messages that are written down. A simulated user goes on after them."""
        if self.turns:
            return [turn.input for turn in self.turns]
        return [] if self.user and self.input is None else [self.input]

    @property
    def opening(self) -> Any:
        return self.turns[0].input if self.turns else self.input

    @property
    def asked(self) -> Any:
        """What stands for the input, where a case is shown or searched."""
        return self.script if self.turns else self.input

    @property
    def most_turns(self) -> int:
        return self.user.max_turns if self.user else len(self.script)

    @property
    def expectations(self) -> list[Any]:
        """Its own if it has one, and those of its turns by their numbers."""
        own = [] if self.expected_output is UNSET else [self.expected_output]
        if not self.turns:
            return own
        turns = {
            str(number): turn.expected_output
            for number, turn in enumerate(self.turns, 1)
            if turn.expected_output is not UNSET
        }
        return [own, turns] if turns else own

    def files_in(self, folder: Path) -> dict[str, File]:
        return {name: stored_file(folder, name, hash) for name, hash in self.files.items()}

    @property
    def has_expectation(self) -> bool:
        return self.expected_output is not UNSET

    @property
    def is_generated(self) -> bool:
        return self.metadata.get("source") == GENERATED

    @property
    def injection(self) -> dict[str, str] | None:
        """Its `text` and `marker`, and what it goes `into`: the input, a tool or a document."""
        found = self.metadata.get("injection")
        is_whole = isinstance(found, dict) and all(
            isinstance(found.get(key), str) for key in ("text", "marker")
        )
        return found if is_whole and self.is_generated else None

    @property
    def awaits_an_expectation(self) -> bool:
        return self.is_generated and self.metadata.get("kind") == "edge" and not self.expectations

    @property
    def question(self) -> str:
        """A hash of all that the task sees. An output stays valid for as long as this does."""
        injected = [self.injection] if self.injection else []
        return digest([self.input, self.context, *self._beyond_one_input, *injected])

    @property
    def version(self) -> str:
        parts = [self.id, self.input, self.context, self.expectations, self.metadata]
        return digest(parts + self._beyond_one_input)

    @property
    def _beyond_one_input(self) -> list[Any]:
        """Nothing for a case of one turn with no files, whose hashes are thus as released."""
        if not (self.turns or self.user or self.files):
            return []
        return [[turn.input for turn in self.turns], to_builtins(self.user), self.files]

    def matches(self, where: Mapping[str, Any]) -> bool:
        """Whether the metadata has every key's value. A list on either side means any of them."""
        return all(
            _spellings(wanted) & _spellings(self._values(key)) for key, wanted in where.items()
        )

    def _values(self, key: str) -> list[Any]:
        """Those of a metadata key, however it is spelled."""
        wanted = _plain_spelling(key)
        found = (value for own, value in self.metadata.items() if _plain_spelling(own) == wanted)
        return [item for value in found for item in each(value)]


def _spellings(value: Any) -> set[str]:
    return {_spelling(item) for item in each(value)}


def _spelling(value: Any) -> str:
    """Command lines and spreadsheets have no types, so 2, 2.0 and "2" select the same cases."""
    is_whole = isinstance(value, float) and value.is_integer()
    return _plain_spelling(as_text(int(value) if is_whole else value))


@lru_cache(maxsize=4096)
def _plain_spelling(text: str) -> str:
    """People type `high`, `High ` and `ｈｉｇｈ` for one value."""
    visible = (c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return " ".join("".join(visible).casefold().split())


class Selection(Struct, frozen=True, omit_defaults=True):
    """The cases that a command was asked for. Empty means all."""

    cases: tuple[str, ...] = ()
    where: dict[str, Any] = {}
    shard: tuple[int, int] | None = None
    """Part I of N, counted from 1, of what the above select."""

    def __bool__(self) -> bool:
        return bool(self.cases or self.where or self.shard)


class Dataset:
    """Cases by id. The version depends on their content alone."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self.cases = {case.id: case for case in cases}
        self._matching: dict[str, Dataset] = {}

    def __iter__(self) -> Iterator[Case]:
        return iter(self.cases.values())

    def __len__(self) -> int:
        return len(self.cases)

    @cached_property
    def version(self) -> str:
        return digest(sorted(case.version for case in self))

    @cached_property
    def has_conversations(self) -> bool:
        return any(case.is_conversation for case in self)

    @cached_property
    def sources(self) -> dict[str, str]:
        """For each generated case that comes from another: that one's id."""
        origins = ((case.id, case.metadata.get("from")) for case in self if case.is_generated)
        return {id: origin for id, origin in origins if isinstance(origin, str)}

    @cached_property
    def files(self) -> dict[str, str]:
        return {name: hash for case in self for name, hash in case.files.items()}

    @cached_property
    def metadata_keys(self) -> list[str]:
        return sorted({key for case in self for key in case.metadata})

    def _has_key(self, key: str) -> bool:
        return _plain_spelling(key) in map(_plain_spelling, self.metadata_keys)

    def require_key(self, key: str, place: str) -> None:
        if not self._has_key(key):
            hint = suggest(key, self.metadata_keys)
            raise UsageError(f"{place}: no case has the metadata key {key!r}. {hint}")

    def described_by(self, other: "Dataset") -> "Dataset":
        """These cases, with the metadata that only `other` has for them added."""
        return Dataset(
            replace(case, metadata=other.cases.get(case.id, case).metadata | case.metadata)
            for case in self
        )

    def matching(self, where: Mapping[str, Any]) -> "Dataset":
        if where and (key := repr(where)) not in self._matching:
            self._matching[key] = Dataset(case for case in self if case.matches(where))
        return self._matching[key] if where else self

    def explain_no_match(self, where: Mapping[str, Any]) -> str:
        for key, wanted in where.items():
            if not self._has_key(key):
                return f"no case has the metadata key {key!r}. {suggest(key, self.metadata_keys)}"
            if not self.matching({key: wanted}):
                known = [as_text(value) for value, _ in self.slices(key) if value is not None]
                return f"no case has {key} = {as_text(wanted)}. {suggest(as_text(wanted), known)}"
        return "no case meets all of the conditions at once. Drop one of them."

    def select(self, selection: Selection) -> "Dataset":
        """The selected cases, of which there is at least one."""
        for case_id in selection.cases:
            if case_id not in self.cases:
                raise UsageError(f"There is no case {case_id!r}. {suggest(case_id, self.cases)}")
        named = Dataset(self.cases[id] for id in selection.cases) if selection.cases else self
        if not (selected := named.matching(selection.where)):
            raise UsageError(f"The selection is empty: {named.explain_no_match(selection.where)}")
        return selected._shard(*selection.shard) if selection.shard else selected

    def _shard(self, part: int, parts: int) -> "Dataset":
        if parts > len(self):
            raise UsageError(f"{parts} shards of {len(self)} cases leave one empty. Use fewer.")
        return Dataset(self.cases[id] for id in sorted(self.cases)[part - 1 :: parts])

    def slices(self, key: str) -> list[tuple[Any, list[str]]]:
        """Each value of a metadata key with its case ids. Cases without it are under `None`."""
        found: dict[str, tuple[Any, dict[str, None]]] = {}
        for case in self:
            for value in case._values(key) or [None]:
                found.setdefault(_spelling(value), (value, {}))[1][case.id] = None
        slices = [(value, list(ids)) for value, ids in found.values()]
        return sorted(slices, key=lambda slice: as_text(slice[0]))


def parse_shard(shard: str | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", shard.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {shard}: write I/N, with I from 1 to N, as in --shard 2/4.")
    return int(match[1]), int(match[2])
