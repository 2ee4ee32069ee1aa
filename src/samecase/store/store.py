import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from samecase.content import digest
from samecase.errors import UsageError, is_disk_full
from samecase.model import Case, Check, Dataset, Manifest, Result, Run, Trace, Trial
from samecase.privacy.secrets import Secrets
from samecase.store.cases import masked, restored
from samecase.store.claims import Claims
from samecase.store.files import Files
from samecase.store.packing import compress_list, pack, unpack
from samecase.store.schema import connect, transaction

FILE = "store.sqlite"
T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_manifest = msgspec.json.Decoder(Manifest).decode
_trial = msgspec.json.Decoder(Trial).decode
_traces = msgspec.json.Decoder(list[Trace]).decode


class _Value(msgspec.Struct, gc=False):
    value: float | None
    status: str


class Outcome(msgspec.Struct, gc=False):
    """As much of a trial as ranking the cases takes."""

    case_id: str
    number: int
    status: str
    scores: dict[str, _Value]


_outcomes = msgspec.json.Decoder(list[Outcome]).decode


class PromptVersion(Result):
    param: str
    version: int
    hash: str
    path: str
    text: str


class Store:
    """A folder's results. Each method that writes is one transaction."""

    def __init__(self, folder: Path, todays_cases: Callable[[], Iterable[Case]] = list) -> None:
        self.folder, self._todays_cases = folder, todays_cases
        self.secrets = Secrets()
        path = folder / FILE
        try:
            if not path.exists():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
            self._db = connect(path)
        except (OSError, sqlite3.DatabaseError) as error:
            if is_disk_full(error):
                raise
            fix = "Check that the folder can be written to; if the file is damaged, move it away."
            raise UsageError(f"{path} cannot be opened: {error}. {fix}") from None
        self._claims = Claims(folder / "claims")
        self.files = Files(folder, self.secrets)
        self.datasets: dict[str, Dataset] = {}
        self._new_blobs: dict[str, bytes] = {}
        self._staged: dict[tuple[str, str, int], tuple[bytes, bytes]] = {}

    def close(self) -> None:
        self._db.close()
        self._claims.close()

    # Snapshots

    def save_dataset(self, dataset: Dataset) -> None:
        self.datasets[dataset.version] = dataset
        known = "SELECT 1 FROM datasets WHERE version = ?"
        with transaction(self._db):  # It waits for a prune that may be removing this one.
            if not self._db.execute(known, [dataset.version]).fetchone():
                row = (dataset.version, compress_list(masked(dataset, self.secrets)))
                self._db.execute("INSERT INTO datasets VALUES (?, ?)", row)

    def dataset(self, version: str) -> Dataset:
        if version not in self.datasets:
            query = "SELECT cases FROM datasets WHERE version = ?"
            (cases,) = self._db.execute(query, [version]).fetchone()
            stored = msgspec.json.decode(zlib.decompress(cases), type=list[Case])
            self.datasets[version] = restored(stored, version, self.secrets, self._todays_cases)
        return self.datasets[version]

    def save_prompt(self, param: str, path: str, text: str) -> int:
        """The text's version: the one that it has had, or else the next."""
        row = {"param": param, "hash": digest(text), "path": path, "text": text}
        self._db.execute(
            "INSERT OR IGNORE INTO prompts SELECT :param, count(*) + 1, :hash, :path, :text "
            "FROM prompts WHERE param = :param",
            row,
        )
        query = "SELECT version FROM prompts WHERE param = :param AND hash = :hash"
        return int(self._db.execute(query, row).fetchone()[0])

    def prompts(self) -> list[PromptVersion]:
        return [
            PromptVersion(param=param, version=version, hash=hash, path=path, text=text)
            for param, version, hash, path, text in self._db.execute(
                "SELECT param, version, hash, path, text FROM prompts ORDER BY param, version"
            )
        ]

    # Runs

    def save_manifests(self, *manifests: Manifest) -> None:
        rows = [self._manifest_row(manifest) for manifest in manifests]
        with self._writing():
            self._write_manifests(rows)

    def manifests(self) -> list[Manifest]:
        """The newest first."""
        rows = self._db.execute("SELECT manifest FROM runs ORDER BY rowid DESC").fetchall()
        return [_manifest(self._unpack(manifest)) for (manifest,) in rows]

    def current_manifests(self) -> list[Manifest]:
        """The newest first, without the copies that were kept when a run was revised."""
        return [manifest for manifest in self.manifests() if not manifest.superseded_by]

    def run(self, manifest: Manifest, only: Sequence[str] | None = None) -> Run:
        """`only` names the cases whose trials are wanted."""
        run = Run(manifest, self.dataset(manifest.dataset))
        for trial in self.trials(run.id, only):
            run.add(trial)
        if manifest.source:
            run.plan_as_run()
        return run

    def claim(self, run: str) -> None:
        """Keeps other commands from adding to the run until this store is closed."""
        if not self._claims.take(run):
            raise UsageError(f"Another command is adding to run {run}. Wait for it to end.")

    def is_claimed(self, run: str) -> bool:
        return self._claims.is_taken(run)

    def claimed_run(self, manifest: Manifest) -> Run:
        self.claim(manifest.id)
        return self.run(manifest)

    def trials(self, run: str, only: Sequence[str] | None = None) -> Iterator[Trial]:
        query = "SELECT trial FROM trials WHERE run = ?"
        if only is None:
            rows: Iterable[tuple[bytes]] = self._db.execute(query, [run])
        else:
            rows = (
                r for id in only for r in self._db.execute(f"{query} AND case_id = ?", [run, id])
            )
        return (_trial(self._unpack(trial)) for (trial,) in rows)

    def trials_like(self, run: str, *patterns: str) -> Iterator[Trial]:
        """A quick first sieve, by LIKE on their JSON. Those stored compressed all come through."""
        tests = "".join(" OR CAST(trial AS TEXT) LIKE ?" for _ in patterns)
        query = (
            f"SELECT trial FROM trials WHERE run = ? AND (trial >= x'78' AND trial < x'79'{tests})"
        )
        return (_trial(self._unpack(t)) for (t,) in self._db.execute(query, [run, *patterns]))

    def outcomes(self, run: str) -> Iterator[Outcome]:
        """The scores' values alone, which are read much faster than whole trials."""
        rows = self._db.execute("SELECT trial FROM trials WHERE run = ?", [run])
        while batch := rows.fetchmany(1000):
            yield from _outcomes(b"[%b]" % b",".join([self._unpack(t) for (t,) in batch]))

    def pulse(self) -> str:
        """Changes when a trial, a run or a verdict is added, and when a run finishes."""
        query = (
            "SELECT (SELECT max(rowid) FROM trials), (SELECT max(rowid) FROM records), "
            "(SELECT max(rowid) FROM checks), "
            "count(*), total(length(manifest)) FROM runs"
        )
        return digest(self._db.execute(query).fetchone())

    def trial_counts(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT run, count(*) FROM trials GROUP BY run"))

    def revise(self, run: Run, archived: Manifest) -> None:
        """Makes the stored run equal to `run`, and keeps it as it was under another id."""
        rows = [self._manifest_row(archived), self._manifest_row(run.manifest)]
        kept = [(archived.id, self._pack(t), run.id, t.case_id, t.number) for t in run.all_trials()]
        with self._writing():
            self._write_manifests(rows)
            self._db.execute("UPDATE trials SET run = ? WHERE run = ?", [archived.id, run.id])
            self._db.executemany(
                "INSERT INTO trials SELECT ?3, case_id, number, ?2, traces FROM trials "
                "WHERE run = ?1 AND case_id = ?4 AND number = ?5",
                kept,
            )

    def replace_run(self, manifest: Manifest, trials: Iterable[tuple[Trial, list[Trace]]]) -> None:
        """Stores a whole run from elsewhere, in place of any earlier copy."""
        for trial, traces in trials:
            self.stage(manifest.id, trial, traces)
        row = self._manifest_row(manifest)
        with self._writing():
            self._write_manifests([row])
            self._db.execute("DELETE FROM trials WHERE run = ?", [manifest.id])
            self._write_staged()
        self._staged.clear()

    # Checks

    def save_check(self, check: Check, decision: object = None, *, as_latest: bool = True) -> None:
        """Without a `decision`, it keeps the one that it has."""
        row = check.id, self._pack(check), None if decision is None else self._pack(decision)
        kept = "coalesce(?3, (SELECT decision FROM checks WHERE id = ?1))"
        with self._writing():
            if as_latest:
                self._db.execute(f"INSERT OR REPLACE INTO checks VALUES (?1, ?2, {kept})", row)
            else:
                self._db.execute(
                    f"UPDATE checks SET record = ?2, decision = {kept} WHERE id = ?1", row
                )

    def checks(self) -> list[Check]:
        """The latest first."""
        rows = self._db.execute("SELECT record FROM checks ORDER BY rowid DESC").fetchall()
        return [msgspec.json.decode(self._unpack(record), type=Check) for (record,) in rows]

    def decision(self, check: Check, type: type[T]) -> T:
        """Of a check that has a verdict."""
        query = "SELECT decision FROM checks WHERE id = ?"
        (decision,) = self._db.execute(query, [check.id]).fetchone()
        return msgspec.json.decode(self._unpack(decision), type=type)

    # Records: small values by kind and key, such as labels and what has been sent.

    def save_records(self, kind: str, values: Mapping[str, object]) -> None:
        if rows := [(kind, key, self._pack(value)) for key, value in values.items()]:
            with self._writing():
                self._db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)

    def records(self, kind: str, type: type[T]) -> dict[str, T]:
        """In the order that they were last saved."""
        query = "SELECT key, value FROM records WHERE kind = ? ORDER BY rowid"
        rows = self._db.execute(query, [kind]).fetchall()
        return {key: msgspec.json.decode(self._unpack(value), type=type) for key, value in rows}

    def record(self, kind: str, key: str, type: type[T]) -> T | None:
        query = "SELECT value FROM records WHERE kind = ? AND key = ?"
        row = self._db.execute(query, [kind, key]).fetchone()
        return msgspec.json.decode(self._unpack(row[0]), type=type) if row else None

    # Trials

    def stage(self, run: str, trial: Trial, traces: Sequence[Trace]) -> Trial:
        """Readies a trial for `commit`, and returns it as it will be stored: without secrets."""
        trial_json, traces_json = _encode(trial), _encode(traces)
        if self.secrets.found_in(trial_json + traces_json):
            trial = self.secrets.scrub_trial(trial)
            traces = [self.secrets.scrub_trace(trace) for trace in traces]
            trial_json, traces_json = _encode(trial), _encode(traces)
        packed = pack(trial_json, self._new_blobs), pack(traces_json, self._new_blobs)
        self._staged[run, trial.case_id, trial.number] = packed
        return trial

    def commit(self) -> None:
        """Writes the staged trials. Those that finish together share a transaction."""
        if self._staged:
            with self._writing():
                self._write_staged()
            self._staged.clear()

    def traces(self, run: str, trial: Trial) -> list[Trace]:
        """One for each attempt. The last is the one that gave the trial its outcome."""
        query = "SELECT traces FROM trials WHERE run = ? AND case_id = ? AND number = ?"
        row = self._db.execute(query, [run, trial.case_id, trial.number]).fetchone()
        return _traces(self._unpack(row[0])) if row else []

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with transaction(self._db):
            if self._new_blobs:
                blobs = self._new_blobs.items()
                self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs)
            yield
        self._new_blobs.clear()

    def _write_staged(self) -> None:
        self._db.executemany(
            "INSERT INTO trials VALUES (?, ?, ?, ?, ?) ON CONFLICT (run, case_id, number) "
            "DO UPDATE SET trial = excluded.trial, traces = excluded.traces",
            # sqlite3 looks for an adapter for each `bytes`, but not for a `bytearray`.
            [
                (*key, bytearray(trial), bytearray(traces))
                for key, (trial, traces) in self._staged.items()
            ],
        )

    def _manifest_row(self, manifest: Manifest) -> tuple[str, bytes]:
        return manifest.id, self._pack(manifest)

    def _write_manifests(self, rows: Iterable[tuple[str, bytes]]) -> None:
        self._db.executemany(
            "INSERT INTO runs VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET manifest = ?2", rows
        )

    def _pack(self, value: object) -> bytes:
        return pack(self.secrets.scrub_json(_encode(value)), self._new_blobs)

    def _unpack(self, packed: bytes) -> bytes:
        return unpack(packed, self._blob)

    def _blob(self, hash: str) -> bytes:
        (data,) = self._db.execute("SELECT data FROM blobs WHERE hash = ?", [hash]).fetchone()
        return bytes(data)
