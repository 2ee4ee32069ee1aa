"""The guards on the suite itself: its new cases, its earlier contract, and its baseline."""

from collections.abc import Callable, Iterator
from functools import partial

from samecase.compare.readings import CANDIDATE, SIDES
from samecase.content import digest
from samecase.errors import count, some
from samecase.gate.context import Facts
from samecase.gate.evidence import Extent, Want
from samecase.gate.guards.named import Sighting, named
from samecase.model import Metric, Trial
from samecase.model.runs import FRESH_REPLIES

MODEL_CALLS, TOOL_CALLS = "a model call", "a tool call"
_TRIALS_OF_A_NEW_CASE = 4
_MOST, _FAR_MORE = 0.5, 0.2
"""Shares of the cases."""
_FEWEST_FAILING = 3


@named
def new_cases(facts: Facts) -> Sighting:
    runs = facts.paired.runs
    candidate, metrics = runs[CANDIDATE], _deciding_metrics(facts)
    added = [
        case.id
        for case in map(candidate.dataset.cases.get, facts.context.contract.new_cases)
        if case and not case.matches({"known_failure": True})
    ]

    def fails(trial: Trial | None) -> bool:
        return trial is not None and (
            trial.status == "task_error" or any(_is_nearer_the_worst(trial, m) for m in metrics)
        )

    # The first pass's model replies may have been unlucky ones.
    numbers = range(FRESH_REPLIES, FRESH_REPLIES + _TRIALS_OF_A_NEW_CASE)
    failing, wanted = [], set[Want]()
    for id in (id for id in added if any(map(fails, candidate.first_pass(id)))):
        fresh = [trial for number in numbers if (trial := candidate.trial(id, number))]
        if len(fresh) < len(numbers) and facts.settings.rerun and not facts.settings.deterministic:
            wanted |= {Want(s, id, n) for s in SIDES for n in numbers if not runs[s].trial(id, n)}
        if len(fresh) < len(numbers) or 2 * sum(map(fails, fresh)) >= len(fresh):
            failing.append(id)
    if not failing:
        return Sighting(f"{count(len(added), 'new case')}, and none fails")
    reason = (
        f"{len(failing):,} of {count(len(added), 'new case')} fail: {some(failing)}. If that is "
        'known, add "known_failure": true to the metadata'
    )
    first = candidate.first_pass(failing[0])
    at_fault = (m.name for m in metrics for t in first if t and _is_nearer_the_worst(t, m))
    return Sighting(reason, True, failing, frozenset(wanted), metric=next(at_fault, ""))


def _deciding_metrics(facts: Facts) -> list[Metric]:
    names = {clause.rule.metric for clause in facts.clauses if clause.rule.on_fail != "warn"}
    metrics = facts.paired.runs[CANDIDATE].manifest.metrics
    return [metric for name, metric in metrics.items() if name in names and not metric.compares]


def _is_nearer_the_worst(trial: Trial, metric: Metric) -> bool:
    value = trial.value(metric.name)
    return value is not None and abs(value - metric.worst) < abs(value - metric.best)


@named
def contract(facts: Facts) -> Sighting:
    change = facts.context.contract
    if not change.loosened:
        return Sighting("the change removes and loosens nothing")
    what = some(change.loosened, 3)
    if change.failures is None:
        reason = f"the check ended before the earlier contract was tried ({what})"
        return Sighting(reason, True, extent=Extent(), subject="untried")
    if not change.failures:
        return Sighting(f"it also holds under the contract before it ({what})")
    reason = f"the change makes a pass easier: {what}. Without that, {change.failures[0]}"
    return Sighting(reason, True, extent=Extent(), subject=digest(change.loosened)[:12])


@named
def baseline(facts: Facts) -> Sighting:
    """Such a check tests little: a case that fails already cannot get worse."""
    accepted = facts.context.accepted_failures
    for name, failing, cases in failing_on_both_sides(facts):
        share = len(failing) / cases
        limit = accepted[name] + _FAR_MORE if name in accepted else _MOST
        if share > limit and len(failing) >= _FEWEST_FAILING:
            before = f", where {accepted[name]:.0%} were accepted" if name in accepted else ""
            reason = (
                f"{name} fails on both sides in {len(failing):,} of {count(cases, 'case')}{before}"
                f", such as {some(failing, 3)}. Check the agent's keys and settings. If this is "
                "its true level, one approval settles it"
            )
            metric = name if name in facts.paired.metrics else ""
            return Sighting(
                reason, True, failing, metric=metric, extent=Extent(share), subject=name
            )
    return Sighting("the baseline does not look broken")


def failing_on_both_sides(facts: Facts) -> Iterator[tuple[str, list[str], int]]:
    """Each thing that can fail, the cases in which it mostly does, and the cases that have it."""
    for metric in _deciding_metrics(facts):
        pairs = facts.paired.metrics[metric.name]
        suspects = [id for id, means in pairs.means.items() if means == (metric.worst,) * 2]
        fails = _mostly(facts, partial(_has_the_worst_score, metric))
        if failing := list(filter(fails, suspects)):
            yield metric.name, failing, len(pairs.means)
    signs: dict[str, Callable[[Trial], bool]] = {
        MODEL_CALLS: lambda trial: "failed" in (trial.bad_endings or ()),
        TOOL_CALLS: lambda trial: any(call.error for call in trial.tools or ()),
    }
    trials = facts.paired.indexes[CANDIDATE].first_pass
    for name, has_failed in signs.items():
        suspects = list(dict.fromkeys(trial.case_id for trial in trials if has_failed(trial)))
        if failing := list(filter(_mostly(facts, has_failed), suspects)):
            yield name, failing, len(facts.paired.runs[CANDIDATE].dataset)


def _has_the_worst_score(metric: Metric, trial: Trial) -> bool:
    return trial.value(metric.name) == metric.worst


def _mostly(facts: Facts, has_failed: Callable[[Trial], bool]) -> Callable[[str], bool]:
    def on_both_sides(case_id: str) -> bool:
        sides = (run.trials.get(case_id, {}).values() for run in facts.paired.runs)
        return all(2 * sum(map(has_failed, trials)) > len(trials) for trials in sides)

    return on_both_sides
