"""The files that git tracks, any of which an agent may read in a way that Python does not see."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from samecase.content import digest
from samecase.git import tracked_files
from samecase.ledger import FOLDER
from samecase.model import Hashes
from samecase.model.files import NOT_COMPARED

_MOST_ENTRIES = 300
_FOR_PEOPLE = re.compile(
    rf"(^|/)({FOLDER}/|\.samecase/|\.github/|\.git[\w.-]+$|test_\w*\.py$|conftest\.py$)"
    r"|(^|/)(README|LICENSE|CHANGELOG|CONTRIBUTING)[\w.-]*$"
)


def tracked(folder: Path, commit: str | None, versioned: Collection[str]) -> Hashes | None:
    """In a large repository, one hash stands for each folder that is far from the suite's.

    The `versioned` files are not compared, since a run records each of them in another way.
    """
    if not (ids := tracked_files(folder, commit)):
        return None
    ids = {n: id for n, id in ids.items() if n not in versioned and not _FOR_PEOPLE.search(n)}
    depth, deepest = 1, max((name.count("/") + 1 for name in ids), default=1)
    while depth < deepest and len({_entry(name, depth + 1) for name in ids}) <= _MOST_ENTRIES:
        depth += 1
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for name, id in ids.items():
        entries[_entry(name, depth)][name] = id
    hashes = {entry: digest(files)[:8] for entry, files in sorted(entries.items())}
    return hashes | dict.fromkeys(sorted(versioned), NOT_COMPARED)


def _entry(name: str, depth: int) -> str:
    parts = name.split("/", depth)
    return name if len(parts) <= depth else "/".join([*parts[:depth], ""])
