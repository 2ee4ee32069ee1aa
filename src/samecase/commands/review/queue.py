"""`review`: what awaits a person."""

from typing import NamedTuple

from samecase.commands.gate import gate_stored, latest_decision
from samecase.commands.sides import stored_pair
from samecase.commands.workspace import Workspace
from samecase.compare.queue import Answer, Exhibit, Pending, Queue
from samecase.errors import UsageError
from samecase.gate import Decision, RuleResult
from samecase.ledger import Reviewed
from samecase.model import Run, Trial, Verdict


class Docket(NamedTuple):
    decision: Decision
    baseline: Run
    candidate: Run


def docket(workspace: Workspace, run: str | None, *, record: bool = False) -> Docket:
    stored = latest_decision(workspace, run)
    sides = stored.baseline.run, stored.candidate.run
    if not stored.candidate.fingerprint:
        raise UsageError(f"{sides[1]} has no fingerprint that a decision could be tied to.")
    decision = gate_stored(workspace, *sides, common=True, locked=stored.locked, record=record)
    return Docket(decision, *stored_pair(workspace, *sides))


def awaiting(workspace: Workspace, decision: Decision) -> list[tuple[RuleResult, list[str]]]:
    """Each rule that awaits a person, with those of its cases that nobody has decided."""
    entries = workspace.suite.ledger.of(Reviewed).values()
    reviews = [e.review for e in entries if e.fingerprint == decision.candidate.fingerprint]
    decided = {(rule, review.case) for review in reviews for rule in review.rules}
    return [
        (rule, [id for id in rule.cases if (rule.rule, id) not in decided])
        for rule in decision.rules
        if rule.verdict is Verdict.REVIEW
    ]


def review_queue(workspace: Workspace, run: str | None = None, *, record: bool = False) -> Queue:
    """Unless asked to `record` it, looking at an old verdict does not make it the latest."""
    decision, baseline, candidate = docket(workspace, run, record=record)
    return Queue(
        baseline=baseline.id,
        candidate=candidate.id,
        fingerprint=decision.candidate.fingerprint or "",
        verdict=decision.verdict,
        items=[
            Pending(
                rule=rule.rule,
                metric=rule.metric,
                slice=rule.slice,
                reason=rule.reason,
                cases=[_exhibit(id, rule.metric, baseline, candidate) for id in cases],
            )
            for rule, cases in awaiting(workspace, decision)
        ],
    )


def _exhibit(case_id: str, metric: str, baseline: Run, candidate: Run) -> Exhibit:
    def side(trial: Trial | None) -> Answer | None:
        score = trial.scores.get(metric) if trial else None
        reason = (score and score.reason) or (trial and trial.error) or ""
        value = score.value if score else getattr(trial, metric, None)
        return Answer(output=trial.output, score=value, reason=reason) if trial else None

    case = candidate.dataset.cases[case_id]
    return Exhibit(
        case=case_id,
        input=case.input,
        expected_output=case.expected_output if case.has_expectation else None,
        baseline=side(baseline.telling_trial(case_id, metric, best=True)),
        candidate=side(candidate.telling_trial(case_id, metric, best=False)),
    )
