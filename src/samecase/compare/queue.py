"""What awaits a person."""

from typing import Any

from samecase.model import Result, Slice, Verdict


class Answer(Result):
    output: Any
    score: float | None
    reason: str


class Exhibit(Result):
    """A case with the trial of each side that shows the difference best."""

    case: str
    input: Any
    expected_output: Any
    baseline: Answer | None
    candidate: Answer | None


class Alike(Result):
    """Cases whose outputs changed in the same way, and can be decided together."""

    group: str
    description: str
    cases: list[str]
    needs_samples: bool = False
    """Whether the description leaves out the values, as it does for free text."""


class Pending(Result):
    rule: str
    metric: str
    slice: Slice
    reason: str
    cases: list[Exhibit]
    """Those that nobody has decided yet."""
    groups: list[Alike] = []


class Queue(Result):
    baseline: str
    candidate: str
    fingerprint: str
    verdict: Verdict
    """With every decision so far."""
    items: list[Pending]
    check: str = ""
    decided: str | None = None
    """What this command decided."""
    decision: str | None = None
    """The id of that decision, which `review undo` takes."""
    notes: list[str] = []
    bundle: str | None = None
    """The file that the check came from, if it ran elsewhere."""
    entries: list[str] = []
    """The files that this command wrote to the ledger."""


class Undone(Result):
    decision: str
    """The id of the decision that was taken back."""
    undone: str
    """What it was."""
    queue: Queue | None
    """Of the latest check of that agent, if the store has one."""
    notes: list[str]
    entries: list[str]
    """The files that this command wrote to the ledger."""
