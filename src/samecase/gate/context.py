"""All that a guard may look at: the trials, and what bears on them from outside the two runs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from samecase.compare.hashes import request_hashes, usual
from samecase.compare.readings import BASELINE, SIDES, Paired, SideIndex
from samecase.gate.evidence import Clause, Evidence, Settings
from samecase.gate.findings import Finding, RuleResult
from samecase.gate.procedures import decide_clauses
from samecase.model import Concern, Review, Run, Seen, Trace, Trial
from samecase.model.checks import ContractChange

Origin = Literal["fresh", "stored", "approved"]
"""Where the first pass of a baseline comes from."""


SameVersion = Literal["wholly", "as seen"]
"""How far two fresh sides are one version: in every file, or in all that they were seen to use."""


class ScopedReview(NamedTuple):
    """A person's decision, with what it reaches."""

    review: Review
    seen: Sequence[Seen] | None
    """`None` for a ledger entry of format 1, which did not keep it."""
    unchanged: Collection[str] = ()
    """For such an entry: the cases that are as the ledger recorded them before it."""
    agent: str = ""
    """The fingerprint of the candidate that it was made on."""
    is_about_behaviour: bool = False
    """Before format 3, a decision was about one version of the agent."""
    has_same_agent: bool = True
    has_same_change: bool = True
    """Whether the two sides differ in the same way as then, whatever else has changed in both."""


class GateContext(NamedTuple):
    baseline: Origin = "fresh"
    distrusted: Mapping[str, str] = {}
    """Why, for each judge that may not decide alone."""
    reviews: Sequence[ScopedReview] = ()
    """Those that may apply to this candidate, the oldest first."""
    traces: Callable[[SideIndex, Trial], Trace | None] = lambda side, trial: None
    guards: Collection[str] = ()
    """The names of those that are on."""
    contract: ContractChange = ContractChange()
    accepted_failures: Mapping[str, float] = {}
    """By metric: the share of failing cases that a person last accepted in the baseline."""
    breaches: Mapping[str, Mapping[str, str]] = {}
    """By metric and case: an earlier run in which this same agent failed."""
    concerns: Sequence[Concern] = ()
    """Those that need a review."""
    is_unrelated: bool = False
    """Whether only files that the agent cannot use have changed."""
    same_version: SameVersion | None = None
    repeats_replies: bool = False
    """See `Check.repeats_replies`."""
    is_quick: bool = False
    """See `Check.is_quick`."""
    earlier_results: Sequence[RuleResult] = ()
    """For a check of an earlier release: what it found under these same rules."""
    knows_earlier_rules: bool = True
    """Release 0.1.0 kept no hash of them, so its results only fill in where trials are lacking."""
    check: str | None = None
    """Its id, which the replies that it got from a provider carry."""

    def requests(self, runs: Sequence[Run], side: SideIndex, case_id: str) -> list[str]:
        """The hashes of what a case's trials usually ask the model."""
        trials = (t for t in runs[side].trials.get(case_id, {}).values() if t.status == "ok")
        traced = ((trial, self.traces(side, trial)) for trial in trials)
        return usual(request_hashes((trial, trace) for trial, trace in traced if trace))

    def asks_otherwise(self, runs: Sequence[Run], case_id: str) -> bool:
        """For sides that share no replies, as under `--fresh`."""
        old, new = (set(self.requests(runs, side, case_id)) for side in SIDES)
        return bool(self.guards and old and new) and old.isdisjoint(new)


@dataclass
class Facts:
    paired: Paired
    clauses: Sequence[Clause]
    settings: Settings
    context: GateContext
    evidence: dict[str, list[Evidence]] = field(default_factory=dict)
    """By metric, for each filling of its missing scores. `findings` fills it."""

    def findings(self) -> list[Finding]:
        """One for each clause, from the trials alone."""
        found: dict[Clause, Finding] = {}
        scored = self.paired.runs[BASELINE].manifest.metrics
        for name in dict.fromkeys([*scored, *(clause.rule.metric for clause in self.clauses)]):
            own = [clause for clause in self.clauses if clause.rule.metric == name]
            self.evidence[name], new = decide_clauses(own, self.paired.metrics[name], self.settings)
            found |= new
        return [found[clause].under_its_rule() for clause in self.clauses]

    def findings_with(self, paired: Paired, clauses: Iterable[Clause]) -> list[Finding]:
        """What the procedures would find on other trials, or on other clauses."""
        return Facts(paired, list(clauses), self.settings, self.context).findings()

    @cached_property
    def whole_clauses(self) -> list[Clause]:
        """One for each rule, on all of its cases."""
        return list({clause.name: clause for clause in self.clauses if not clause.slice}.values())
