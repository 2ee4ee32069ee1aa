"""A bundle is checked whole before anything is written, and none of it is ever run."""

import hashlib
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from samecase.bundle import layout
from samecase.bundle.layout import Index, RecordLine, TrialLine
from samecase.content import digest_bytes
from samecase.datasets import write_file
from samecase.errors import UsageError, some
from samecase.gate import Decision
from samecase.gate.sweep import Sweep
from samecase.model import Case, Check, Dataset, Label, Manifest, Result, Trace, Trial
from samecase.privacy import Secrets
from samecase.scratch import scratch_folder
from samecase.store import EXPECTATION_RECORDS, LABEL_RECORDS, SWEEP_RECORDS, PromptVersion, Store
from samecase.store.cases import may_have_version, restored
from samecase.store.old_formats import (
    Json,
    checks_in,
    upgraded_check,
    upgraded_decision,
    upgraded_manifest,
    upgraded_trial,
)

_ARTIFACT = "bundle.zip"
MAX_UNPACKED = 8 * 2**30
_MAX_FILE = 2**30
"""For what is held in memory at once: a project's file, or one line of the others."""

T = TypeVar("T")


class Unpacked(Result):
    suite: str
    files: int
    runs: int
    known_runs: int
    """Those that the store had already, which were left as they are."""
    labels: int = 0
    left_out: list[str] = []
    """The labels that differ from the same person's label in the store, which stays."""


class _Damaged(Exception):
    pass


class Bundle:
    """One that has been found whole."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.archive, self.path = archive, path
        self.index = _verified(archive, path)
        self.manifests = list(self._upgraded(layout.RUNS, Manifest, upgraded_manifest))
        _require_readable(archive, self.manifests)
        self.checks = self._read_checks()
        """Each with its verdict if it has one, the oldest first."""
        self.labels = self._records(layout.LABELS, RecordLine[Label])
        self.sweeps = self._records(layout.SWEEPS, RecordLine[Sweep])
        self.expectations = self._records(layout.EXPECTATIONS, RecordLine[object])

    def _records(self, name: str, kind: type[RecordLine[T]]) -> dict[str, T]:
        lines = _lines(self.archive, name, kind) if self.index.format >= 3 else ()
        return {line.key: line.value for line in lines}

    def _read_checks(self) -> list[tuple[Check, Json | None]]:
        decisions = list(self._upgraded(layout.VERDICTS, Json, upgraded_decision))
        if self.index.format == 1:
            return checks_in(self.manifests, decisions)
        by_check = {decision["check"]: decision for decision in decisions}
        checks = self._upgraded(layout.CHECKS, Check, upgraded_check)
        return [(check, by_check[check.id] if check.verdict else None) for check in checks]

    def trials(self, manifest: Manifest) -> Iterator[tuple[Trial, list[Trace]]]:
        lines = self._upgraded(
            layout.trials_file(manifest.id),
            TrialLine,
            lambda line: line | {"trial": upgraded_trial(line["trial"])},
        )
        return ((line.trial, line.traces) for line in lines)

    def _upgraded(self, name: str, kind: type[T], upgrade: Callable[[Json], Json]) -> Iterator[T]:
        if self.index.format >= 3:
            return _lines(self.archive, name, kind)
        return (msgspec.convert(upgrade(line), kind) for line in _lines(self.archive, name, Json))


@contextmanager
def opened(path: Path) -> Iterator[Bundle]:
    with ExitStack() as stack:
        try:
            bundle = Bundle(stack.enter_context(zipfile.ZipFile(path)), path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise UsageError(f"{error.filename}: {error.strerror}. Check the path.") from None
        except (
            _Damaged, zipfile.BadZipFile, zlib.error, msgspec.DecodeError,
            KeyError, TypeError, AttributeError, EOFError, OSError, RuntimeError, ValueError,
        ) as error:  # fmt: skip
            raise UsageError(
                f"{path} is damaged, or is not a bundle: {error}. Nothing was imported. "
                "Export it again."
            ) from None
        yield bundle


def unpack(path: Path, folder: Path) -> Unpacked:
    with opened(path) as bundle:
        files = _project(bundle.archive, bundle.index, folder)
        for target, data in files.items():
            write_file(target, data)
        with closing(Store(folder / ".samecase")) as store:
            new = _restore(bundle, store)
            store.add_records(SWEEP_RECORDS, bundle.sweeps)
            store.add_records(EXPECTATION_RECORDS, bundle.expectations)
            labels = store.add_records(LABEL_RECORDS, bundle.labels)
            left_out = list(_differing(bundle.labels, store.records(LABEL_RECORDS, Label)))
    suite, known = str(folder / bundle.index.suite), len(bundle.manifests) - new
    return Unpacked(
        suite=suite, files=len(files), runs=new, known_runs=known, labels=labels, left_out=left_out
    )


def adopt(path: Path, store: Store) -> str:
    """`path` may also be a CI job's artifact, as a folder or as the zip that a browser gets."""
    with scratch_folder() as folder, opened(_in_artifact(path, folder)) as bundle:
        decided = [check for check, _ in bundle.checks if check.verdict]
        if not decided:
            raise UsageError(f"{path} has no check with a verdict. Run the job again.")
        _restore(bundle, store)
    return decided[-1].id


def _in_artifact(path: Path, folder: Path) -> Path:
    if path.is_dir():
        return path / _ARTIFACT
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as artifact:
        if layout.INDEX not in artifact.NameToInfo:
            is_small = artifact.getinfo(_ARTIFACT).file_size <= MAX_UNPACKED
            return Path(artifact.extract(_ARTIFACT, folder)) if is_small else path
    return path


def _differing(labels: dict[str, Label], stored: dict[str, Label]) -> Iterator[str]:
    for key, label in labels.items():
        if label.human != stored[key].human:
            yield (
                f"the label {label.human!r} that {label.by or 'someone'} gave to {label.case} for "
                f"{label.metric}: the store keeps their label {stored[key].human!r}"
            )


def _verified(archive: zipfile.ZipFile, path: Path) -> Index:
    parts = archive.infolist()
    is_held = [p for p in parts if p.filename.startswith((layout.PROJECT, layout.INDEX))]
    if (
        sum(p.file_size for p in parts) > MAX_UNPACKED
        or sum(p.file_size for p in is_held) > _MAX_FILE
    ):
        raise UsageError(
            f"{path} unpacks to over {MAX_UNPACKED >> 30} GB, or its project to over "
            f"{_MAX_FILE >> 30} GB. Prune old runs, and export again."
        )
    fields = msgspec.json.decode(archive.read(layout.INDEX), type=dict)
    if isinstance(fields.get("format"), int) and fields["format"] > layout.FORMAT:
        raise UsageError(f"{path} has format {fields['format']}. Upgrade samecase to read it.")
    index = msgspec.convert(fields, Index)
    names = [part.filename for part in parts if part.filename != layout.INDEX and not part.is_dir()]
    if sorted(names) != sorted(index.files):
        raise _Damaged(f"its files are not those that {layout.INDEX} lists")
    for name in names:
        if not layout.is_safe(name):
            raise _Damaged(f"{name!r} is no place for a file")
        with archive.open(name) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != index.files[name]:  # type: ignore[call-overload]
                raise _Damaged(f"{name} does not match its checksum")
    return index


def _project(archive: zipfile.ZipFile, index: Index, folder: Path) -> dict[Path, bytes]:
    """The files that the folder lacks."""
    names = [n.removeprefix(layout.PROJECT) for n in index.files if n.startswith(layout.PROJECT)]
    files = {folder / name: archive.read(layout.PROJECT + name) for name in names}

    def is_taken(target: Path) -> bool:
        if not target.resolve().is_relative_to(folder.resolve()):  # Through a link.
            return True
        if any(parent in files or parent.is_file() for parent in target.parents):
            return True
        return target.exists() and not (target.is_file() and target.read_bytes() == files[target])

    if taken := [str(target) for target in files if is_taken(target)]:
        raise UsageError(
            f"The bundle would replace {some(taken)}. Nothing was imported. Use an empty folder: "
            "`samecase import FILE --suite DIR`."
        )
    return {target: data for target, data in files.items() if not target.exists()}


def _lines(archive: zipfile.ZipFile, name: str, kind: type[T]) -> Iterator[T]:
    decode = msgspec.json.Decoder(kind).decode

    def text(match: re.Match[bytes]) -> bytes:
        is_there = (own := match[1].decode()) in archive.NameToInfo
        return b'"%b"' % archive.read(own) if is_there else match[0]

    with archive.open(name) as file:
        while line := file.readline(_MAX_FILE):
            yield decode(layout.TEXT_NAME.sub(text, line))


def _dataset(archive: zipfile.ZipFile, version: str) -> Dataset:
    cases = list(_lines(archive, layout.dataset_file(version), Case))
    for name, hash in Dataset(cases).files.items():
        if not (layout.is_safe(posixpath.normpath(name)) and hash.isalnum()):
            raise _Damaged(f"{name!r} is no place for a file")
    if not may_have_version(cases, version):
        raise _Damaged(f"the cases of dataset {version[:8]} have been changed")
    return restored(cases, version, Secrets())


def _require_readable(archive: zipfile.ZipFile, manifests: list[Manifest]) -> None:
    list(_lines(archive, layout.PROMPTS, PromptVersion))
    list(_lines(archive, layout.VERDICTS, Decision))
    datasets = {v: _dataset(archive, v) for v in {manifest.dataset for manifest in manifests}}
    for manifest in manifests:
        for line in _lines(archive, layout.trials_file(manifest.id), TrialLine):
            if line.trial.case_id not in datasets[manifest.dataset].cases:
                raise _Damaged(f"run {manifest.id} has a trial of no case")


def _restore(bundle: Bundle, store: Store) -> int:
    """Each run in one transaction, so that importing again finishes what a kill cut short."""
    archive, manifests = bundle.archive, bundle.manifests
    for prompt in _lines(archive, layout.PROMPTS, PromptVersion):
        store.save_prompt(prompt.param, prompt.path, prompt.text)
    known = set(store.run_ids())
    new = [manifest for manifest in manifests if manifest.id not in known]
    for manifest in new:
        store.claim(manifest.id)
        store.save_dataset(dataset := _dataset(archive, manifest.dataset))
        _restore_files(archive, dataset, store)
        store.replace_run(manifest, bundle.trials(manifest))
    known = set(store.check_ids())
    for check, decision in bundle.checks:
        if check.id not in known:
            store.save_check(check, decision)
    return len(new)


def _restore_files(archive: zipfile.ZipFile, dataset: Dataset, store: Store) -> None:
    for name, hash in dataset.files.items():
        places = (layout.case_file(hash), layout.PROJECT + posixpath.normpath(name))
        for data in (archive.read(place) for place in places if place in archive.NameToInfo):
            if digest_bytes(data) == hash:
                store.files.add(name, hash, data)
