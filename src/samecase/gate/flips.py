"""The cases whose first-pass trials disagree, and what reruns made of them."""

from collections.abc import Iterator, Sequence

from samecase.compare.readings import SIDES, SideIndex, known, tally
from samecase.gate.evidence import Evidence, Label
from samecase.model import Result
from samecase.stats.flips import Tally, fisher


class Counts(Result):
    passed: int
    trials: int


class Flip(Result):
    case: str
    metric: str
    label: Label
    """`flaky` says that the case varies from trial to trial, not that it is unchanged."""
    direction: int
    """In the first pass: -1 for worse, 1 for better, 0 for level."""
    baseline: Counts
    """Over all scored trials, reruns included."""
    candidate: Counts

    @property
    def counts(self) -> str:
        before, after = (Tally(own.passed, own.trials) for own in (self.baseline, self.candidate))
        return f"passed {before} trials before, {after} now"


def has_flipped(before: Tally, after: Tally) -> bool:
    return 0 < before.passes + after.passes < before.trials + after.trials


def direction_of(before: Tally, after: Tally) -> int:
    return (after.rate > before.rate) - (after.rate < before.rate)


def label_of(before: Tally, after: Tally, direction: int, level: float) -> Label:
    """Labels a case by trials that did not pick it, at that level of significance."""
    higher, lower = (after, before) if direction > 0 else (before, after)
    if not direction or higher.rate - lower.rate < 0.5:
        return "flaky"
    return confirmed(direction) if fisher(higher, lower) <= level else "unconfirmed"


def confirmed(direction: int) -> Label:
    return "fixed" if direction > 0 else "regressed" if direction else "flaky"


def list_flips(fillings: Sequence[Evidence], *, deterministic: bool) -> Iterator[Flip]:
    """The flips of one pass-or-fail metric, as observed. A label stands if all fillings agree."""
    pairs = fillings[0].pairs
    steady = {(end, end) for end in pairs.metric.range}
    labelled = {case_id for evidence in fillings for case_id in evidence.labels}
    first_pass = {
        case_id: [tally(known(values), pairs.metric) for values in pairs.first_pass[case_id]]
        for case_id, means in pairs.means.items()
        if means not in steady or case_id in labelled
    }
    flipped = {id: tallies for id, tallies in first_pass.items() if has_flipped(*tallies)}

    def counts(side: SideIndex, case_id: str) -> Counts:
        passed, trials = pairs.tally(side, case_id)
        return Counts(passed=passed, trials=trials)

    for case_id, (before, after) in first_pass.items():
        direction = direction_of(before, after)
        labels = {evidence.labels.get(case_id) for evidence in fillings}
        label = labels.pop() if len(labels) == 1 else "unconfirmed"
        if fillings[0].labels.get(case_id) == "drifted":
            label = "drifted"
        if case_id in flipped and deterministic:
            label = confirmed(direction)
        elif case_id in flipped:
            label = label or label_of(before, after, direction, 0.01 / len(flipped))
        if label:
            baseline, candidate = (counts(side, case_id) for side in SIDES)
            yield Flip(
                case=case_id,
                metric=pairs.metric.name,
                label=label,
                direction=direction,
                baseline=baseline,
                candidate=candidate,
            )
