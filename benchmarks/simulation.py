"""Drives the product's own gate with a simulated agent, as `check` does with a real one."""

from samecase.gate import decide
from samecase.model import Case, Dataset, Manifest, Metric, Run, Score, Trial, Variant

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


def simulate(runs, rules, outcome, **settings):
    """`outcome(side, case_id, number)` gives a trial's score. Returns the ruling and the calls."""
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
            runs[side].add(Trial(case_id, number, scores={"score": score}))
        calls += len(wanted)
        ruling = decide(*runs, rules, rerun=True, **settings)
        if not (wanted := ruling.wanted):
            return ruling, calls
