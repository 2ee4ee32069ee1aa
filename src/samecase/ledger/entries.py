"""The kinds of entry. Their fields are the ledger's format."""

from collections.abc import Iterator
from datetime import datetime
from typing import Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from samecase.errors import some
from samecase.model import Contract, Hashes, Manifest, Review, Seen, Status, Terms, Trial
from samecase.model.traces import BadEnding

FORMAT = 3
"""The latest. Each kind of entry is written in the earliest format that has all of its fields."""


class Entry(Struct, kw_only=True, tag_field="kind", tag=str.lower):
    format: int = 1
    at: datetime
    by: str
    reason: str

    @property
    def summary(self) -> str:
        return "changed the contract"


class Record(Entry, kw_only=True):
    """Changes to the contract."""

    changes: dict[str, Terms | None]
    """The new terms under each key; `None` for what was removed."""


class ApprovedTrial(Struct, omit_defaults=True):
    scores: dict[str, float | None]
    """`None` where a metric does not apply."""
    status: Status = "ok"
    latency: float | None = None
    cost: float | None = None
    tokens: int | None = None
    first_token: float | None = None
    turns: int = 1
    tools: list[str] | None = None
    bad_endings: list[BadEnding] | None = None
    """These two are for the guards. They are unknown before format 3."""

    @classmethod
    def of(cls, trial: Trial) -> Self:
        scores = {name: score.value for name, score in trial.scores.items()}
        latency = trial.latency and round(trial.latency, 6)
        measures = (trial.cost, trial.tokens, trial.first_token, trial.turns)
        tools = None if trial.tools is UNSET else [call.name for call in trial.tools]
        endings = None if trial.bad_endings is UNSET else list(trial.bad_endings)
        return cls(scores, trial.status, latency, *measures, tools, endings)

    def has_the_results_of(self, trial: Trial) -> bool:
        return replace(self.of(trial), tools=self.tools, bad_endings=self.bad_endings) == self


class Approval(Entry, kw_only=True):
    """A run made the baseline, with all that a comparison needs when the store is empty."""

    format: int = 3
    run: Manifest
    """Without the text of its prompts."""
    models: list[str]
    contract: Contract
    trials: dict[str, list[ApprovedTrial]]
    """The first pass of each case."""

    @property
    def summary(self) -> str:
        return f"approved run {self.run.id} of {self.run.variant.name} as the baseline"


class Calibration(Entry, kw_only=True):
    judge: str
    version: str
    accepted: bool
    confusion: dict[str, dict[str, int]]
    sensitivity: float | None
    specificity: float | None
    kappa: float | None

    @property
    def summary(self) -> str:
        return f"calibrated the judge {self.judge}: {'accepted' if self.accepted else 'refused'}"


class Kept(Struct):
    """The hashes of a case's expectation before and after `--keep`."""

    before: str
    after: str


class Reviewed(Entry, kw_only=True, tag="review"):
    format: int = 3
    fingerprint: str
    """The candidate's. Before format 3, the decision ends when the agent changes."""
    approved: bool
    rules: list[str]
    case: str | None
    overrides: bool
    seen: list[Seen] | None = None
    """The findings that it is about. Format 1 has none, and format 2 none for a rejection."""
    reads: Hashes = {}
    """The files that the candidate read. With the fingerprint, they say if an agent is that one."""
    baseline: str | None = None
    change: str | None = None
    """The baseline's fingerprint, and a hash of how the two sides differed. From format 3 on."""

    trace: str | None = None
    """For an answer from Langfuse: the trace that it was given on."""
    group: list[str] = []
    """In place of `case`, for a decision on several."""
    kept: dict[str, Kept] | UnsetType = UNSET
    """By case."""

    @property
    def reviews(self) -> Iterator[tuple[Review, list[Seen] | None]]:
        """Each with what it covers. A group counts as one decision for each of its cases."""
        review = Review(**{name: getattr(self, name) for name in Review.__struct_fields__})
        if not self.group:
            yield review, self.seen
        for id in self.group:
            seen = [replace(s, cases={id: s.cases[id]}) for s in self.seen or () if id in s.cases]
            yield replace(review, case=id), seen

    @property
    def summary(self) -> str:
        how = "overrode" if self.overrides else "approved" if self.approved else "rejected"
        cases = some(self.group) or self.case
        return f"{how} {', '.join(self.rules)}" + (f" on {cases}" if cases else "")


class Undo(Entry, kw_only=True):
    """Takes a decision back, as if it had never been made."""

    format: int = 3
    decision: str
    """The name of its entry."""

    @property
    def summary(self) -> str:
        return f"took back the decision {entry_id(self.decision)}"


AnyEntry = Record | Approval | Calibration | Reviewed | Undo


def entry_id(name: str) -> str:
    """The hash in an entry's file name."""
    return name.removesuffix(".json").rpartition("-")[2]
