"""`--keep`: the output that a person found better becomes the case's expectation."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from msgspec import UNSET, to_builtins

from samecase.commands.dataset.history import known_cases
from samecase.compare.comparers import outputs_of
from samecase.compare.fields import (
    CRASH,
    ITEMS,
    JSON_TEXT,
    TEXT,
    Path,
    fields_of,
    is_of_a_tool,
    value_at,
)
from samecase.content import as_json, clone, digest, pick
from samecase.errors import UsageError, some
from samecase.gate import RuleResult, Ruling
from samecase.ledger import Kept, Reviewed
from samecase.model import Case, Metric, Run, Trial
from samecase.model.scores import SAME_AS_BASELINE
from samecase.privacy import MASK, find_in_data
from samecase.store import EXPECTATION_RECORDS
from samecase.variation import MARK
from samecase.workspace import Workspace

Runs = tuple[Run, Run]
_MASKS = re.compile(rf"\[secret[:#][^]]*]|{re.escape(MASK)}|{MARK}")


def expectations(
    workspace: Workspace,
    ruling: Ruling,
    results: Sequence[RuleResult],
    cases: Sequence[str],
    *,
    of_candidate: bool,
    own: Sequence[Reviewed],
) -> dict[str, Any]:
    """For each case that changes: what it expects today, with the kept values in it.

    `own` has this person's decisions on this candidate. What those kept, they may replace.
    """
    runs, today, found = ruling.paired.runs, workspace.suite.dataset.cases, dict[str, Any]()
    own_hashes = {(id, kept.after) for entry in own for id, kept in (entry.kept or {}).items()}
    newer: dict[str, None] = {}
    for result in results:
        metric = runs[1].manifest.metrics.get(result.metric)
        for id in (
            [id for id in cases or result.awaited or () if id in result.cases] if metric else ()
        ):
            assert metric
            then = runs[1].dataset.cases[id]
            now = _require_fit(then, today.get(id)).expected_output
            expected = found.get(id, clone(now))
            for path, value in _kept(runs, id, metric, of_candidate).items():
                is_own = (id, _hash(now)) in own_hashes
                if not is_own and _overwrites(now, then.expected_output, path, value):
                    newer[id] = None
                expected = _with(expected, path, value)
            found[id] = expected
    if not found:
        raise UsageError("There is no output to keep here. Name a case or a group.")
    if newer:
        raise UsageError(
            f"Nothing was recorded. The expectation of {some(list(newer))} has changed since this "
            "check, and would be overwritten. Check again, or decide without --keep."
        )
    found = {id: new for id, new in found.items() if not _is_same(new, today[id].expected_output)}
    _require_harmless(workspace, found)
    return found


def remember(workspace: Workspace, expected: Mapping[str, Any]) -> dict[str, Kept]:
    """Saves the expectations that these will replace, for `review undo`."""
    store, today = workspace.store, workspace.suite.dataset.cases
    earlier = {id: today[id].expected_output for id in expected}
    values = (value for value in earlier.values() if value is not UNSET)
    store.save_records(
        EXPECTATION_RECORDS, {_hash(value): store.secrets.scrub(value) for value in values}
    )
    return {id: Kept(_hash(earlier[id]), _hash(expected[id])) for id in expected}


def is_still_kept(workspace: Workspace, decision: Reviewed) -> bool:
    kept, today = decision.kept or {}, workspace.suite.dataset.cases
    return bool(kept) and all(
        id in today and _hash(today[id].expected_output) == kept[id].after for id in kept
    )


def earlier_expectations(
    workspace: Workspace, name: str, decision: Reviewed
) -> tuple[dict[str, Any], list[str]]:
    """What the decision's cases expected before it, and notes on those that must stay."""
    if not (kept := decision.kept):
        return {}, []
    store, today = workspace.store, workspace.suite.dataset.cases
    now = {id: _hash(today[id].expected_output) for id in kept if id in today}
    edited = [id for id, hash in now.items() if hash not in (kept[id].before, kept[id].after)]
    wanted = {id: kept[id].before for id, hash in now.items() if hash == kept[id].after}
    saved = (
        store.secrets.restore(v, object)
        for v in store.records(EXPECTATION_RECORDS, object).values()
    )
    known = {_hash(value): value for value in (UNSET, *saved)}
    elsewhere = known_cases(workspace, name)
    while not known.keys() >= set(wanted.values()) and (cases := next(elsewhere, None)):
        values = (cases.cases[id].expected_output for id in wanted if id in cases.cases)
        known |= {_hash(value): value for value in values}
    notes = []
    if edited:
        notes.append(f"The expectation of {some(edited)} was edited since, so it stays.")
    if lost := [id for id, hash in wanted.items() if hash not in known]:
        notes.append(
            f"Neither the store nor git has the earlier expectation of {some(lost)}. Correct it "
            f"by hand in {workspace.suite.file.dataset}."
        )
    return {id: known[hash] for id, hash in wanted.items() if hash in known}, notes


def _is_same(expectation: Any, other: Any) -> bool:
    return _hash(expectation) == _hash(other)


def _hash(expectation: Any) -> str:
    return digest([] if expectation is UNSET else [expectation])[:12]


def _overwrites(now: Any, then: Any, path: Path, value: Any) -> bool:
    """Whether putting the value at that path would undo an edit that was made since the check."""
    if _is_same(now, then):
        return False
    if not path:
        return not _is_same(now, value)
    if not isinstance(now, dict):
        return True
    earlier = then.get(path[0], UNSET) if isinstance(then, dict) else UNSET
    return _overwrites(now.get(path[0], UNSET), earlier, path[1:], value)


def _require_harmless(workspace: Workspace, expected: Mapping[str, Any]) -> None:
    """The cases are committed. What a case holds already is nothing new there."""
    harms = defaultdict(list)
    for id, value in expected.items():
        case = workspace.suite.dataset.cases[id]
        known = {finding.identity for finding in find_in_data(to_builtins(case))}
        kinds = {finding.kind for finding in find_in_data(value) if finding.identity not in known}
        before = case.expected_output if case.has_expectation else None
        if _masks(workspace, value) - _masks(workspace, before):
            harms["a secret or its mask"].append(id)
        elif kinds:
            harms[f"personal data ({', '.join(sorted(kinds)).replace('_', ' ')})"].append(id)
    if harms:
        found = " ".join(f"The output of {some(ids)} has {harm}." for harm, ids in harms.items())
        raise UsageError(
            f"Nothing was recorded. {found} That does not belong in "
            f"{workspace.suite.file.dataset}. Decide such a case without --keep, and write its "
            "expectation by hand."
        )


def _masks(workspace: Workspace, value: Any) -> Counter[str]:
    return Counter(_MASKS.findall(as_json(workspace.store.secrets.scrub(value))))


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
    if metric.use == SAME_AS_BASELINE:
        changes = outputs_of(runs, id, metric).changes
        changes = {path: shift for path, shift in changes.items() if not is_of_a_tool(path)}
        usual = {path: shift.new if of_candidate else shift.old for path, shift in changes.items()}
        trial = next((t for t in run.trials[id].values() if _gives(t, metric, usual)), trial)
        if CRASH not in changes:
            # Free text would have to match to the letter, so it is kept only if it is all there is.
            values = [path for path, shift in changes.items() if TEXT not in shift.shown]
            paths = [
                tuple(takewhile(lambda key: key not in (ITEMS, JSON_TEXT), path))
                for path in values or changes
            ]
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
