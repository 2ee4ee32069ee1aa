"""The agent with only some parts of a change, and the patch that makes the work tree so."""

import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import UNSET
from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.checkout import checked_out, locks
from samecase.checkout.tree import Edits, apply_edits
from samecase.commands.blame.parts import Part, Pieces, mixed, split
from samecase.compare.changes import differing_keys
from samecase.content import as_json, digest
from samecase.errors import UsageError
from samecase.git import Repository, patch_between
from samecase.model import Hashes, Manifest
from samecase.model.blame import Cause
from samecase.project import content_hash
from samecase.scratch import scratch_folder
from samecase.sides import CommitRef, parse_side
from samecase.workspace import Workspace

_LARGEST_TEXT = 300_000
_LOCK_FILES = (*locks.PYTHON, *locks.OTHER_LANGUAGES)

TakenBack = Collection[Part]


@dataclass
class _Source:
    """A file or a param that differs. One that is not split is a single part."""

    old: Any
    new: Any
    """A param's values, or a file's paths. `UNSET` on a side that lacks it."""
    pieces: Pieces
    file: str | None = None
    param: str | None = None

    @property
    def parts(self) -> list[Part]:
        return [piece for piece in self.pieces if isinstance(piece, Part)]

    def version(self, taken_back: TakenBack) -> Any:
        """One of the two, or a text between them."""
        are_back = [part in taken_back for part in self.parts]
        if not any(are_back):
            return self.new
        return self.old if all(are_back) else mixed(self.pieces, taken_back)


class Mixtures:
    def __init__(self, workspace: Workspace, old: AgentSpec, new: AgentSpec) -> None:
        self._workspace, self._suite, self._old, self._new = workspace, workspace.suite, old, new
        self._top = self._folder = self._suite.folder.resolve()
        with suppress(UsageError):  # Two variants need no repository.
            self._top = Repository(self._folder).top
        self._files: dict[str, _Source] = {}
        self._kept: dict[str, Path | None] = {}
        """The files that every mixture has as the candidate has them."""
        self._read_files()
        of_files = {source.param for source in self._files.values()}
        names = (name for name in differing_keys(old.params, new.params) if name not in of_files)
        self._params = {name: self._param(name) for name in names}
        self._sources = [*self._params.values(), *self._files.values()]
        self.parts = [part for source in self._sources for part in source.parts]

    @property
    def has_same_code(self) -> bool:
        return all(source.param for source in self._files.values())

    def name(self, taken_back: TakenBack) -> str:
        return digest([part in taken_back for part in self.parts])[:16]

    def spec(self, taken_back: TakenBack) -> AbstractContextManager[AgentSpec]:
        """Before `with_params`. It raises `UsageError` for one that cannot be set up."""
        checkout = self._new.checkout or self._old.checkout
        if not (checkout and self._files):
            return nullcontext(self._new)
        edits = self._kept | self._edits(taken_back)
        return checked_out(
            self._workspace, checkout.commit, name="mixture", variant=self._variant, edits=edits
        )

    def with_params(self, spec: AgentSpec, taken_back: TakenBack) -> AgentSpec:
        secrets = self._workspace.store.secrets
        values = {name: source.version(taken_back) for name, source in self._params.items()}
        params = {name: v for name, v in (spec.params | values).items() if v is not UNSET}
        prompts = {name: p for name, p in spec.variant.prompts.items() if name not in values}
        hashed = secrets.scrub_declared(params)
        variant = replace(spec.variant, name="rest", params=secrets.scrub(params), prompts=prompts)
        return replace(
            spec, variant=variant.fingerprinted(hashed), params=params, hashed_params=hashed
        )

    def tracked(self, old: Manifest, new: Manifest, taken_back: TakenBack) -> Hashes | None:
        """What `Manifest.tracked` would be, had the mixture been committed."""
        if old.tracked is None or new.tracked is None:
            return None
        hashes = dict(new.tracked)
        for source in self._files.values():
            if (name := source.file) in hashes | old.tracked and name:
                if (version := source.version(taken_back)) is source.old:
                    hashes.pop(name, None)
                    hashes |= {name: old.tracked[name]} if name in old.tracked else {}
                elif version is not source.new:
                    hashes[name] = self.name(taken_back)
        return hashes

    def causes(self, parts: Collection[Part], **facts: Any) -> Iterator[Cause]:
        """One for each stretch of neighbouring parts."""
        scrub = self._workspace.store.secrets.scrub
        for source in self._sources:
            for is_cause, pieces in groupby(source.pieces, lambda piece: piece in parts):
                own = [piece for piece in pieces if is_cause and isinstance(piece, Part)]
                removed, added = "".join(p.old for p in own), "".join(p.new for p in own)
                if own:
                    yield Cause(
                        file=source.file,
                        param=source.param,
                        removed=scrub(_shown(removed)),
                        added=scrub(_shown(added)),
                        line=own[0].line,
                        whole="added"
                        if source.old is UNSET
                        else "deleted"
                        if source.new is UNSET
                        else None,
                        **facts,
                    )

    def patch(self, taken_back: TakenBack) -> bytes:
        """For `git apply`, on the candidate's files."""
        tree = self._tree(self._new)
        touched = (n for n, own in self._files.items() if own.version(taken_back) is not own.new)
        every = self._edits(taken_back)
        edits = {name: every[name] for name in touched}
        for param, source in self._params.items():
            if (value := source.version(taken_back)) is not source.new:
                edits |= self._edit_for_a_param(param, value, edits)
        with scratch_folder() as folder:
            for side in ("a", "b"):
                apply_edits(
                    folder / side, {n: tree / n for n in edits if os.path.lexists(tree / n)}
                )
            apply_edits(folder / "b", edits)
            return patch_between(folder)

    def _edit_for_a_param(self, param: str, value: Any, so_far: Edits) -> Edits:
        prompt, tree = self._new.variant.prompts.get(param), self._tree(self._new)
        if prompt and not prompt.origin and isinstance(value, str):
            name = self._from_top(prompt.path)
            return {name: _saved_like((tree / name).read_bytes(), value)}
        name = self._from_top(self._suite.path.name)
        saved = (
            edited if isinstance(edited := so_far.get(name), bytes) else (tree / name).read_bytes()
        )
        suite: Any = tomlkit.parse(saved.decode("utf-8-sig").replace("\r\n", "\n"))
        own = suite.get("variants", {}).get(self._variant)
        is_own = own is not None and (param in own or param not in suite.get("params", {}))
        table = own if is_own else suite.setdefault("params", {})
        if value is UNSET:
            table.pop(param, None)
        else:
            table[param] = value
        return {name: _saved_like(saved, tomlkit.dumps(suite))}

    @property
    def _variant(self) -> str:
        reference = parse_side(self._new.variant.name, self._suite)
        if isinstance(reference, CommitRef):
            return reference.variant or "candidate"
        return reference.text if reference.text in self._suite.variants else "candidate"

    def _edits(self, taken_back: TakenBack) -> dict[str, Path | bytes | None]:
        def edit(source: _Source) -> Path | bytes | None:
            version = source.version(taken_back)
            return version.encode() if isinstance(version, str) else version or None

        return {name: edit(source) for name, source in self._files.items()}

    def _tree(self, spec: AgentSpec) -> Path:
        return Path(spec.checkout.tree) if spec.checkout else self._top

    def _from_top(self, name: str) -> str:
        return Path(os.path.relpath(self._folder / name, self._top)).as_posix()

    def _read_files(self) -> None:
        old, new = self._old, self._new
        if not (commits := [spec.checkout.commit for spec in (old, new) if spec.checkout]):
            return
        prompts = [
            {self._from_top(p.path): name for name, p in own.prompts.items() if not p.origin}
            for own in (old.variant, new.variant)
        ]
        params = dict(prompts[0].items() & prompts[1].items())
        kept = {self._from_top(self._suite.file.dataset), *prompts[1].keys() - params.keys()}
        if _entry_points(old) == _entry_points(new):
            kept.add(self._from_top(self._suite.path.name))
        for name in Repository(self._top).changed(commits[0], commits[1] if commits[1:] else None):
            was, now = (self._tree(spec) / name for spec in (old, new))
            is_same = was.is_file() and now.is_file() and content_hash(was) == content_hash(now)
            if name in kept or is_same or self._is_no_part(name):
                self._kept[name] = now if os.path.lexists(now) else None
            else:
                self._files[name] = self._file(name, was, now, params.get(name))

    def _is_no_part(self, name: str) -> bool:
        path = self._top / name
        return path.is_relative_to(self._suite.ledger.folder.resolve()) or (
            path in self._suite.unrelated
        )

    def _file(self, name: str, was: Path, now: Path, param: str | None) -> _Source:
        file = Path(os.path.relpath(self._top / name, self._folder)).as_posix()
        old, new = (path if os.path.lexists(path) else UNSET for path in (was, now))
        is_whole = file == self._suite.path.name or any(map(now.match, _LOCK_FILES))
        before, after = _text_in(was), _text_in(now)
        if before is not None and after is not None and before != after and not is_whole:
            return _Source(old, new, split(before, after, name), file, param)
        whole = Part("", "", name) if old and new else Part(before or "", after or "", name)
        return _Source(old, new, [whole], file, param)

    def _param(self, name: str) -> _Source:
        old, new = (spec.params.get(name, UNSET) for spec in (self._old, self._new))
        prompt = self._new.variant.prompts.get(name)
        file = prompt.path if prompt and not prompt.origin else None
        if isinstance(old, str) and isinstance(new, str):
            pieces = split(old, new, f"param {name}")
            if not (file or "\n" in old + new or pieces[1:]):
                pieces = [Part(old, new, f"param {name}")]
            return _Source(old, new, pieces, file, name)
        was, now = ("" if value is UNSET else as_json(value) for value in (old, new))
        return _Source(old, new, [Part(was, now, f"param {name}")], file, name)


def _entry_points(spec: AgentSpec) -> list[object]:
    return [spec.variant.task, spec.variant.setup, spec.variant.build, spec.remote, spec.gateway]


def _text_in(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _LARGEST_TEXT:
        return None
    with suppress(UnicodeDecodeError):
        return None if "\0" in (text := path.read_bytes().decode()) else text
    return None


def _saved_like(original: bytes, text: str) -> bytes:
    """With that file's line ends and byte-order mark."""
    mark = "\ufeff" * original.startswith("\ufeff".encode())
    return (mark + text.replace("\n", "\r\n" if b"\r\n" in original else "\n")).encode()


def _shown(text: str) -> str:
    return text.replace("\r\n", "\n").removeprefix("\ufeff").removesuffix("\n")
