"""Which parts of a change caused a block or a review."""

from typing import Literal

from samecase.model.bases import Result
from samecase.model.replies import ModelCalls
from samecase.model.rules import Verdict


class Cause(Result, kw_only=True):
    """One stretch of a file, or of a param's value."""

    file: str | None
    param: str | None
    removed: str
    added: str
    cases: list[str]
    """Those that it made worse."""
    line: int | None = None
    """Where it starts in the candidate's text."""
    loss: float = 0.0
    """In cases, as fresh trials have measured it."""
    share: float = 0.0
    """Of the loss on the cases that got worse."""
    group: int = 1
    """Causes with one number do their harm only together, or cannot be taken back apart."""
    whole: Literal["added", "deleted"] | None = None
    """For a file or a param that only one side has."""

    @property
    def place(self) -> str:
        name = self.file or f"the param {self.param}"
        if self.whole:
            return f"{name}, which the change {self.whole}"
        return f"{name}, line {self.line}" if self.line else name


class Blame(Result, kw_only=True):
    causes: list[Cause]
    """The largest first. With none, no single part explains the loss."""
    rest: Verdict
    """The verdict on the change without the causes."""
    rest_reason: str = ""
    kept_gains: list[str] = []
    """The cases that the change made better, and that are still better without the causes."""
    lost_gains: list[str] = []
    check: str
    parts: int
    patch: str | None = None
    """The file that takes the causes back, if one was written."""
    calls: int = 0
    """The attempts that this command made."""
    rest_calls: int = 0
    """Those among them that checked the rest."""
    model_calls: ModelCalls
    spent: float | None = 0.0
    stopped: str | None = None
    """Why it ended early. The causes so far are confirmed, and there may be more."""

    @property
    def exit_code(self) -> int:
        return Verdict.INVALID.exit_code if self.stopped else 0

    @property
    def groups(self) -> list[list[Cause]]:
        numbers = dict.fromkeys(cause.group for cause in self.causes)
        return [[cause for cause in self.causes if cause.group == each] for each in numbers]
