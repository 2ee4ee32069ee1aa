"""People's decisions, applied to outcomes.

An approval covers the cases, the content and the kind of finding that its author saw. A rejection
holds for the agent, even if chance is kinder to it in a later check.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from samecase.compare.readings import CANDIDATE
from samecase.content import excerpt
from samecase.errors import some
from samecase.gate.context import ScopedReview
from samecase.gate.evidence import Clause, Requirement, Want
from samecase.gate.outcomes import Outcome
from samecase.gate.sameness import CHANGES
from samecase.gate.seen import seen
from samecase.model import Review, Run, Seen, SeenCase, Verdict
from samecase.stats.power import MARGIN

_TRIALS_TO_SEE_VARIATION = 3
_KINDS_OF_FORMAT_1 = (*get_args(Requirement), "missing", "disputed", "distrusted")
# Each of these names only its worst cases, and may have more to say once those are approved.
_KINDS_THAT_HIDE_OTHERS = ("always", "no_regression", "missing", CHANGES, "crashed")


@dataclass
class _Cover:
    """How far the approvals reach on one outcome."""

    cases: dict[str, Review] = field(default_factory=dict)
    whole: Review | None = None
    """For a finding about many cases together."""
    changed: list[str] = field(default_factory=list)
    """The approved cases that have another output now."""
    remarks: list[str] = field(default_factory=list)


class Reviewer:
    def __init__(
        self,
        reviews: Sequence[ScopedReview],
        candidate: Run,
        decide_clause: Callable[[Clause], Outcome],
        *,
        deterministic: bool,
    ) -> None:
        self._candidate = candidate
        self._decide_clause = decide_clause
        self._deterministic = deterministic
        self._approvals: dict[str, list[ScopedReview]] = defaultdict(list)
        self._rejections: dict[str, dict[str | None, Review]] = defaultdict(dict)
        for scoped in reviews:
            for rule in scoped.review.rules:
                self._add(rule, scoped)

    def _add(self, rule: str, scoped: ScopedReview) -> None:
        """A decision takes back the opposite one on the same rule and case."""
        review = scoped.review
        if review.approved:
            self._rejections[rule].pop(review.case, None)
            self._approvals[rule].append(scoped)
        else:
            self._rejections[rule][review.case] = review
            kept = [each for each in self._approvals[rule] if each.review.case != review.case]
            self._approvals[rule] = kept

    def with_rejections(self, outcome: Outcome) -> Outcome:
        rejections = [
            review
            for case, review in self._rejections[outcome.clause.name].items()
            if not outcome.clause.slice or case in outcome.cases
        ]
        if not rejections:
            return outcome
        cases = dict.fromkeys([*filter(None, (r.case for r in rejections)), *outcome.cases])
        named = some([review.case for review in rejections if review.case], 3)
        settled = _settled(outcome, Verdict.BLOCK, f"{named} rejected".lstrip(), rejections)
        is_open = outcome.verdict is not Verdict.PASS
        return replace(
            settled,
            cases=list(cases),
            approved_cases=outcome.approved_cases if is_open else outcome.cases,
            rejected=outcome.verdict is not Verdict.BLOCK and not outcome.overridden,
        )

    def with_approvals(self, outcome: Outcome) -> list[Outcome]:
        """The outcome as it then stands, and any that it was hiding."""
        approvals = self._approvals[outcome.clause.name]
        if not approvals or outcome.verdict not in (Verdict.BLOCK, Verdict.REVIEW):
            return [outcome]
        cover = self._cover(outcome, approvals)
        unseen = [id for id in outcome.cases if id not in cover.cases]
        wanted = self._trials_to_see_variation(cover.changed)
        is_covered = bool(cover.whole or (cover.cases and not unseen))
        if cover.cases and unseen and outcome.kind in ("tolerance", CHANGES) and not outcome.extent:
            # Which flaky cases flip differs from check to check. Only real losses need a person.
            others = self._decide_clause(_case_by_case(outcome.clause, unseen))
            is_covered, wanted = others.verdict is Verdict.PASS, wanted | others.wanted
        if cover.changed or not is_covered:
            return [_still_open(outcome, cover, approvals, wanted)]
        return [_approved(outcome, cover), *self._hidden_by(outcome)]

    def _hidden_by(self, outcome: Outcome) -> list[Outcome]:
        named = set(outcome.cases)
        rest = [id for id in outcome.clause.cases if id not in named]
        is_smaller = 0 < len(rest) < len(outcome.clause.cases)
        if not is_smaller or outcome.kind not in _KINDS_THAT_HIDE_OTHERS:
            return []
        return self.with_approvals(self._decide_clause(replace(outcome.clause, cases=rest)))

    def _cover(self, outcome: Outcome, approvals: Sequence[ScopedReview]) -> _Cover:
        now = seen(outcome, self._candidate, deterministic=self._deterministic)
        noise = outcome.extent.noise if outcome.extent else 0.0
        cover = _Cover()
        for scoped in approvals:
            if scoped.seen is None:
                _cover_by_format_1(cover, outcome, scoped)
            for then in scoped.seen or ():
                if _is_same_finding(then, now, noise):
                    self._cover_cases(cover, scoped.review, then, now)
                    if outcome.extent and scoped.review.case is None:
                        cover.whole = scoped.review
        cover.changed = [id for id in dict.fromkeys(cover.changed) if id not in cover.cases]
        return cover

    def _cover_cases(self, cover: _Cover, review: Review, then: Seen, now: Seen) -> None:
        for id, after in now.cases.items():
            before = then.cases.get(id)
            if not before or before.version != after.version:
                continue
            if set(after.outputs) <= set(before.outputs):
                cover.cases[id] = review
            elif _varies(before, after, len(self._candidate.trials[id])):
                cover.cases[id] = review
                cover.remarks.append(
                    f"the output of {id} varies: {excerpt(before.example, 120)} was approved, "
                    f"and now it is {excerpt(after.example, 120)}"
                )
            else:
                cover.changed.append(id)

    def _trials_to_see_variation(self, case_ids: Iterable[str]) -> frozenset[Want]:
        numbers = () if self._deterministic else range(_TRIALS_TO_SEE_VARIATION)
        return frozenset(
            Want(CANDIDATE, id, number)
            for id in case_ids
            for number in numbers
            if not self._candidate.trial(id, number)
        )


def _is_same_finding(then: Seen, now: Seen, noise: float) -> bool:
    return (
        (then.rule, then.slice, then.kind) == (now.rule, now.slice, now.kind)
        and (then.evaluator, then.selection) == (now.evaluator, now.selection)
        and (then.was_block or not now.was_block)
        and now.severity <= then.severity + noise + MARGIN
    )


def _varies(before: SeenCase, after: SeenCase, trials: int) -> bool:
    """Whether the new output is one more of many, and no new behaviour."""

    def statuses(case: SeenCase) -> set[str]:
        return {output.partition(" ")[0] for output in case.outputs}

    if before.is_steady or not statuses(after) <= statuses(before):
        return False
    has_settled = after.is_steady and trials >= _TRIALS_TO_SEE_VARIATION
    return len(after.outputs) > 1 or (len(before.outputs) > 1 and not has_settled)


def _cover_by_format_1(cover: _Cover, outcome: Outcome, scoped: ScopedReview) -> None:
    review, clause = scoped.review, outcome.clause
    is_outage = outcome.kind == "missing" and len(outcome.cases) == len(clause.cases)
    if outcome.kind not in _KINDS_OF_FORMAT_1 or is_outage:
        return
    if outcome.verdict is Verdict.BLOCK and not review.overrides:
        return
    named = (id for id in outcome.cases if review.case in (None, id))
    cover.cases |= {id: review for id in named if id in scoped.unchanged}
    if outcome.extent and review.case is None and all(i in scoped.unchanged for i in clause.cases):
        cover.whole = review


def _case_by_case(clause: Clause, cases: Sequence[str]) -> Clause:
    return replace(clause, requirement="no_regression", cases=cases)


def _still_open(
    outcome: Outcome, cover: _Cover, approvals: Sequence[ScopedReview], wanted: frozenset[Want]
) -> Outcome:
    unseen = [id for id in outcome.cases if id not in cover.cases]
    if cover.changed:
        gap = f"was for another output of {some(cover.changed)}"
    elif cover.cases:
        gap = f"does not cover {some(unseen)}"
    else:
        gap = "was for other cases or another finding"
    authors = some(list(dict.fromkeys(scoped.review.by for scoped in approvals)))
    return replace(
        outcome,
        reason=f"{outcome.reason} (the approval by {authors} {gap})",
        approved_cases=cover.cases.keys(),
        wanted=outcome.wanted | wanted,
        may_be_lifted=bool(wanted),
    )


def _approved(outcome: Outcome, cover: _Cover) -> Outcome:
    is_block = outcome.verdict is Verdict.BLOCK
    reviews = (
        [cover.whole] if cover.whole else list({id(r): r for r in cover.cases.values()}.values())
    )
    settled = _settled(outcome, Verdict.PASS, "OVERRIDDEN" if is_block else "approved", reviews)
    reason = "; ".join([settled.reason, *dict.fromkeys(cover.remarks[:3])])
    # More trials could turn an undecided finding into a block, which this approval does not lift.
    return replace(settled, reason=reason, overridden=is_block, wanted=outcome.wanted)


def _settled(outcome: Outcome, verdict: Verdict, how: str, reviews: list[Review]) -> Outcome:
    said = "; ".join(dict.fromkeys(f"{review.by}: {review.reason}" for review in reviews))
    return replace(
        outcome,
        verdict=verdict,
        reason=f"{how} by {said} (the trials say: {outcome.reason})",
        reviews=reviews,
        wanted=frozenset(),
        overridden=False,
        may_be_lifted=False,
    )
