"""The names and shapes in a bundle."""

import re
from pathlib import PurePosixPath
from typing import Generic, TypeVar

from msgspec import Struct

from samecase.model import Trace, Trial

FORMAT = 3
INDEX = "bundle.json"
PROJECT = "project/"
RUNS = "runs.jsonl"
PROMPTS = "prompts.jsonl"
CHECKS = "checks.jsonl"
VERDICTS = "verdicts.jsonl"
LABELS = "labels.jsonl"
SWEEPS = "sweeps.jsonl"
EXPECTATIONS = "expectations.jsonl"
"""These three came with format 3."""

T = TypeVar("T")


def dataset_file(version: str) -> str:
    return f"datasets/{version}.jsonl"


def trials_file(run: str) -> str:
    return f"trials/{run}.jsonl"


def case_file(hash: str) -> str:
    """For a version of a file that is no longer in the project."""
    return f"files/{hash}"


def text_file(hash: str) -> str:
    """A long Base64 text. In a trial, its name stands in its place."""
    return f"texts/{hash}.base64"


BASE64 = re.compile(rb'"((?:data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=_-]{4096,}+)"')
TEXT_NAME = re.compile(rb'"(texts/[0-9a-f]{32}\.base64)"')


class Index(Struct):
    format: int
    suite: str
    """The suite file's name under `project/`."""
    files: dict[str, str]
    """The SHA-256 of every other file."""


class TrialLine(Struct):
    trial: Trial
    traces: list[Trace]


class RecordLine(Struct, Generic[T]):
    key: str
    value: T


def is_safe(name: str) -> bool:
    """Whether the name stays inside a folder on every system, and out of git and the store."""
    parts = [part.lower().rstrip(". ") for part in name.split("/")]
    is_plain = name == str(PurePosixPath(name)) and not set(name) & set("\\:\0")
    return is_plain and {"", ".git", ".samecase", "git~1"}.isdisjoint(parts)
