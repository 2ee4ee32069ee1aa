"""Writes files for users: whole or not at all, and never over their work unasked."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    """A file to write to, which takes the place of `path` once it is whole."""
    draft = path.parent / f".{path.name}.{os.getpid()}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
            yield path
            return
        yield draft
        draft.replace(path.resolve())
    except OSError as error:
        if is_disk_full(error):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise UsageError(f"{path} cannot be written: {error.strerror}. Name another.") from None
    finally:
        if draft.exists():
            draft.unlink()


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
