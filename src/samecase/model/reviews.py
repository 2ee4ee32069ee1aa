"""What people have a say in: changes to the contract, and decisions with what they had seen."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from samecase.model.cases import Slice

Terms = dict[str, Any]
Contract = dict[str, Terms]
"""All that decides how hard the exam is, by keys such as `case:late-order` and `rule:accuracy`.

It holds hashes of cases, and never their text.
"""

How = Literal["loosened", "removed", "relabelled", "changed", "tightened", "added"]
"""Those that make a pass easier come first."""


class Amendment(Struct, kw_only=True):
    """One change to the contract."""

    part: str
    """case, rule, evaluator, evaluator_code, evaluator_data, settings or recording."""
    name: str
    how: How
    detail: str = ""
    reason: str | None = None
    """`None` if the change is not in the ledger."""
    by: str | None = None
    at: datetime | None = None

    def __str__(self) -> str:
        what = f"{self.part.replace('_', ' ')} {self.name} {self.how}"
        return f"{what} ({self.detail})" if self.detail else what


class Review(Struct, kw_only=True, omit_defaults=True):
    """A person's decision on one candidate."""

    approved: bool
    rules: list[str]
    case: str | None = None
    """`None` for the whole of each rule."""
    overrides: bool = False
    """Whether it may lift a block."""
    reason: str
    by: str


class SeenCase(Struct, omit_defaults=True):
    version: str
    """A hash of the case."""
    outputs: list[str] = []
    """The status and a hash of each different output that fell short."""
    is_steady: bool = False
    """Whether several trials gave the one output, or the suite says that they would."""
    example: str | None = None
    """The start of an output that may vary, redacted, for reports to show beside a later one."""
    requests: list[str] = []
    values: list[str] = []
    """Hashes of what the model was asked, and of the outputs without the model's own prose. Neither
    has what varies by itself. Each is empty if no two trials agree, and before format 3."""


class Seen(Struct, kw_only=True, omit_defaults=True):
    """One finding, as a person saw it when they approved it."""

    rule: str
    slice: Slice = {}
    kind: str
    evaluator: str
    """The metric's name and version."""
    was_block: bool = False
    cases: dict[str, SeenCase] = {}
    listed: int = 0
    """How many cases it named, also those that this decision is not about."""
    selection: str | None = None
    """For a finding about many cases together: a hash of them all."""
    severity: float = 0.0
    """For the same: how bad it was, on the finding's own scale."""
    requests: str | None = None
    """For the same: a hash of every case's first model request."""


class Label(Struct):
    """A person's verdict on one output, under a judge's rubric."""

    run: str
    """Like `case` and `trial`, where the output was seen."""
    case: str
    trial: int
    metric: str
    human: str
    output: str = ""
    rubric: str = ""
    by: str = ""
    at: float = 0.0
    """The first release kept none of these four."""
