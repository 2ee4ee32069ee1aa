"""A judge of several models whose votes differ, and what that does to a ruling."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

from samecase.errors import count, some
from samecase.gate.outcomes import Outcome
from samecase.model import Metric, Run, Score, Verdict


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
