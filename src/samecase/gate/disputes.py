"""A judge whose votes differ, between its models or its orders, and what that does to a ruling."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from samecase.compare.preferences import preferences
from samecase.compare.readings import Paired
from samecase.errors import count, some
from samecase.gate.evidence import Extent, Finding
from samecase.gate.outcomes import Outcome
from samecase.model import Metric, Run, Score, Verdict
from samecase.model.scores import PAIRWISE

_OFTEN = 0.3


def swayed_judges(outcomes: Sequence[Outcome], paired: Paired) -> Iterator[Outcome]:
    """Orders that disagree count as a tie, so a judge that follows the order sees no loss."""
    for clause in {o.clause.name: o.clause for o in outcomes if not o.clause.slice}.values():
        pairs = paired.metrics[clause.rule.metric]
        if pairs.metric.use != PAIRWISE:
            continue
        seen = preferences(pairs)
        tolerance = clause.rule.tolerance.amount if clause.rule.tolerance else 0
        could_matter = seen.swayed + seen.losses - seen.wins > tolerance * len(clause.cases)
        if seen.swayed > _OFTEN * seen.asked and could_matter:
            reason = (
                f"the order of the two answers changed the judge's verdict in {seen.swayed:,} of "
                f"{count(seen.asked, 'pair')}, so its ties prove nothing. Use a stronger model "
                "or a clearer rubric"
            )
            yield Outcome.of(
                clause, Finding(Verdict.REVIEW, reason, extent=Extent(), kind="swayed")
            )


def disputed(*runs: Run) -> dict[str, list[str]]:
    """For each metric, the cases on which its judges disagree."""
    found: dict[str, dict[str, None]] = {}
    for run in runs:
        judges = [name for name, metric in run.manifest.metrics.items() if metric.use == "judge"]
        for trial in run.all_trials() if judges else ():
            for name in judges:
                if (score := trial.scores.get(name)) and score.is_disputed:
                    found.setdefault(name, {})[trial.case_id] = None
    return {name: list(cases) for name, cases in found.items()}


def weigh_disputes(
    outcomes: Sequence[Outcome],
    baseline: Run,
    candidate: Run,
    outcomes_of: Callable[[Run, Run], Sequence[Outcome]],
) -> None:
    """A verdict stands only if it holds whichever of the judges was right."""
    if not (cases := disputed(baseline, candidate)):
        return
    harshest = outcomes_of(_voted(baseline, kindly=True), _voted(candidate, kindly=False))
    kindest = outcomes_of(_voted(baseline, kindly=False), _voted(candidate, kindly=True))
    for outcome, harsh, kind in zip(outcomes, harshest, kindest, strict=True):
        if harsh.verdict is not kind.verdict and outcome.verdict is not Verdict.INVALID:
            own = cases[outcome.clause.rule.metric]
            turning = [id for id in own if id in harsh.cases] or own
            outcome.kind, outcome.verdict = "disputed", Verdict.REVIEW
            outcome.cases, outcome.extent = list(dict.fromkeys([*turning, *kind.cases])), None
            outcome.reason = (
                f"the judges disagree on {count(len(turning), 'case')} ({some(turning, 3)}), and "
                "the verdict turns on who is right"
            )


def _voted(run: Run, *, kindly: bool) -> Run:
    def extreme(score: Score, metric: Metric) -> Score:
        ranked = sorted(score.votes, key=metric.harm)
        return Score(ranked[0 if kindly else -1]) if score.is_disputed else score

    voted, metrics = replace(run, trials={}), run.manifest.metrics
    for trial in map(copy, run.all_trials()):
        trial.scores = {name: extreme(score, metrics[name]) for name, score in trial.scores.items()}
        voted.add(trial)
    return voted
