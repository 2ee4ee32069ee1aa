"""Results files: one run of any tool."""

import re
from collections.abc import Mapping
from pathlib import Path

from samecase.model import Metric, Run

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson")
_REFERENCE = re.compile(r"(?P<file>.*\.(json|jsonl|eval))(#(?P<column>[0-9]+))?", re.IGNORECASE)


def is_table(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def is_results_file(reference: str) -> bool:
    return is_table(reference) or bool(_REFERENCE.fullmatch(reference))


def read_results(
    path: Path, known: Mapping[str, Metric], range: tuple[float, float] = (0.0, 1.0)
) -> Run:
    """A score that is not among the `known` metrics runs over `range`, and higher is better.

    `results.json#2` stands for the second prompt or provider in a file of promptfoo's.
    """
    from samecase.datasets.results.reading import read_run  # Few commands need it.

    parts = _REFERENCE.fullmatch(str(path))
    file = Path(parts["file"]) if parts else path
    column = int(parts["column"]) if parts and parts["column"] else None
    return read_run(path, file, column, known, range)
