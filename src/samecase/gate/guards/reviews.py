"""People's decisions, applied to findings.

A decision is about the behaviour that its author saw. It holds while that stays, whichever files
change. A rejection also holds if only chance is kinder to the same agent in a later check.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import get_args

from samecase.compare.comparers import outputs_of
from samecase.compare.fields import TEXT
from samecase.compare.readings import CANDIDATE
from samecase.content import excerpt
from samecase.errors import some
from samecase.gate.context import Facts, ScopedReview
from samecase.gate.evidence import Clause, Requirement, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.sameness import ADD_A_JUDGE, CHANGES
from samecase.gate.seen import (
    TRIALS_TO_SEE_RARITY,
    TRIALS_TO_SEE_VARIATION,
    asks_the_same,
    first_requests,
    is_same_as_a_whole,
    is_same_behaviour,
    is_same_finding,
    seen,
    seen_case,
    varies,
)
from samecase.model import Review, Seen, SeenCase, Verdict
from samecase.model.scores import SAME_AS_BASELINE

_KINDS_OF_FORMAT_1 = (*get_args(Requirement), "missing", "disputed", "distrusted")
# Each of these names only its worst cases, and may have more to say once those are approved.
_KINDS_THAT_HIDE_OTHERS = ("always", "no_regression", "missing", CHANGES, "crashed")


@dataclass
class _Cover:
    """How far the approvals reach on one finding."""

    cases: dict[str, Review] = field(default_factory=dict)
    whole: Review | None = None
    """For a finding about many cases together."""
    changed: dict[str, int] = field(default_factory=dict)
    """The approved cases that have another output now, and the trials that would confirm it."""
    remarks: list[str] = field(default_factory=list)


def approvals(findings: list[Finding], facts: Facts) -> list[Finding]:
    reviews = _Reviews(facts)
    return [each for finding in findings for each in reviews.with_approvals(finding)]


def rejections(findings: list[Finding], facts: Facts) -> list[Finding]:
    return list(map(_Reviews(facts).with_rejections, findings))


class _Reviews:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._candidate = facts, facts.paired.runs[CANDIDATE]
        self._deterministic = facts.settings.deterministic
        self._approvals: dict[str, list[ScopedReview]] = defaultdict(list)
        self._rejections: dict[str, list[ScopedReview]] = defaultdict(list)
        for scoped in facts.context.reviews:
            for rule in scoped.review.rules:
                self._add(rule, scoped)

    def _add(self, rule: str, scoped: ScopedReview) -> None:
        """A decision takes back the opposite one on the same rule and case."""
        own, opposite = self._approvals, self._rejections
        if not scoped.review.approved:
            own, opposite = opposite, own
        own[rule].append(scoped)
        opposite[rule] = [each for each in opposite[rule] if not _is_taken_back(each, scoped)]

    def _still_holds(self, rejection: ScopedReview, finding: Finding) -> bool:
        if not rejection.is_about_behaviour:
            return True
        for then in (each for each in rejection.seen or () if each.rule == finding.clause.name):
            is_open = finding.verdict is not Verdict.PASS and finding.kind == then.kind
            is_the_same = rejection.has_same_agent and rejection.has_same_change
            is_whole = not then.cases and (is_the_same or (is_open and rejection.has_same_change))
            if is_whole and then.requests == first_requests(finding, self._facts):
                return True
            for id in then.cases.keys() & set(finding.clause.cases):
                before, after = then.cases[id], seen_case(finding, id, self._facts)
                if before.version != after.version or not (is_the_same or id in finding.cases):
                    continue
                is_chance = is_the_same and not before.is_steady and asks_the_same(before, after)
                if is_chance or is_same_behaviour(before, after, rejection):
                    return True
        return False

    def _is_overruled(self, rejection: ScopedReview, finding: Finding) -> bool:
        """By a later approval of the same behaviour."""
        order = [scoped.review for scoped in self._facts.context.reviews]
        later = order[order.index(rejection.review) + 1 :]
        return any(each in later and each.case == rejection.review.case for each in finding.reviews)

    def with_rejections(self, finding: Finding) -> Finding:
        latest = {
            scoped.review.case: scoped.review
            for scoped in self._rejections[finding.clause.name]
            if not finding.clause.slice or scoped.review.case in finding.cases
            if self._still_holds(scoped, finding) and not self._is_overruled(scoped, finding)
        }
        rejections = list(latest.values())
        if not rejections:
            return finding
        cases = dict.fromkeys([*filter(None, (r.case for r in rejections)), *finding.cases])
        named = some([review.case for review in rejections if review.case], 3)
        settled = _settled(finding, Verdict.BLOCK, f"{named} rejected".lstrip(), rejections)
        is_open = finding.verdict is not Verdict.PASS
        return replace(
            settled,
            cases=list(cases),
            approved_cases=finding.approved_cases if is_open else finding.cases,
            rejected=finding.verdict is not Verdict.BLOCK and not finding.overridden,
        )

    def with_approvals(self, finding: Finding) -> list[Finding]:
        """The finding as it then stands, and any that it was hiding."""
        approvals = self._approvals[finding.clause.name]
        if not approvals or finding.verdict not in (Verdict.BLOCK, Verdict.REVIEW):
            return [finding]
        cover = self._cover(finding, approvals)
        unseen = [id for id in finding.cases if id not in cover.cases]
        wanted = self._trials_to_confirm(cover.changed)
        is_covered = bool(cover.whole or (cover.cases and not unseen))
        if cover.cases and unseen and finding.kind in ("tolerance", CHANGES) and not finding.extent:
            # Which flaky cases flip differs from check to check. Only real losses need a person.
            others = self._decide_clause(_case_by_case(finding.clause, unseen))
            # The same goes for which cases happen to give a new text in every trial.
            is_text = others.kind == CHANGES and others.advice == ADD_A_JUDGE
            is_covered = others.verdict is Verdict.PASS or (is_text and _are_whole(approvals))
            wanted |= others.wanted
        is_unrelated = not any(each.has_same_agent for each in approvals)
        if is_unrelated and not (cover.cases or cover.whole or cover.changed):
            return [finding]
        if cover.changed or not is_covered:
            return [_still_open(finding, cover, approvals, wanted)]
        return [_approved(finding, cover), *self._hidden_by(finding)]

    def _decide_clause(self, clause: Clause) -> Finding:
        return self._facts.findings_with(self._facts.paired, [clause])[0]

    def _hidden_by(self, finding: Finding) -> list[Finding]:
        named = set(finding.cases)
        rest = [id for id in finding.clause.cases if id not in named]
        is_smaller = 0 < len(rest) < len(finding.clause.cases)
        if not is_smaller or finding.clause.guard or finding.kind not in _KINDS_THAT_HIDE_OTHERS:
            return []
        return self.with_approvals(self._decide_clause(replace(finding.clause, cases=rest)))

    def _cover(self, finding: Finding, approvals: Sequence[ScopedReview]) -> _Cover:
        noise = finding.extent.noise if finding.extent else 0.0
        cover, seen_now = _Cover(), cache(partial(seen, finding, self._facts))
        for scoped in approvals:
            if scoped.seen is None:
                _cover_by_format_1(cover, finding, scoped)
            for then in (each for each in scoped.seen or () if each.kind == finding.kind):
                now = seen_now(
                    as_in_format_2=not scoped.is_about_behaviour,
                    without_rare=scoped.has_same_agent or scoped.has_same_change,
                )
                if is_same_finding(then, now, noise):
                    self._cover_cases(cover, scoped, then, now)
                    is_whole = finding.extent and scoped.review.case is None
                    if is_whole and is_same_as_a_whole(then, now.requests, scoped):
                        cover.whole = scoped.review
        cover.changed = {id: n for id, n in cover.changed.items() if id not in cover.cases}
        return cover

    def _cover_cases(self, cover: _Cover, scoped: ScopedReview, then: Seen, now: Seen) -> None:
        for id, after in now.cases.items():
            before = then.cases.get(id)
            if not before or before.version != after.version:
                continue
            trials = len(self._candidate.trials[id])
            is_same = self._is_same(id, then, before, after, scoped)
            if not (is_same or (scoped.has_same_agent and varies(before, after, trials))):
                may_be_rare = not set(after.outputs).isdisjoint(before.outputs)
                cover.changed[id] = TRIALS_TO_SEE_RARITY if may_be_rare else TRIALS_TO_SEE_VARIATION
                continue
            cover.cases[id] = scoped.review
            if before.example and not set(after.outputs) <= set(before.outputs):
                cover.remarks.append(
                    f"the output of {id} varies: {excerpt(before.example, 120)} was approved, "
                    f"and now it is {excerpt(after.example, 120)}"
                )

    def _is_same(
        self, id: str, then: Seen, before: SeenCase, after: SeenCase, scoped: ScopedReview
    ) -> bool:
        if not (before.outputs or after.outputs):  # The finding is about no output of the case.
            is_known = scoped.has_same_agent or scoped.has_same_change
            return is_known and asks_the_same(before, after)
        if not scoped.is_about_behaviour and self._hides_a_text(id, then):
            return False
        return is_same_behaviour(before, after, scoped)

    def _hides_a_text(self, id: str, then: Seen) -> bool:
        """Format 2 hashed the word "reworded", and not the text. It holds only in its own check."""
        metric = self._candidate.manifest.metrics.get(then.evaluator.rpartition(" ")[0])
        if not (self._facts.context.guards and metric and metric.use == SAME_AS_BASELINE):
            return False
        changes = outputs_of(self._facts.paired.runs, id, metric).changes
        return any(TEXT in shift.shown for shift in changes.values())

    def _trials_to_confirm(self, changed: Mapping[str, int]) -> frozenset[Want]:
        return frozenset(
            Want(CANDIDATE, id, number)
            for id, trials in changed.items()
            for number in range(trials)
            if not (self._deterministic or self._candidate.trial(id, number))
        )


def _is_taken_back(earlier: ScopedReview, later: ScopedReview) -> bool:
    """A decision on another version of the agent may well be about other behaviour."""
    return earlier.review.case == later.review.case and earlier.agent == later.agent


def _are_whole(approvals: Sequence[ScopedReview]) -> bool:
    """Whether they cover all the changed outputs that some check of this very change listed."""
    own = (each for each in approvals if each.has_same_agent and each.has_same_change)
    findings = [then for each in own for then in each.seen or () if then.kind == CHANGES]
    approved = {id for then in findings for id in then.cases}
    return any(0 < then.listed <= len(approved) for then in findings)


def _cover_by_format_1(cover: _Cover, finding: Finding, scoped: ScopedReview) -> None:
    review, clause = scoped.review, finding.clause
    is_outage = finding.kind == "missing" and len(finding.cases) == len(clause.cases)
    if finding.kind not in _KINDS_OF_FORMAT_1 or is_outage:
        return
    if finding.verdict is Verdict.BLOCK and not review.overrides:
        return
    named = (id for id in finding.cases if review.case in (None, id))
    cover.cases |= {id: review for id in named if id in scoped.unchanged}
    if finding.extent and review.case is None and all(i in scoped.unchanged for i in clause.cases):
        cover.whole = review


def _case_by_case(clause: Clause, cases: Sequence[str]) -> Clause:
    return replace(clause, requirement="no_regression", cases=cases)


def _still_open(
    finding: Finding, cover: _Cover, approvals: Sequence[ScopedReview], wanted: frozenset[Want]
) -> Finding:
    unseen = [id for id in finding.cases if id not in cover.cases]
    if cover.changed:
        gap = f"was for another output of {some(list(cover.changed))}"
    elif cover.cases:
        gap = f"does not cover {some(unseen)}"
    else:
        gap = "was for other cases or another finding"
    authors = some(list(dict.fromkeys(scoped.review.by for scoped in approvals)))
    return replace(
        finding,
        reason=f"{finding.reason} (the approval by {authors} {gap})",
        approved_cases=cover.cases.keys(),
        wanted=finding.wanted | wanted,
        may_be_lifted=bool(wanted),
    )


def _approved(finding: Finding, cover: _Cover) -> Finding:
    is_block = finding.verdict is Verdict.BLOCK
    reviews = (
        [cover.whole] if cover.whole else list({id(r): r for r in cover.cases.values()}.values())
    )
    settled = _settled(finding, Verdict.PASS, "OVERRIDDEN" if is_block else "approved", reviews)
    reason = "; ".join([settled.reason, *dict.fromkeys(cover.remarks[:3])])
    # More trials could turn an undecided finding into a block, which this approval does not lift.
    return replace(settled, reason=reason, overridden=is_block, wanted=finding.wanted)


def _settled(finding: Finding, verdict: Verdict, how: str, reviews: list[Review]) -> Finding:
    said = "; ".join(dict.fromkeys(f"{review.by}: {review.reason}" for review in reviews))
    return replace(
        finding,
        verdict=verdict,
        reason=f"{how} by {said} (the trials say: {finding.reason})",
        reviews=reviews,
        wanted=frozenset(),
        overridden=False,
        may_be_lifted=False,
    )
