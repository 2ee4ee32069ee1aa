"""What the commands on datasets return."""

from samecase.model import Case, Result
from samecase.privacy import Removal


class Imported(Result):
    file: str
    format: str
    cases: int
    expectations: int
    dataset: str
    left_out: list[str]
    rows: int = 0
    """Those that were read. Repeats among them became one case."""
    redacted: int = 0
    metadata: list[str] = []
    """The keys that the cases have there."""
    images: int = 0


class Exported(Result):
    file: str
    count: int
    noun: str
    left_out: list[str] = []


class Added(Result):
    case: Case
    file: str
    entry: str | None
    removals: list[Removal]


class Generated(Result):
    file: str
    kind: str
    count: int
    dataset: str
    """The suite's file of cases, to which they are not added yet."""
    left_out: list[str]
    notes: list[str]
