from datetime import datetime
from typing import Literal

from msgspec import Struct

from samecase.model.blame import Blame
from samecase.model.cases import Selection
from samecase.model.concerns import Concern
from samecase.model.rules import Verdict
from samecase.model.scores import Metric

METHOD = 3

CheckState = Literal["started", "stopped", "finished"]
"""A check that was killed stays `started`. One that ran out of budget, or lacks scores, stops."""


class ContractChange(Struct, omit_defaults=True):
    """What a change does to the cases, evaluators, rules and guards of the commit before it."""

    new_cases: list[str] = []
    guards: list[str] = []
    """Those that are on in the baseline's commit. The change cannot switch them off for itself."""
    loosened: list[str] = []
    """Each amendment that may make a pass easier, in words."""
    failures: list[str] | None = None
    """What holds the change under the earlier contract alone. `None` until that was tried."""


class Check(Struct, kw_only=True, omit_defaults=True):
    """Two runs with the options under which they were compared. Several checks may share a run."""

    id: str
    created: datetime
    command: Literal["check", "gate", "sweep"] = "check"
    sweep: str | None = None
    """The id of the sweep that it is part of."""
    baseline: str
    """Like `candidate`, a run's id or the path of a results file."""
    candidate: str
    names: tuple[str, str]
    """What the user called the two sides."""
    approval: str | None = None
    """For a baseline that is read from the ledger, and has no run of its own: its entry."""
    comparers: dict[str, Metric] = {}
    """The metrics that need both sides' outputs."""
    selection: Selection = Selection()
    common: bool = False
    locked: bool = False
    has_stored_baseline: bool = False
    """Whether the baseline's first pass was run before the candidate's, and not beside it."""
    unrelated: list[str] = []
    """The changed files, if all are `unrelated`. It then has no trials."""
    has_same_code: bool = False
    """Whether the sides' code differs at most in comments and layout."""
    repeats_replies: bool = False
    """Whether a case that the change does not reach is rerun on the replies of its first pass."""
    method: int = 1
    """The version of the statistics that chose its trials."""
    is_quick: bool = False
    """Whether a pass may promise less, and so needs no further pass over all cases."""
    contract: ContractChange | None = None
    """`None` in the checks of earlier releases, to which no guard applies."""
    state: CheckState = "started"
    reruns_pending: bool = False
    """Whether it ended before the gate had all the trials that it wanted."""
    concerns: list[Concern] = []
    """Those that came up while it ran, and that its two runs do not show."""
    verdict: Verdict | None = None
    ledger: str | None = None
    """A hash of the ledger's entries and of the rules when the verdict was given."""
    blame: Blame | None = None
    calls: int = 0
    """The attempts of every command that worked on it."""
    spent: float | None = 0.0
    """Their dollars, judges included; `None` if a price is unknown."""

    @property
    def is_closed_earlier(self) -> bool:
        """Whether an earlier release gave it all the trials that its own statistics wanted."""
        return self.method < METHOD and not self.reruns_pending

    @property
    def runs(self) -> tuple[str, str]:
        return self.baseline, self.candidate
