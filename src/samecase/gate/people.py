"""What changes a ruling from outside the trials: judges' standing, and people's decisions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samecase.gate.ruling import RuleResult, Ruling
from samecase.model import Review, Rule, Verdict


class GateContext(NamedTuple):
    distrusted: Mapping[str, str] = {}
    """Why, for each judge that may not decide alone."""
    reviews: Sequence[Review] = ()
    """Those for this candidate's fingerprint, the oldest first."""


def apply_standing(ruling: Ruling, rules: Mapping[str, Rule], standing: GateContext) -> None:
    latest = {(rule, r.case): r for r in standing.reviews for rule in r.rules}
    for result in ruling.rules:
        own = {case: review for (rule, case), review in latest.items() if rule == result.rule}
        why = standing.distrusted.get(result.metric)
        is_doubted = why is not None and rules[result.rule].on_fail != "warn"
        if is_doubted and result.verdict is not Verdict.INVALID:
            result.reason = (
                f"{why}, so a person must decide. It says {result.verdict}: {result.reason}"
            )
            result.verdict = Verdict.REVIEW
        _apply_reviews(result, own, by_case=not is_doubted)
    ruling.verdict = Verdict.worst(result.verdict for result in ruling.rules)


def _apply_reviews(
    result: RuleResult, reviews: Mapping[str | None, Review], *, by_case: bool
) -> None:
    # A rejection holds even if chance is kinder to the candidate in a later check.
    rejections = [
        review
        for case, review in reviews.items()
        if not review.approved and (not result.slice or case in result.cases)
    ]
    if rejections:
        cases = [review.case for review in rejections if review.case]
        result.cases = list(dict.fromkeys(cases + result.cases))
        _settle(result, Verdict.BLOCK, "rejected", rejections)
        return
    is_blocked = result.verdict is Verdict.BLOCK
    fit = {case: r for case, r in reviews.items() if r.approved and (r.overrides or not is_blocked)}
    covering = [fit[None]] if None in fit else [fit.get(id) for id in result.cases if by_case]
    if (is_blocked or result.verdict is Verdict.REVIEW) and covering and all(covering):
        result.overridden = is_blocked
        _settle(
            result,
            Verdict.PASS,
            "OVERRIDDEN" if is_blocked else "approved",
            list(filter(None, covering)),
        )


def _settle(result: RuleResult, verdict: Verdict, how: str, reviews: list[Review]) -> None:
    said = "; ".join(dict.fromkeys(f"{review.by}: {review.reason}" for review in reviews))
    result.reason = f"{how} by {said} (the trials say: {result.reason})"
    result.verdict, result.reviews, result.undecided = verdict, reviews, False
