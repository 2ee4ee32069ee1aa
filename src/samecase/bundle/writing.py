import hashlib
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec

from samecase.bundle import layout
from samecase.bundle.layout import Index
from samecase.bundle.salvage import Salvage
from samecase.content import digest_bytes
from samecase.datasets import as_lines
from samecase.datasets.writing import drafted
from samecase.gate.sweep import Sweep
from samecase.model import Label
from samecase.store import EXPECTATION_RECORDS, LABEL_RECORDS, SWEEP_RECORDS, Store
from samecase.suite import LoadedSuite


def pack(suite: LoadedSuite, store: Store, path: Path) -> tuple[int, list[str]]:
    """The number of runs, and what had to be left out or changed."""
    left_out: list[str] = []
    checksums, salvage = {}, Salvage(suite, store)
    with drafted(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        parts = (
            _project(suite, store, left_out),
            _evidence(salvage, store),
            _earlier_files(suite, salvage),
        )
        for name, chunks in chain(*parts):
            checksum = hashlib.sha256()
            with archive.open(name, "w", force_zip64=True) as file:
                for chunk in chunks:
                    file.write(chunk)
                    checksum.update(chunk)
            checksums[name] = checksum.hexdigest()
        index = msgspec.json.encode(Index(layout.FORMAT, suite.path.name, checksums))
        archive.writestr(layout.INDEX, msgspec.json.format(index))
    return sum(name.startswith("trials/") for name in checksums), left_out + salvage.left_out


def _project(
    suite: LoadedSuite, store: Store, left_out: list[str]
) -> Iterator[tuple[str, list[bytes]]]:
    folder = suite.folder.resolve()
    for path in suite.files(store.secrets):
        name = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
        if not layout.is_safe(name) or path.name.startswith(".env") or path.suffix == ".env":
            left_out.append(f"{path}: it is private, or outside the suite's folder")
            continue
        data = path.read_bytes()
        if store.secrets.found_in(data):
            data = store.secrets.scrub(data.decode(errors="surrogateescape")).encode(
                errors="surrogateescape"
            )
            left_out.append(f"a secret in {name}, which has a mask in its place")
        yield layout.PROJECT + name, [data]


def _evidence(salvage: Salvage, store: Store) -> Iterator[tuple[str, Iterable[bytes]]]:
    def lines(values: Iterable[object]) -> Iterator[bytes]:
        """What was stored before its secret was known is masked too."""
        for line in (as_lines([value]) for value in values):
            yield store.secrets.scrub_json(line).removesuffix(b"\n") + b"\n"

    manifests, checks = salvage.manifests(), salvage.checks()
    yield layout.PROMPTS, lines(salvage.prompts())
    yield layout.VERDICTS, lines(filter(None, map(salvage.verdict, filter(None, checks))))
    yield layout.CHECKS, lines(filter(None, checks))
    yield layout.LABELS, lines(salvage.records(LABEL_RECORDS, Label))
    yield layout.SWEEPS, lines(salvage.records(SWEEP_RECORDS, Sweep))
    yield layout.EXPECTATIONS, lines(salvage.records(EXPECTATION_RECORDS, object))
    for version, dataset in salvage.datasets.items():
        yield layout.dataset_file(version), lines(dataset)
    texts: dict[str, bytes | None] = {}

    def set_aside(match: re.Match[bytes]) -> bytes:
        texts.setdefault(name := layout.text_file(digest_bytes(match[1])), match[1])
        return b'"%b"' % name.encode()

    for manifest in filter(None, manifests):
        trials = lines(salvage.trials(manifest))
        shortened = (layout.BASE64.sub(set_aside, line) for line in trials)
        yield layout.trials_file(manifest.id), shortened
        for name, text in texts.items():
            if text:
                yield name, [text]
                texts[name] = None
    yield layout.RUNS, lines(salvage.with_concerns(manifests, checks))


def _earlier_files(suite: LoadedSuite, salvage: Salvage) -> Iterator[tuple[str, list[bytes]]]:
    known = set(suite.dataset.files.items()) if suite.file.files else set()
    datasets = salvage.datasets.values()
    named = {
        hash: name for d in datasets for name, hash in d.files.items() if (name, hash) not in known
    }
    for hash, name in named.items():
        if (data := salvage.file(name, hash)) is not None:
            yield layout.case_file(hash), [data]
