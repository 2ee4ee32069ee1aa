"""Writes files for users: whole or not at all, and never over their work unasked."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from samecase.errors import UsageError, is_disk_full
from samecase.model import Case, Run, Trial


def write_file(path: Path, data: bytes, *, replace: bool = True) -> None:
    with drafted(path) as draft:
        if not replace and path.is_file() and path.read_bytes() != data:
            raise UsageError(f"{path} exists and differs. Name another file, or add --force.")
        draft.write_bytes(data)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write to, which takes the place of `path` once it is whole.

    A file that is replaced keeps its mode and its owners, and a link stays a link.
    """
    draft = draft_of(path, os.getpid())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        old = path.stat() if path.exists() else None
        if old and not stat.S_ISREG(old.st_mode):  # Such as a pipe, which must not be replaced.
            yield path
            return
        draft.unlink(missing_ok=True)
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        yield draft
        if old:
            _give_access(draft, old)
        draft.replace(os.path.realpath(path))
    except OSError as error:
        if not is_disk_full(error):
            raise UsageError(f"{path} cannot be written: {error.strerror}. Name another.") from None
        if error.filename not in (None, str(draft)):  # It is about another file.
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def draft_of(path: Path, process: int) -> Path:
    """Beside the real file, since a link may lead to another disk."""
    real = Path(os.path.realpath(path))
    return real.parent / f".{real.name}.{process}"


def _give_access(draft: Path, old: os.stat_result) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(draft, owner, group)
    if draft.stat().st_gid != old.st_gid:  # This other group gets no more than everyone has.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # Some file systems have no modes.
        draft.chmod(mode)


def as_lines(values: Iterable[Any]) -> bytes:
    return b"".join(msgspec.json.format(msgspec.json.encode(v), indent=0) + b"\n" for v in values)


def results_rows(run: Run, *, whole: bool = False) -> Iterator[dict[str, Any]]:
    """The first pass as the rows of a results file. What did not run is there, with no scores."""
    for case in run.dataset:
        for number, trial in enumerate(run.first_pass(case.id)):
            values = {name: score.value for name, score in trial.scores.items()} if trial else {}
            yield {
                "case_id": case.id,
                "trial": number,
                **{f"score.{name}": values.get(name) for name in run.manifest.metrics},
                "latency": trial and trial.latency,
                "cost": trial and trial.cost,
                **(_for_people(case, trial) if whole else {}),
                "metadata": case.metadata,
            }


def _for_people(case: Case, trial: Trial | None) -> dict[str, Any]:
    scores = trial.scores if trial else {}
    return {
        "input": case.asked,
        "expected_output": case.expected_output if case.has_expectation else None,
        "output": trial and trial.output,
        "error": trial and trial.error,
        **{f"reason.{name}": score.reason for name, score in scores.items()},
    }
