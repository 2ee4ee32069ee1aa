"""People's decisions, applied to findings.

An approval covers the cases, the content and the kind of finding that its author saw. A rejection
holds for the agent, even if chance is kinder to it in a later check.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from msgspec import UNSET

from samecase.compare.readings import CANDIDATE
from samecase.content import as_text, digest, excerpt, pick
from samecase.errors import some
from samecase.gate.context import Facts, ScopedReview
from samecase.gate.evidence import Clause, Requirement, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.sameness import CHANGES
from samecase.model import MEASURES, Metric, Review, Run, Seen, SeenCase, Trial, Verdict
from samecase.model.scores import PAIRWISE, SAME_AS_BASELINE
from samecase.stats.power import MARGIN

_TRIALS_TO_SEE_VARIATION = 3
_KINDS_OF_FORMAT_1 = (*get_args(Requirement), "missing", "disputed", "distrusted")
# Each of these names only its worst cases, and may have more to say once those are approved.
_KINDS_THAT_HIDE_OTHERS = ("always", "no_regression", "missing", CHANGES, "crashed")
_HASH_LENGTH = 12
_STEADY_TRIALS = 2


@dataclass
class _Cover:
    """How far the approvals reach on one finding."""

    cases: dict[str, Review] = field(default_factory=dict)
    whole: Review | None = None
    """For a finding about many cases together."""
    changed: list[str] = field(default_factory=list)
    """The approved cases that have another output now."""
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
        self._rejections: dict[str, dict[str | None, Review]] = defaultdict(dict)
        for scoped in facts.context.reviews:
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

    def with_rejections(self, finding: Finding) -> Finding:
        rejections = [
            review
            for case, review in self._rejections[finding.clause.name].items()
            if not finding.clause.slice or case in finding.cases
        ]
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
        wanted = self._trials_to_see_variation(cover.changed)
        is_covered = bool(cover.whole or (cover.cases and not unseen))
        if cover.cases and unseen and finding.kind in ("tolerance", CHANGES) and not finding.extent:
            # Which flaky cases flip differs from check to check. Only real losses need a person.
            others = self._decide_clause(_case_by_case(finding.clause, unseen))
            is_covered, wanted = others.verdict is Verdict.PASS, wanted | others.wanted
        if cover.changed or not is_covered:
            return [_still_open(finding, cover, approvals, wanted)]
        return [_approved(finding, cover), *self._hidden_by(finding)]

    def _decide_clause(self, clause: Clause) -> Finding:
        return self._facts.findings_with(self._facts.paired, [clause])[0]

    def _hidden_by(self, finding: Finding) -> list[Finding]:
        named = set(finding.cases)
        rest = [id for id in finding.clause.cases if id not in named]
        is_smaller = 0 < len(rest) < len(finding.clause.cases)
        if not is_smaller or finding.kind not in _KINDS_THAT_HIDE_OTHERS:
            return []
        return self.with_approvals(self._decide_clause(replace(finding.clause, cases=rest)))

    def _cover(self, finding: Finding, approvals: Sequence[ScopedReview]) -> _Cover:
        now = seen(finding, self._candidate, deterministic=self._deterministic)
        noise = finding.extent.noise if finding.extent else 0.0
        cover = _Cover()
        for scoped in approvals:
            if scoped.seen is None:
                _cover_by_format_1(cover, finding, scoped)
            for then in scoped.seen or ():
                if _is_same_finding(then, now, noise):
                    self._cover_cases(cover, scoped.review, then, now)
                    if finding.extent and scoped.review.case is None:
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
        gap = f"was for another output of {some(cover.changed)}"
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


def seen(finding: Finding, candidate: Run, *, deterministic: bool) -> Seen:
    clause = finding.clause
    metric = (MEASURES | candidate.manifest.metrics)[clause.rule.metric]
    cases = candidate.dataset.cases
    selection = digest(sorted(cases[id].version for id in clause.cases)) if finding.extent else ""
    return Seen(
        rule=clause.name,
        slice=clause.slice,
        kind=finding.kind,
        evaluator=f"{metric.name} {metric.version[:_HASH_LENGTH]}".strip(),
        was_block=finding.verdict is Verdict.BLOCK,
        cases={id: _seen_case(candidate, id, metric, deterministic) for id in finding.cases},
        selection=selection[:_HASH_LENGTH] or None,
        severity=finding.extent.severity if finding.extent else 0.0,
    )


def _seen_case(run: Run, case_id: str, metric: Metric, deterministic: bool) -> SeenCase:
    trials = [trial for trial in run.trials.get(case_id, {}).values() if _fell_short(trial, metric)]
    outputs = {
        f"{trial.status} {digest(shown := _shown(trial, metric))[:_HASH_LENGTH]}": shown
        for trial in trials
    }
    is_steady = len(outputs) == 1 and (deterministic or len(trials) >= _STEADY_TRIALS)
    return SeenCase(
        version=run.dataset.cases[case_id].version[:_HASH_LENGTH],
        outputs=sorted(outputs),
        is_steady=is_steady,
        example=next((as_text(output) for output in outputs.values()), None),
    )


def _fell_short(trial: Trial, metric: Metric) -> bool:
    if metric.is_measure:
        return trial.status == "task_error"
    if metric.use == PAIRWISE:
        return trial.value(metric.name) == metric.worst
    return trial.value(metric.name) not in (None, metric.best)


def _shown(trial: Trial, metric: Metric) -> Any:
    """What the evaluator found fault with."""
    if trial.status != "ok":
        return trial.error
    is_in_the_reason = metric.use == SAME_AS_BASELINE or (
        metric.reads_trace and not metric.is_judge
    )
    if is_in_the_reason and (why := trial.scores[metric.name].reason):
        return why
    judged = trial.judged_by(metric)
    part = pick(judged, metric.field)
    return judged if part is UNSET else part
