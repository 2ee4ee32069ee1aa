import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from samecase.content import digest, digest_bytes
from samecase.errors import Damaged, UsageError, is_disk_full
from samecase.model import Case, Check, Dataset, Manifest, Result, Run, Trace, Trial
from samecase.privacy.secrets import Secrets
from samecase.store.cases import masked, restored
from samecase.store.claims import Claims
from samecase.store.files import Files
from samecase.store.packing import UNREADABLE, compress_list, pack, unpack
from samecase.store.schema import connect, transaction

FILE = "store.sqlite"
AUDIT_RECORDS = "audit"
LABEL_RECORDS, SWEEP_RECORDS, EXPECTATION_RECORDS = "label", "sweep", "expectation"
"""The kinds of record that are people's work, and so travel in a bundle."""
T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_manifest = msgspec.json.Decoder(Manifest).decode
_check = msgspec.json.Decoder(Check).decode
_trial = msgspec.json.Decoder(Trial).decode
_traces = msgspec.json.Decoder(list[Trace]).decode


class _Value(msgspec.Struct, gc=False):
    value: float | None
    status: str


class TrialScores(msgspec.Struct, gc=False):
    """As much of a trial as ranking the cases takes."""

    case_id: str
    number: int
    status: str
    scores: dict[str, _Value]
    latency: float | None = None
    cost: float | None = None
    tokens: int | None = None


_scores = msgspec.json.Decoder(list[TrialScores]).decode


class PromptVersion(Result):
    param: str
    version: int
    hash: str
    path: str
    text: str


class Store:
    """A folder's results. Each method that writes is one transaction.

    Each method that reads raises `Damaged` for a row that cannot be read.
    """

    def __init__(self, folder: Path, todays_cases: Callable[[], Iterable[Case]] = list) -> None:
        self.folder, self._todays_cases = folder, todays_cases
        self.secrets = Secrets()
        path = folder / FILE
        try:
            if not path.exists():
                # Outputs and traces are for their owner alone.
                folder.mkdir(0o700, parents=True, exist_ok=True)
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
            with _reading(f"dataset {version[:8]}"):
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
        return [self.prompt(*key) for key in self.prompt_keys()]

    def prompt_keys(self) -> list[tuple[str, int]]:
        return self._db.execute("SELECT param, version FROM prompts ORDER BY 1, 2").fetchall()

    def prompt(self, param: str, version: int) -> PromptVersion:
        query = "SELECT * FROM prompts WHERE param = ? AND version = ?"
        with _reading(f"version {version} of the prompt {param}"):
            rows = self._db.execute(query, [param, version])
            fields = zip((column[0] for column in rows.description), rows.fetchone(), strict=True)
            return msgspec.convert(dict(fields), PromptVersion)

    # Runs

    def save_manifests(self, *manifests: Manifest) -> None:
        rows = [self._manifest_row(manifest) for manifest in manifests]
        with self._writing():
            self._write_manifests(rows)

    def manifests(self) -> list[Manifest]:
        """The newest first."""
        rows = self._db.execute("SELECT id, manifest FROM runs ORDER BY rowid DESC").fetchall()
        return [self._decoded(f"run {id}", _manifest, manifest) for id, manifest in rows]

    def run_ids(self) -> list[str]:
        """The oldest first."""
        return [id for (id,) in self._db.execute("SELECT id FROM runs ORDER BY rowid")]

    def manifest(self, id: str) -> Manifest:
        with _reading(f"run {id}"):
            return _manifest(self._value("SELECT manifest FROM runs WHERE id = ?", id))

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
        query = "SELECT case_id, number, trial FROM trials WHERE run = ?"
        if only is None:
            rows: Iterable[Any] = self._db.execute(query, [run])
        else:
            rows = (
                r for id in only for r in self._db.execute(f"{query} AND case_id = ?", [run, id])
            )
        return (self._trial_in(run, *row) for row in rows)

    def trial_keys(self, run: str) -> list[tuple[str, int]]:
        query = "SELECT case_id, number FROM trials WHERE run = ?"
        return self._db.execute(query, [run]).fetchall()

    def trial(self, run: str, case: str, number: int) -> Trial:
        query = "SELECT trial FROM trials WHERE run = ? AND case_id = ? AND number = ?"
        with _reading(_trial_place(run, case, number)):
            (packed,) = self._db.execute(query, [run, case, number]).fetchone()
            return self._trial_in(run, case, number, packed)

    def trials_like(self, run: str, *patterns: str) -> Iterator[Trial]:
        """A quick first sieve, by LIKE on their JSON. Those stored compressed all come through."""
        tests = "".join(" OR CAST(trial AS TEXT) LIKE ?" for _ in patterns)
        query = (
            "SELECT case_id, number, trial FROM trials "
            f"WHERE run = ? AND (trial >= x'78' AND trial < x'79'{tests})"
        )
        return (self._trial_in(run, *row) for row in self._db.execute(query, [run, *patterns]))

    def scores(self, run: str) -> Iterator[TrialScores]:
        """The scores' values alone, which are read much faster than whole trials."""
        rows = self._db.execute("SELECT trial FROM trials WHERE run = ?", [run])
        while batch := rows.fetchmany(1000):
            with _reading(f"a trial of run {run}"):
                outcomes = _scores(b"[%b]" % b",".join([self._unpack(t) for (t,) in batch]))
            yield from outcomes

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
        kept = [(run.id, self._pack(t), archived.id, t.case_id, t.number) for t in run.all_trials()]
        with self._writing():
            self._write_manifests(rows)
            self._db.execute("UPDATE trials SET run = ? WHERE run = ?", [archived.id, run.id])
            self._db.executemany(
                "INSERT INTO trials SELECT ?, case_id, number, ?, traces FROM trials "
                "WHERE run = ? AND case_id = ? AND number = ?",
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
        packed = None if decision is None else self._pack(decision)
        row = {"id": check.id, "record": self._pack(check), "decision": packed}
        kept = "coalesce(:decision, (SELECT decision FROM checks WHERE id = :id))"
        with self._writing():
            if as_latest:
                self._db.execute(
                    f"INSERT OR REPLACE INTO checks VALUES (:id, :record, {kept})", row
                )
            else:
                self._db.execute(
                    f"UPDATE checks SET record = :record, decision = {kept} WHERE id = :id", row
                )

    def checks(self) -> list[Check]:
        """The latest first."""
        rows = self._db.execute("SELECT id, record FROM checks ORDER BY rowid DESC").fetchall()
        return [self._decoded(f"check {id}", _check, record) for id, record in rows]

    def check_ids(self) -> list[str]:
        """The oldest first."""
        return [id for (id,) in self._db.execute("SELECT id FROM checks ORDER BY rowid")]

    def check(self, id: str) -> Check:
        with _reading(f"check {id}"):
            return _check(self._value("SELECT record FROM checks WHERE id = ?", id))

    def decision(self, check: Check, type: type[T]) -> T:
        """Of a check that has a verdict."""
        query = "SELECT decision FROM checks WHERE id = ?"
        with _reading(f"the verdict of check {check.id}"):
            return msgspec.json.decode(self._value(query, check.id), type=type)

    # Records: small values by kind and key, such as labels and what has been sent.

    def save_records(self, kind: str, values: Mapping[str, object]) -> None:
        if rows := [(kind, key, self._pack(value)) for key, value in values.items()]:
            with self._writing():
                self._db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)

    def add_records(self, kind: str, values: Mapping[str, object]) -> int:
        """It replaces none, and gives the number of new ones."""
        rows = [(kind, key, self._pack(value)) for key, value in values.items()]
        with self._writing():
            query = "INSERT OR IGNORE INTO records VALUES (?, ?, ?)"
            return self._db.executemany(query, rows).rowcount if rows else 0

    def records(self, kind: str, type: type[T]) -> dict[str, T]:
        """In the order that they were last saved."""
        query = "SELECT key, value FROM records WHERE kind = ? ORDER BY rowid"
        rows = self._db.execute(query, [kind]).fetchall()
        decode = msgspec.json.Decoder(type).decode
        return {key: self._decoded(f"the {kind} {key}", decode, value) for key, value in rows}

    def record_keys(self, kind: str) -> list[str]:
        query = "SELECT key FROM records WHERE kind = ? ORDER BY rowid"
        return [key for (key,) in self._db.execute(query, [kind])]

    def record(self, kind: str, key: str, type: type[T]) -> T | None:
        query = "SELECT value FROM records WHERE kind = ? AND key = ?"
        with _reading(f"the {kind} {key}"):
            row = self._db.execute(query, [kind, key]).fetchone()
            return msgspec.json.decode(self._unpack(row[0]), type=type) if row else None

    # Trials

    def stage(self, run: str, trial: Trial, traces: Sequence[Trace]) -> Trial:
        """Readies a trial for `commit`, and returns it as it will be stored: without secrets."""
        trial_json, traces_json = _encode(trial), _encode([each.packed() for each in traces])
        if self.secrets.found_in(trial_json + traces_json):
            trial = self.secrets.scrub_trial(trial)
            traces = [self.secrets.scrub_trace(trace) for trace in traces]
            trial_json, traces_json = _encode(trial), _encode([each.packed() for each in traces])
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
        with _reading(f"the trace of {_trial_place(run, trial.case_id, trial.number)}"):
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
            "INSERT INTO runs VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET manifest = excluded.manifest",
            rows,
        )

    def _pack(self, value: object) -> bytes:
        return pack(self.secrets.scrub_json(_encode(value)), self._new_blobs)

    def _trial_in(self, run: str, case: str, number: int, packed: bytes) -> Trial:
        # This runs for every trial, and `_reading` would take as long as the decoding.
        try:
            trial = _trial(self._unpack(packed))
        except UNREADABLE:
            trial = None
        if trial is None or trial.case_id != case or trial.number != number:
            raise Damaged(_trial_place(run, case, number))
        return trial

    def _decoded(self, place: str, decode: Callable[[bytes], T], packed: bytes) -> T:
        with _reading(place):
            return decode(self._unpack(packed))

    def _value(self, query: str, id: str) -> bytes:
        (packed,) = self._db.execute(query, [id]).fetchone()
        return self._unpack(packed)

    def _unpack(self, packed: bytes) -> bytes:
        return unpack(packed, self._blob)

    def _blob(self, hash: str) -> bytes:
        (data,) = self._db.execute("SELECT data FROM blobs WHERE hash = ?", [hash]).fetchone()
        if digest_bytes(data) != hash:
            raise ValueError("a text does not match its hash")
        return bytes(data)


def _trial_place(run: str, case: str, number: int) -> str:
    return f"run {run}, case {case}, trial {number}"


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except UNREADABLE:
        raise Damaged(place) from None
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_CORRUPT") or "decode to UTF-8" in str(error):
            raise Damaged(place) from None
        raise
