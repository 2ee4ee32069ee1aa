"""What was found on one clause, and the result that a rule's findings add up to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from samecase.content import as_json
from samecase.gate.evidence import Clause, Extent, Want
from samecase.model import Result, Review, Slice, Verdict


@dataclass(frozen=True)
class Finding:
    """Procedures make them, and guards and people's decisions change them or add others."""

    clause: Clause
    verdict: Verdict
    reason: str
    cases: Sequence[str] = ()
    wanted: frozenset[Want] = frozenset()
    """The trials that would take an undecided clause further."""
    _: KW_ONLY
    kind: str = ""
    """What was found, such as `missing` or `crash`. Left out, it is the clause's requirement."""
    extent: Extent | None = None
    """`None` for a finding about the cases that it names, and not about all of them together."""
    is_deepening: bool = False
    """Whether it only wants more trials of every case, with no sign of a loss."""
    may_be_lifted: bool = False
    """For a block: whether the wanted trials could show that an override covers it."""

    # `RuleResult` describes these.
    change: float | None = None
    catches: str | None = None
    advice: str | None = None
    examples: str = ""
    quoted: Sequence[str] = ()
    warning: bool = False
    is_broken: bool = False
    reviews: Sequence[Review] = ()
    overridden: bool = False
    rejected: bool = False
    approved_cases: Collection[str] = ()

    def under_its_rule(self) -> "Finding":
        """What it means once the rule's `on_fail` and `on_error` apply."""
        rule, found = self.clause.rule, replace(self, kind=self.kind or self.clause.requirement)
        if self.verdict is Verdict.INVALID:
            return replace(found, kind="missing", verdict=Verdict(rule.on_error))
        if self.verdict is Verdict.BLOCK:
            found = replace(found, wanted=frozenset(), is_broken=True)
        if self.verdict is not Verdict.PASS and rule.on_fail == "warn":
            return replace(found, verdict=Verdict.PASS, warning=True)
        return replace(found, verdict=Verdict(rule.on_fail)) if found.is_broken else found


class RuleResult(Result):
    """One rule on one slice."""

    rule: str
    metric: str
    slice: Slice
    verdict: Verdict
    cases: list[str]
    """The cases behind a verdict other than pass, the clearest first."""
    reason: str
    guard: str | None = None
    """For one of the rules that every suite has: its key under [guards]."""
    warning: bool = False
    """The rule did not hold, and passes because it has `on_fail = "warn"`."""
    undecided: bool = False
    """More trials could have decided it."""
    needs_only_trials: bool = False
    """It has found nothing so far, so there is nothing for a person to decide."""
    reviews: list[Review] = []
    """The decisions of people that gave it its verdict."""
    overridden: bool = False
    """It failed, and a person let it pass."""

    approved_cases: list[str] = []
    """Those of `cases` that a person has approved, while others still await one."""
    catches: str | None = None
    """For a pass against the baseline: how large a loss would have been caught."""
    change: float | None = None
    """For a tolerance with no `where`: the change in the mean, with the reruns."""
    advice: str | None = None
    """What would let the rule see more."""
    is_broken: bool = False
    """The trials show that the rule does not hold, whatever `on_fail` makes of that."""
    rejected: bool = False
    """It blocks only because a person rejected it, or one of its cases."""
    is_blind: bool = False
    """So much fails on both sides that it could not have detected a loss."""
    examples: str = ""
    """The cases that `reason` ends with, as in "See a, b"."""
    quoted: list[str] = []
    """The cases whose counts of passes `reason` gives."""

    @property
    def summary(self) -> str:
        """The reason, without its examples."""
        return self.reason.removesuffix(_see(self.examples))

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
            return None if self.needs_only_trials else left
        return left if self.rejected and left and None not in decided else None


def deciding(findings: Iterable[Finding]) -> list[list[Finding]]:
    """For each rule and slice, the findings that give it its verdict."""
    groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.clause.name, as_json(finding.clause.slice)].append(finding)

    def weight(finding: Finding) -> tuple[int, bool, bool]:
        return finding.verdict.rank, not finding.reviews, not finding.warning

    return [
        [finding for finding in group if weight(finding) == min(map(weight, group))]
        for group in groups.values()
    ]


def rule_result(findings: Sequence[Finding]) -> RuleResult:
    """Of findings with one verdict. A person must see all that they are asked to approve."""
    first = findings[0]
    is_quiet = first.verdict is Verdict.PASS and not (first.warning or first.reviews)
    said = [first] if is_quiet else findings
    examples = next((finding.examples for finding in said if finding.examples), "")
    cases = dict.fromkeys(case for finding in findings for case in finding.cases)
    awaited = {case for f in findings for case in f.cases if case not in f.approved_cases}
    reviews = {id(review): review for finding in findings for review in finding.reviews}
    return RuleResult(
        rule=first.clause.name,
        metric=first.clause.rule.metric,
        slice=first.clause.slice,
        verdict=first.verdict,
        cases=list(cases),
        reason="; ".join(dict.fromkeys(finding.reason for finding in said)) + _see(examples),
        guard=first.clause.guard,
        examples=examples,
        quoted=[case for finding in said for case in finding.quoted],
        warning=first.warning,
        needs_only_trials=first.verdict is Verdict.REVIEW
        and all(f.is_deepening and not (f.cases or f.extent) for f in findings),
        undecided=first.verdict is not Verdict.BLOCK
        and not reviews
        and any(finding.wanted for finding in findings),
        reviews=list(reviews.values()),
        overridden=any(finding.overridden for finding in findings),
        catches=next((f.catches for f in findings if f.catches and is_quiet), None),
        change=next((f.change for f in findings if f.change is not None), None),
        is_broken=first.is_broken,
        is_blind=any(finding.kind in ("blind", "failed part") for finding in findings),
        rejected=all(finding.rejected for finding in findings),
        advice=next((finding.advice for finding in findings if finding.advice), None),
        approved_cases=[case for case in cases if case not in awaited],
    )


def _see(examples: str) -> str:
    return f". See {examples}" if examples else ""
