"""What a finding means once its rule's `on_fail` and `on_error` apply."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from samecase.content import as_json
from samecase.gate.evidence import Clause, Extent, Finding, Want
from samecase.model import Result, Review, Slice, Verdict


class RuleResult(Result):
    """One rule on one slice."""

    rule: str
    metric: str
    slice: Slice
    verdict: Verdict
    cases: list[str]
    """The cases behind a verdict other than pass, the clearest first."""
    reason: str
    warning: bool = False
    """The rule did not hold, and passes because it has `on_fail = "warn"`."""
    undecided: bool = False
    """More trials could have decided it."""
    reviews: list[Review] = []
    """The decisions of people that gave it its verdict."""
    overridden: bool = False
    """It failed, and a person let it pass."""

    approved_cases: list[str] = []
    """Those of `cases` that a person has approved, while others still await one."""
    catches: str | None = None
    """For a pass against the baseline: how large a loss would have been caught."""
    advice: str | None = None
    """What would let the rule see more."""
    is_broken: bool = False
    """The trials show that the rule does not hold, whatever `on_fail` makes of that."""
    rejected: bool = False
    """It blocks only because a person rejected it, or one of its cases."""
    is_blind: bool = False
    """So much fails on both sides that it could not have detected a loss."""

    @property
    def label(self) -> str:
        """The verdict as reports give it, where a warning must not look like a plain pass."""
        return "warn" if self.warning else self.verdict.value

    @property
    def awaited(self) -> list[str] | None:
        """The cases that nobody has decided. `None` if the rule awaits no person."""
        decided = {*self.approved_cases, *(review.case for review in self.reviews)}
        left = [id for id in self.cases if id not in decided]
        if self.verdict is Verdict.REVIEW:
            return left
        return left if self.rejected and left and None not in decided else None


@dataclass(kw_only=True)
class Outcome:
    """One finding on one clause. A rule's result on a slice is the worst of its outcomes."""

    clause: Clause
    kind: str
    """The clause's requirement, or what else was found, such as `missing` or `crash`."""
    verdict: Verdict
    reason: str
    cases: Sequence[str] = ()
    wanted: frozenset[Want] = frozenset()
    extent: Extent | None = None
    is_deepening: bool = False
    catches: str | None = None
    advice: str | None = None
    warning: bool = False
    reviews: list[Review] = field(default_factory=list)
    overridden: bool = False
    is_broken: bool = False
    rejected: bool = False
    approved_cases: Collection[str] = ()
    may_be_lifted: bool = False
    """For a block: whether the wanted trials could show that an override covers it."""

    @classmethod
    def of(cls, clause: Clause, finding: Finding) -> "Outcome":
        finding = finding._replace(kind=finding.kind or clause.requirement)
        outcome = cls(clause=clause, **finding._asdict())
        if finding.verdict is Verdict.INVALID:
            outcome.kind, outcome.verdict = "missing", Verdict(clause.rule.on_error)
        elif finding.verdict is not Verdict.PASS and clause.rule.on_fail == "warn":
            outcome.verdict, outcome.warning = Verdict.PASS, True
        elif finding.verdict is Verdict.BLOCK:
            outcome.verdict = Verdict(clause.rule.on_fail)
        if finding.verdict is Verdict.BLOCK:
            outcome.wanted, outcome.is_broken = frozenset(), True
        return outcome


def deciding(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """For each rule and slice, the outcomes that give it its verdict."""
    groups: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.clause.name, as_json(outcome.clause.slice)].append(outcome)

    def weight(outcome: Outcome) -> tuple[int, bool, bool]:
        return outcome.verdict.rank, not outcome.reviews, not outcome.warning

    return [
        [outcome for outcome in group if weight(outcome) == min(map(weight, group))]
        for group in groups.values()
    ]


def rule_result(outcomes: Sequence[Outcome]) -> RuleResult:
    """Of outcomes with one verdict. A person must see all that they are asked to approve."""
    first = outcomes[0]
    is_quiet = first.verdict is Verdict.PASS and not (first.warning or first.reviews)
    reasons = dict.fromkeys(outcome.reason for outcome in ([first] if is_quiet else outcomes))
    cases = dict.fromkeys(id for outcome in outcomes for id in outcome.cases)
    awaited = {case for o in outcomes for case in o.cases if case not in o.approved_cases}
    reviews = {id(review): review for outcome in outcomes for review in outcome.reviews}
    return RuleResult(
        rule=first.clause.name,
        metric=first.clause.rule.metric,
        slice=first.clause.slice,
        verdict=first.verdict,
        cases=list(cases),
        reason="; ".join(reasons),
        warning=first.warning,
        undecided=first.verdict is not Verdict.BLOCK
        and not reviews
        and any(outcome.wanted for outcome in outcomes),
        reviews=list(reviews.values()),
        overridden=any(outcome.overridden for outcome in outcomes),
        catches=next((o.catches for o in outcomes if o.catches and is_quiet), None),
        is_broken=first.is_broken,
        is_blind=any(outcome.kind in ("blind", "failed part") for outcome in outcomes),
        rejected=all(outcome.rejected for outcome in outcomes),
        advice=next((outcome.advice for outcome in outcomes if outcome.advice), None),
        approved_cases=[case for case in cases if case not in awaited],
    )
