"""Drives the product's own gate with a simulated agent, as `check` does with a real one."""

from samecase.gate import GateContext, decide
from samecase.model import Case, Dataset, Manifest, Metric, Run, Score, Trial, Variant
from samecase.model.rules import Guards
from samecase.model.runs import Requests
from samecase.runner.budget import RunSettings

GUARDS = Guards().names(on=True)
SHARED_REPLY = Requests({"the first step": "this check"})
SCORES = {True: Score(1.0), False: Score(0.0), None: Score.error("lost")}


def empty_runs(cases, metric=None, repeats=1, shares_replies=False):
    metric = metric or Metric("score", "1")
    dataset = Dataset(cases)
    return [
        Run(
            Manifest(
                id=name,
                variant=Variant(name, fingerprint=name),
                dataset="simulated",
                metrics={metric.name: metric},
                repeats=repeats,
                shares_replies=shares_replies,
            ),
            dataset,
        )
        for name in ("baseline", "candidate")
    ]


def numbered_cases(number, slices=1):
    return [Case(str(at), metadata={"slice": at % slices}) for at in range(number)]


def simulate(runs, rules, outcome, *, is_quick=False, guards=(), origin="fresh", **settings):
    """`outcome(side, case_id, number)` gives a trial's score. Returns the ruling and the attempts.

    It stops at the default `max_calls`, where the verdict is then a review.
    """
    context = GateContext(baseline=origin, is_quick=is_quick, guards=guards)
    limit = RunSettings().call_limit(sum(run.planned for run in runs))
    requests = SHARED_REPLY if runs[0].manifest.shares_replies else Requests()
    wanted = [
        (side, case.id, number)
        for side, run in enumerate(runs)
        for case in run.dataset
        for number in range(run.manifest.repeats)
        if not run.trial(case.id, number)
    ]
    calls = 0
    while True:
        for side, case_id, number in sorted(wanted):
            value = outcome(side, case_id, number)
            score = Score(value) if isinstance(value, float) else SCORES[value]
            runs[side].add(
                Trial(case_id, number, output=case_id, scores={"score": score}, requests=requests)
            )
        calls += len(wanted)
        ruling = decide(*runs, rules, context, rerun=True, **settings)
        if not (wanted := ruling.wanted) or calls + len(wanted) > limit:
            return ruling, calls
