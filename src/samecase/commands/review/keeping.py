"""`--keep`: the output that a person found better becomes the case's expectation."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec import UNSET

from samecase.commands.workspace import Workspace
from samecase.compare.comparers import outputs_of
from samecase.compare.fields import CRASH, ITEMS, TEXT, Path, fields_of, value_at
from samecase.content import clone, pick
from samecase.errors import UsageError
from samecase.gate import RuleResult, Ruling
from samecase.model import Case, Metric, Run, Trial
from samecase.model.scores import SAME_AS_BASELINE

Runs = tuple[Run, Run]


def expectations(
    workspace: Workspace,
    ruling: Ruling,
    results: Sequence[RuleResult],
    cases: Sequence[str],
    *,
    of_candidate: bool,
) -> dict[str, Any]:
    """For each case: what it expects today, with the kept values in it."""
    runs, today, found = ruling.paired.runs, workspace.suite.dataset.cases, dict[str, Any]()
    for result in results:
        metric = runs[1].manifest.metrics.get(result.metric)
        for id in (
            [id for id in cases or result.awaited or () if id in result.cases] if metric else ()
        ):
            assert metric
            case = _require_fit(runs[1].dataset.cases[id], today.get(id))
            expected = found.get(id, clone(case.expected_output))
            for path, value in _kept(runs, id, metric, of_candidate).items():
                expected = _with(expected, path, value)
            found[id] = expected
    if not found:
        raise UsageError("There is no output to keep here. Name a case or a group.")
    return found


def _require_fit(then: Case, now: Case | None) -> Case:
    if not now or now.question != then.question:
        raise UsageError(f"The case {then.id} has changed since this check. Check again first.")
    if now.is_conversation:
        raise UsageError(f"{then.id} is a conversation. Write its expectations by hand.")
    return now


def _kept(runs: Runs, id: str, metric: Metric, of_candidate: bool) -> dict[Path, Any]:
    """The fields that changed, or else all that the metric looks at."""
    run, trial = (
        runs[of_candidate],
        runs[of_candidate].telling_trial(id, metric.name, best=not of_candidate),
    )
    paths = [tuple(metric.field.split(".")) if metric.field else ()]
    if metric.use == SAME_AS_BASELINE and (changes := outputs_of(runs, id, metric).changes):
        usual = {path: shift.new if of_candidate else shift.old for path, shift in changes.items()}
        trial = next((t for t in run.trials[id].values() if _gives(t, metric, usual)), trial)
        if CRASH not in changes:
            # Free text would have to match to the letter, so it is kept only if it is all there is.
            values = [path for path, shift in changes.items() if TEXT not in shift.shown]
            paths = [tuple(takewhile(ITEMS.__ne__, path)) for path in values or changes]
    kept = (
        {path: _at(trial.output, path) for path in paths} if trial and trial.status == "ok" else {}
    )
    if not (kept := {path: value for path, value in kept.items() if value is not UNSET}):
        raise UsageError(f"{id}: that side has no such output to keep. Leave out --keep.")
    return kept


def _gives(trial: Trial, metric: Metric, values: Mapping[Path, str]) -> bool:
    fields = fields_of(trial, metric)
    return all(value_at(fields, path) == value for path, value in values.items())


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = pick(value, key)
    return value


def _with(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    parts = whole if isinstance(whole, dict) else {}
    return parts | {path[0]: _with(parts.get(path[0]), path[1:], value)}
