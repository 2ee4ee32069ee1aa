"""Which kinds of damage to an agent its suite notices."""

from datetime import datetime
from typing import Literal

from samecase.model.bases import Result
from samecase.model.replies import ModelCalls
from samecase.model.rules import Verdict

Kind = Literal["instruction", "tool", "result"]
How = Literal["removed", "withheld", "wrong", "failed"]
Outcome = Literal["caught", "missed", "no effect", "undecided"]


class Mutation(Result, kw_only=True):
    kind: Kind
    text: str
    """The line that was removed, or the tool's name."""
    how: How
    outcome: Outcome = "undecided"
    cases: list[str] = []
    """Those that caught it, or whose behaviour it changed."""
    reason: str = ""
    reached: int = 0
    """The number of cases whose requests it changes."""


class AuditedLine(Result):
    text: str
    mutation: int | None
    """Its place among the mutations. `None` for a line that was not removed."""


class Audit(Result, kw_only=True):
    mutations: list[Mutation]
    prompts: list[list[AuditedLine]] = []
    variant: str
    cases: int
    created: datetime
    calls: int = 0
    model_calls: ModelCalls
    spent: float | None = 0.0
    stopped: str | None = None

    @property
    def exit_code(self) -> int:
        return Verdict.INVALID.exit_code if self.stopped else 0

    def with_outcome(self, outcome: Outcome) -> list[Mutation]:
        return [mutation for mutation in self.mutations if mutation.outcome == outcome]
