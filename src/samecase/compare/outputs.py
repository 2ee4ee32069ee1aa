"""How the two sides' outputs differ, and which of them a pairwise judge prefers."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import islice
from typing import Any

from samecase.compare.comparers import compared_part, for_people, partner
from samecase.compare.fields import (
    CRASH,
    FAILED,
    MISSING,
    TEXT,
    WHOLE_OUTPUT,
    Outputs,
    Path,
    Shift,
    describe,
    name_of,
    without_details,
)
from samecase.compare.readings import CANDIDATE, Pairs, RunIndex
from samecase.content import as_json, as_text, same
from samecase.errors import count
from samecase.model import Result, Run, Trial
from samecase.model.scores import LOSS, TIE, WIN
from samecase.privacy import Secrets

OWN_VALUES = "(another value in each case)"
_SAMPLES = 3
_LONGEST_SAMPLE = 2000
_LONGEST_INPUT = 200
_FEWEST_UNIQUE = 10


class Sample(Result):
    case: str
    baseline: Any
    candidate: Any


class Group(Result):
    """The cases in which one field changed in the same way."""

    field: str
    baseline: str
    """Like `candidate`, the value. `(text)` stands for any free text."""
    candidate: str
    description: str
    cases: list[str]
    samples: list[Sample]
    """Where the values are not named above."""
    inputs: dict[str, str] = {}
    """The start of the input of its first few cases."""


class OutputChanges(Result):
    compared: int
    """The cases that have an output on both sides."""
    changed: int
    fields: dict[str, int]
    """For each field, the cases in which it changed."""
    groups: list[Group]
    """The largest first."""


def output_changes(
    baseline: RunIndex, candidate: RunIndex, held: Collection[str], real: tuple[Run, Run]
) -> OutputChanges | None:
    shifts: dict[Path, dict[str, Shift]] = defaultdict(dict)
    compared, metrics = 0, candidate.run.manifest.metrics.values()
    metric = next((each for each in metrics if each.compares_tools), WHOLE_OUTPUT)
    for id in sorted(baseline.planned, key=lambda id: id not in held):
        before, after = _answered(baseline, id), _answered(candidate, id)
        compared += bool(before and after)
        if before and after and not _are_plainly_equal(before, after):
            outputs = Outputs.aligned(before, after, metric)
            is_crash = CRASH in outputs.changes
            own = outputs.changes if is_crash else without_details(outputs.shifts)
            for path, shift in for_people(own, real, id, metric).items():
                shifts[path][id] = shift
    if not compared:
        return None
    groups = [group for path, own in shifts.items() for group in _groups(name_of(path), own)]
    secrets = Secrets()
    for group in groups:
        asked = {id: candidate.run.dataset.cases[id].asked for id in group.cases[:_SAMPLES]}
        group.inputs = {
            id: as_text(secrets.scrub(own))[:_LONGEST_INPUT] for id, own in asked.items()
        }
    return OutputChanges(
        compared=compared,
        changed=len({id for own in shifts.values() for id in own}),
        fields=dict(Counter({name_of(p): len(own) for p, own in shifts.items()}).most_common()),
        groups=sorted(groups, key=lambda group: (bool(group.samples), -len(group.cases))),
    )


def _answered(index: RunIndex, case_id: str) -> list[Trial]:
    trials = (t for t in index.planned[case_id] if t and t.status != "environment_error")
    return list(filter(index.run.has_output, trials))


def _are_plainly_equal(before: list[Trial], after: list[Trial]) -> bool:
    """It spares most cases of a large run the work of taking them apart."""
    old, new = before[0], after[0]
    is_plain = len(before) == len(after) == 1 and not (old.conversation or new.conversation)
    is_alike = is_plain and old.status == new.status and old.state == new.state
    does_the_same = old.tools == new.tools and old.sent_numbers == new.sent_numbers
    return is_alike and does_the_same and same(old.output, new.output)


def _groups(field: str, shifts: dict[str, Shift]) -> list[Group]:
    values = {value for shift in shifts.values() for value in (shift.old, shift.new)}
    is_unique = len(shifts) >= _FEWEST_UNIQUE and len(values) > 1.9 * len(shifts)
    cases = defaultdict(list)
    for id, shift in shifts.items():
        is_id = is_unique and shift.kind == shift.shown != (TEXT, TEXT)
        cases[(OWN_VALUES, OWN_VALUES) if is_id else shift.kind].append(id)
    return [_group(field, kind, {id: shifts[id] for id in ids}) for kind, ids in cases.items()]


def _group(field: str, kind: tuple[str, str], shifts: dict[str, Shift]) -> Group:
    shown = {shift.shown for shift in shifts.values()}
    old, new = next(iter(shown)) if len(shown) == 1 else kind
    are_named = len(shown) == 1 and TEXT not in (old, new)
    return Group(
        field=field,
        baseline=old,
        candidate=new,
        description=f"{field}: {new}" if new == OWN_VALUES else describe(field, old, new),
        cases=list(shifts),
        samples=[] if are_named else [_sample(*each) for each in islice(shifts.items(), _SAMPLES)],
    )


def _sample(case_id: str, shift: Shift) -> Sample:
    def value(written: str) -> Any:
        if written in (MISSING, FAILED):
            return written
        return json.loads(written) if len(written) <= _LONGEST_SAMPLE else written[:_LONGEST_SAMPLE]

    return Sample(case=case_id, baseline=value(shift.old), candidate=value(shift.new))


class Preferences(Result):
    wins: int = 0
    losses: int = 0
    ties: int = 0
    asked: int = 0
    """The pairs that differed, and so went to the judge."""
    swayed: int = 0
    """Those on which its two orders disagreed. Each counts as a tie."""
    longer_won: int = 0
    shorter_won: int = 0

    def __str__(self) -> str:
        said = f"the candidate won {self.wins:,}, lost {self.losses:,} and tied {self.ties:,}."
        if self.swayed:
            said += f" The order of the answers decided {self.swayed:,} of {self.asked:,}."
        if decided := self.longer_won + self.shorter_won:
            said += f" The longer answer won {self.longer_won:,} of {count(decided, 'time')}."
        return said


def preferences(pairs: Pairs) -> Preferences:
    found, metric = Preferences(), pairs.metric
    for trial in pairs.sides[CANDIDATE].index.first_pass:
        score, other = trial.scores.get(metric.name), partner(pairs.runs, CANDIDATE, trial)
        if not score or score.value is None or not other:
            continue
        found.wins += score.value == WIN
        found.losses += score.value == LOSS
        found.ties += score.value == TIE
        found.asked += bool(score.votes)
        found.swayed += score.is_disputed
        if score.votes and score.value != TIE:
            winner, loser = (trial, other) if score.value == WIN else (other, trial)
            won, lost = (len(as_json(compared_part(own, metric))) for own in (winner, loser))
            found.longer_won += won > lost
            found.shorter_won += won < lost
    return found
