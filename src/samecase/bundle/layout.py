"""The names and shapes in a bundle."""

from pathlib import PurePosixPath

from msgspec import Struct

from samecase.model import Trace, Trial

FORMAT = 2
INDEX = "bundle.json"
PROJECT = "project/"
RUNS = "runs.jsonl"
PROMPTS = "prompts.jsonl"
CHECKS = "checks.jsonl"
VERDICTS = "verdicts.jsonl"


def dataset_file(version: str) -> str:
    return f"datasets/{version}.jsonl"


def trials_file(run: str) -> str:
    return f"trials/{run}.jsonl"


class Index(Struct):
    format: int
    suite: str
    """The suite file's name under `project/`."""
    files: dict[str, str]
    """The SHA-256 of every other file."""


class TrialLine(Struct):
    trial: Trial
    traces: list[Trace]


def is_safe(name: str) -> bool:
    """Whether the name stays inside a folder on every system, and out of git and the store."""
    parts = [part.lower().rstrip(". ") for part in name.split("/")]
    is_plain = name == str(PurePosixPath(name)) and not set(name) & set("\\:\0")
    return is_plain and {"", ".git", ".samecase", "git~1"}.isdisjoint(parts)
