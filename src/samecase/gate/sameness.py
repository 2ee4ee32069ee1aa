"""`same_as_baseline`: which outputs have changed for good, and which only vary.

The first pass picks the fields that differ. Only fresh trials decide on them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import Literal

from samecase.compare.comparers import NO_OUTPUTS
from samecase.compare.fields import (
    CRASH,
    Fields,
    Outputs,
    Path,
    expected_fields,
    name_of,
    places_in,
    value_at,
)
from samecase.compare.readings import BASELINE, SIDES
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Evidence, Extent, Finding, Settings, Want
from samecase.model import Trial, Verdict
from samecase.stats.flips import Tally, at_least, fisher
from samecase.stats.power import allowed_losses
from samecase.stats.samples import shuffled_error, z_for

CHANGES = "changes"
ADD_A_JUDGE = (
    "To compare free text, add a judge to the suite:\n"
    '[evaluators.better]\nuse = "pairwise"\nmodel = "anthropic:claude-haiku-4-5"\n'
    'rubric = "Which reply helps the user more?"'
)
_FRESH_PAIRS = (1, 2, 6, 12)
_PAIRS_FOR_ALL = 2
"""Every case that is not plain free text gets these, so tests on all cases together use them."""
_FALSE_ALARMS, _FALSE_ALARMS_AT_LAST = 0.005, 0.02
_STEADY_BY_CHANCE = 1 / 16
"""At most, the chance that noise alone repeats the first pass in two fresh pairs."""

Standing = Literal["same", "changed", "noise", "open", "drifted", "crashed", "missing"]


def decide_sameness(clause: Clause, evidence: Evidence, settings: Settings) -> Finding:
    runs = evidence.pairs.runs
    if not all(run.has_output(trial) for run in runs for trial in run.first_pass_trials()):
        return Finding(Verdict.INVALID, NO_OUTPUTS, clause.cases)
    cases = [_Case(id, evidence, settings) for id in clause.cases]
    if not any(any(side) for case in cases for side in case.first.sides):
        return Finding(Verdict.INVALID, f"no output has {evidence.metric.field}", clause.cases)
    wanted = _settle([case for case in cases if case.standing == "open"])
    found: dict[Standing, list[str]] = defaultdict(list)
    for case in cases:
        found[case.standing].append(case.id)
    allowed = _allowed(clause)
    changed = f"{len(found['changed']):,} of {count(len(cases), 'output')} changed"
    changed += f". The rule allows {allowed}" if allowed else ""

    # A person decides on all changes at once, so a review waits until every case is settled.
    is_waiting = wanted and settings.rerun and clause.rule.on_fail != "block"
    if len(found["changed"]) > allowed and not is_waiting:
        return Finding(Verdict.BLOCK, changed, found["changed"] + found["open"], kind=CHANGES)
    if found["open"]:
        ids = found["changed"] + found["open"]
        reason = (
            f"{count(len(ids), 'output')} differed, with too few trials to tell that from noise"
        )
        return Finding(Verdict.REVIEW, reason, ids, wanted, kind=CHANGES)
    if len(found["changed"] + found["missing"]) > allowed:
        reason = f"a trial is missing for {some(found['missing'], 3)}, and its output may differ"
        return Finding(Verdict.INVALID, reason, found["missing"])
    return _doubt(cases, found, allowed) or _passed(cases, found, changed, allowed)


class _Case:
    def __init__(self, id: str, evidence: Evidence, settings: Settings) -> None:
        self.id, self._evidence, self._is_stored = id, evidence, settings.has_stored_baseline
        self.free_text: list[Path] = []
        self.agreement: tuple[list[float], list[float]] | None = None
        """For each side's first fresh trials: whether they repeat the baseline's first pass."""
        self.lean = 0.0
        """How much more often all those trials gave the baseline's first output than the other."""
        self.is_steady = False
        self.changed_by_code: list[Path] = []
        """Free text that differs although both sides got the same model replies."""
        self.passing_key: Path | None = None
        """One of the paths that only a single trial has, if every trial has such a path."""
        trials = [run.first_pass(id) for run in evidence.pairs.runs]
        is_whole = all(map(_is_answered, chain(*trials)))
        before, after = (filter(None, side) if is_whole else () for side in trials)
        self.first = Outputs.of(before, after, evidence.metric)
        self._paths = [path for path in self.first.shifts if not self._is_as_expected(path)]
        self.standing: Standing = "same" if is_whole else "missing"
        if self._paths:
            self.standing = "changed" if settings.deterministic else "open"
        elif all(any(CRASH in fields for fields in side) for side in self.first.sides):
            self.standing = "crashed"

    def _is_as_expected(self, path: Path) -> bool:
        """A person has already said that the new value is the right one."""
        case = self._evidence.pairs.dataset.cases[self.id]
        expected = expected_fields(case, self._evidence.metric)
        # A field that is gone was replaced by what the case expects above or below it.
        related = [p for p in expected if p[: len(path)] == path[: len(p)]]
        return bool(related) and all(
            value_at(fields, p) == expected[p] for p in related for fields in self.first.sides[1]
        )

    def absent(self, pairs: int) -> frozenset[Want]:
        absent = self._evidence.absent
        return frozenset().union(*(absent(s, self.id, self._numbers(s, pairs)) for s in SIDES))

    def look(self, pairs: int, level: float) -> None:
        runs = self._evidence.pairs.runs
        before, after = (
            [runs[s].trials[self.id][n] for n in self._numbers(s, pairs)] for s in SIDES
        )
        if not all(map(_is_answered, before + after)):
            self.standing = "missing"
            return
        fresh = Outputs.of(before, after, self._evidence.metric)
        every = Outputs(*([*self.first.sides[s], *fresh.sides[s]] for s in SIDES))
        self.free_text += filter(every.always_varies, self._paths)
        if pairs == _FRESH_PAIRS[0]:
            self.passing_key = every.passing_key
            first = (list(filter(None, run.first_pass(self.id))) for run in runs)
            if _share_replies(*first) and _share_replies(before, after):
                self.changed_by_code = [p for p in self.free_text if every.is_reworded_in_pairs(p)]
        self._paths = [path for path in self._paths if path not in self.free_text]
        if pairs == _PAIRS_FOR_ALL and self._paths:
            self._note_agreement(fresh)
        tallies = {path: list(self._tallies(fresh, path)) for path in self._paths}
        if any(fisher(*pair) <= level for own in tallies.values() for pair in own):
            self.standing = "changed"
            return
        if pairs >= _PAIRS_FOR_ALL:
            self._paths = [
                path
                for path, own in tallies.items()
                if any(more.rate - less.rate >= 0.5 for more, less in own)
                or self._has_drifted(fresh, path)
            ]
        if pairs == _FRESH_PAIRS[-1] or not self._paths:
            has_drifted = any(self._has_drifted(fresh, path) for path in self._paths)
            self.standing = "drifted" if has_drifted else "noise"

    def _numbers(self, side: int, pairs: int) -> range:
        first = self._evidence.pairs.runs[side].repeats(self.id)
        return range(first, first + pairs)

    def _tallies(self, fresh: Outputs, path: Path) -> Iterable[tuple[Tally, Tally]]:
        """How often each side gave the old value, and the new. The likelier side comes first."""
        (before, after), (old, new, _) = fresh.values(path), self.first.shifts[path]
        yield Tally(before.count(old), len(before)), Tally(after.count(old), len(after))
        yield Tally(after.count(new), len(after)), Tally(before.count(new), len(before))

    def _has_drifted(self, fresh: Outputs, path: Path) -> bool:
        """Both sides now agree on one value, which the baseline did not give at first."""
        (old, new), (before, after) = self.first.values(path), fresh.values(path)
        if self._is_stored and len({*before, *after}) == 1 and before[0] not in old:
            return True
        # A key may be lost between two rounds of reruns, as when a check is resumed.
        half = (len(before) - 1) // 2
        return len({*before[half:], *after[half:]}) == 1 and before[-1] not in (*old, *new)

    def places_of(self, value: str) -> set[Path]:
        """Where the case itself has a field's value."""
        case = self._evidence.pairs.dataset.cases[self.id]
        return set(places_in([case.id, case.script, case.context], value))

    def _note_agreement(self, fresh: Outputs) -> None:
        shifts = {path: self.first.shifts[path] for path in self._paths}

        def gives(fields: Fields, which: Literal["old", "new"]) -> float:
            return all(value_at(fields, p) == getattr(s, which) for p, s in shifts.items())

        before, after = ([gives(fields, "old") for fields in side] for side in fresh.sides)
        self.agreement = before, after
        if self._is_symmetric():
            self.lean = fmean(gives(f, "old") - gives(f, "new") for f in chain(*fresh.sides))
        self.is_steady = any(
            fresh.values(p) == ([s.old] * _PAIRS_FOR_ALL, [s.new] * _PAIRS_FOR_ALL)
            for p, s in shifts.items()
        )

    def _is_symmetric(self) -> bool:
        """Whether noise alone would make either side's first output the unusual one as often."""
        before, after = self.first.sides
        case = self._evidence.pairs.dataset.cases[self.id]
        return len(before) == len(after) and not expected_fields(case, self._evidence.metric)


def _is_answered(trial: Trial | None) -> bool:
    return trial is not None and trial.status != "environment_error"


def _share_replies(before: Sequence[Trial], after: Sequence[Trial]) -> bool:
    return len(before) == len(after) and all(
        old.requests.origins == new.requests.origins and old.requests.reused + new.requests.reused
        for old, new in zip(before, after, strict=True)
    )


def _settle(cases: Sequence[_Case]) -> frozenset[Want]:
    """Gives the trials that the next look needs, if some case is still open."""
    chances = 0
    for pairs in _FRESH_PAIRS:
        open = [case for case in cases if case.standing == "open"]
        if wanted := frozenset().union(*(case.absent(pairs) for case in open)):
            return wanted
        if pairs > _PAIRS_FOR_ALL:
            chances = chances or len(open)
        level = _FALSE_ALARMS_AT_LAST if pairs == _FRESH_PAIRS[-1] else _FALSE_ALARMS
        for case in open:
            case.look(pairs, level / max(1, chances))
        steady = [case for case in open if case.is_steady] if pairs == _PAIRS_FOR_ALL else []
        # So many cannot be chance, and proving each one would only cost more.
        if at_least(len(steady), len(open), _STEADY_BY_CHANCE) <= _FALSE_ALARMS / 50:
            for case in steady:
                case.standing = "changed"
    return frozenset()


def _allowed(clause: Clause) -> int:
    rule, share = clause.rule, 0.0
    if clause.requirement == "tolerance" and rule.tolerance:
        share = rule.tolerance.amount
    elif clause.requirement == "limit":
        share = 1 - (rule.min or 0)
    return allowed_losses(share, len(clause.cases))


def _doubt(
    cases: Sequence[_Case], found: dict[Standing, list[str]], allowed: int
) -> Finding | None:
    """Why there is no pass, although few enough outputs changed for good."""
    spare = allowed - len(found["changed"])
    if len(ids := found["drifted"]) > spare:
        reason = (
            f"the baseline itself has changed: on {count(len(ids), 'case')} ({some(ids, 3)}), it "
            "no longer gives its stored output. The cause is outside both sides, as with a change "
            "of the provider's model, or a key that is not set"
        )
        return Finding(Verdict.REVIEW, reason, ids, kind="drift")
    if len(ids := found["crashed"]) > spare:
        return Finding(Verdict.REVIEW, f"both sides crashed on {some(ids)}", ids, kind="crashed")
    if finding := _varying_more([case for case in cases if case.standing == "noise"], spare):
        return finding
    if len(edited := [case for case in cases if case.changed_by_code]) > spare:
        reason = (
            f"{name_of(edited[0].changed_by_code[0])} differs in {count(len(edited), 'case')}, "
            "although both sides got the same model replies. So the code has changed it"
        )
        return Finding(Verdict.REVIEW, reason, [case.id for case in edited], kind="same replies")
    if len(keys := [case.passing_key for case in cases if case.passing_key]) > spare:
        reason = (
            f"samecase cannot compare {count(len(keys), 'output')}: each trial has keys that no "
            f"other has, such as {name_of(keys[0])}. Return their values as a list"
        )
        return Finding(Verdict.REVIEW, reason, extent=Extent(), kind="passing keys")
    if len(blind := _with_only_free_text(cases)) > spare:
        names = list(dict.fromkeys(name_of(path) for case in blind for path in case.free_text))
        where = f" in {count(len(blind), 'case')}" if len(blind) < len(cases) else ""
        reason = (
            f"samecase cannot tell whether anything changed{where}: {some(names)} is different in "
            "every trial, also in the baseline"
        )
        return Finding(
            Verdict.REVIEW, reason, extent=Extent(), kind="free text", advice=ADD_A_JUDGE
        )
    return None


def _varying_more(noisy: Sequence[_Case], spare: int) -> Finding | None:
    """No single case shows a change that is spread thinly over many."""
    tested = [(case, *case.agreement) for case in noisy if case.agreement]
    gaps = {case.id: fmean(before) - fmean(after) + case.lean for case, before, after in tested}
    error = math.hypot(
        *(shuffled_error(before, after) for _, before, after in tested),
        *(case.lean for case in noisy),
    )
    if (gap := sum(gaps.values())) <= max(spare, z_for(_FALSE_ALARMS) * error):
        return None
    ids = [id for id in gaps if gaps[id] > 0]
    reason = (
        f"outputs change now and then: the candidate gave an unusual output more often than the "
        f"baseline in {count(len(ids), 'case')}, and less often in "
        f"{sum(own < 0 for own in gaps.values()):,}"
    )
    return Finding(Verdict.BLOCK, reason, ids, extent=Extent(gap, 3 * error), kind="varies")


def _with_only_free_text(cases: Sequence[_Case]) -> list[_Case]:
    """A field says nothing about the answers if it never varies, or only repeats the case."""
    if not any(case.free_text for case in cases):
        return []
    compared = {
        case: {p: v for p, v in fields.items() if p not in case.free_text}
        for case in cases
        for fields in case.first.sides[BASELINE][:1]
    }
    values = defaultdict(set)
    origins: dict[Path, set[Path]] = {}  # A choice among the inputs has no one place of origin.
    for case, fields in compared.items():
        for path, value in fields.items():
            values[path].add(value)
            if origins.get(path, True):
                places = case.places_of(value)
                origins[path] = origins.get(path, places) & places
    telling = {path for path, own in values.items() if len(own) > 1 and not origins[path]}
    return [case for case in compared if case.free_text and telling.isdisjoint(compared[case])]


def _passed(
    cases: Sequence[_Case], found: dict[Standing, list[str]], reason: str, allowed: int
) -> Finding:
    if noisy := sum(case.standing == "noise" and bool(case.agreement) for case in cases):
        reason += f"; {noisy:,} vary on both sides"
    size = f"{count(allowed + 1, 'output')} or more" if allowed else "Any output"
    catches = f"{size} that changed in every trial would have been caught."
    if not (varying := Counter(path for case in cases for path in case.free_text)):
        return Finding(Verdict.PASS, reason, catches=catches)
    left_out = some([f"{name_of(p)} in {count(n, 'case')}" for p, n in varying.most_common()], 3)
    catches += f" Not compared, since it is different in every trial: {left_out}."
    return Finding(Verdict.PASS, reason, catches=catches, advice=ADD_A_JUDGE)
