"""One case under `same_as_baseline`: what its reruns say of the fields that differed."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from statistics import fmean
from typing import Literal

from samecase.compare.fields import (
    CRASH,
    Fields,
    Outputs,
    Path,
    expected_fields,
    places_in,
    value_at,
)
from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
from samecase.gate.evidence import Evidence, Settings, Want
from samecase.model import Trial
from samecase.stats.flips import Tally, chance_of_no_common_value, fisher
from samecase.stats.losses import Loss, between
from samecase.variation import MARK

FRESH_PAIRS = (1, 2, 6, 12)
PAIRS_FOR_ALL = 2
"""Every case that is not plain free text gets these, so tests on all cases together use them."""

Standing = Literal["same", "changed", "noise", "open", "drifted", "crashed", "missing"]


class CaseOutputs:
    def __init__(self, id: str, evidence: Evidence, settings: Settings) -> None:
        self.id, self._evidence, self._is_stored = id, evidence, settings.has_stored_baseline
        self.free_text: list[Path] = []
        self.texts: list[tuple[list[str], list[str]]] = []
        """For each of those: the values of each side."""
        self.agreement: tuple[list[float], list[float]] | None = None
        """For each side's first fresh trials: whether they repeat the baseline's first pass."""
        self.lean = 0.0
        """How much more often all those trials gave the baseline's first output than the other."""
        self.is_steady = False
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
        self._leave_out(list(filter(every.always_varies, self._paths)), every)
        if pairs == FRESH_PAIRS[0]:
            self.passing_key = every.passing_key
        if pairs == PAIRS_FOR_ALL and self._paths:
            self._note_agreement(fresh)
        tallies = {path: list(self._tallies(fresh, path)) for path in self._paths}
        chances = [fisher(*pair) for own in tallies.values() for pair in own]
        # Text with a few wordings on each side has no one value to lose or to gain.
        apart = list(filter(every.share_no_value, self._paths))
        chances += [chance_of_no_common_value(*fresh.values(path)) for path in apart]
        if any(chance <= level for chance in chances):
            self.standing = "changed"
            return
        if pairs >= PAIRS_FOR_ALL:
            self._paths = [
                path
                for path, own in tallies.items()
                if path in apart
                or any(more.rate - less.rate >= 0.5 for more, less in own)
                or self._has_drifted(fresh, path)
            ]
        if pairs == FRESH_PAIRS[-1]:
            self._leave_out(apart, every)
        if pairs == FRESH_PAIRS[-1] or not self._paths:
            has_drifted = any(self._has_drifted(fresh, path) for path in self._paths)
            self.standing = "drifted" if has_drifted else "noise"

    def _leave_out(self, free_text: list[Path], every: Outputs) -> None:
        self.free_text += free_text
        self.texts = [every.values(path) for path in self.free_text]
        self._paths = [path for path in self._paths if path not in free_text]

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

    def further(self, depth: int) -> frozenset[Want]:
        """The trials that it lacks to have so many on each side."""
        absent, repeats = self._evidence.absent, self._evidence.repeats
        return frozenset().union(
            *(absent(s, self.id, range(repeats(s, self.id), depth)) for s in SIDES)
        )

    @property
    def asks_a_model(self) -> bool:
        """Another program may do so unseen."""
        candidate = self._evidence.pairs.runs[CANDIDATE]
        trials = filter(None, candidate.first_pass(self.id))
        return candidate.manifest.variant.is_remote or any(trial.models for trial in trials)

    def loss(self, depth: int) -> Loss:
        """How much more often the candidate's reruns differ from the baseline's first trial."""
        runs, metric = self._evidence.pairs.runs, self._evidence.metric
        first = runs[BASELINE].trials[self.id][0]

        def differs(trial: Trial) -> float:
            paths = Outputs.of([first], [trial], metric).changes
            return any(p not in self.free_text and not self._is_as_expected(p) for p in paths)

        reruns = (
            [run.trials[self.id][n] for n in range(run.repeats(self.id), depth)] for run in runs
        )
        before, after = (tuple(map(differs, filter(_is_answered, own))) for own in reruns)
        return between(before, after) if before and after else Loss(0, 0)

    def unusual(self, *, on_the_same_replies: bool) -> tuple[Counter[Path], Counter[Path]]:
        """For each side and field: how many trials have another value than the baseline's first.

        It is for a case whose trials were all offered the same model replies.
        """
        runs, metric = self._evidence.pairs.runs, self._evidence.metric
        found: tuple[Counter[Path], Counter[Path]] = Counter(), Counter()
        for side in SIDES:
            repeats = runs[side].repeats(self.id)
            for trial in runs[side].trials[self.id].values():
                is_comparable = (
                    trial.number < repeats or trial.repeats_replies or trial.status != "ok"
                )
                if (is_comparable or not on_the_same_replies) and _is_answered(trial):
                    first = runs[BASELINE].trials[self.id][trial.number % repeats]
                    paths = Outputs.of([first], [trial], metric).changes
                    found[side].update(p for p in paths if not self._is_as_expected(p))
        return found

    def may_have_a_duration_at(self, path: Path) -> bool:
        value = value_at(self.first.sides[BASELINE][0], path)
        return value[-1].isdigit() or MARK in value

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
            more.passes == PAIRS_FOR_ALL and not less.passes
            for path in shifts
            for more, less in self._tallies(fresh, path)
        )

    def _is_symmetric(self) -> bool:
        """Whether noise alone would make either side's first output the unusual one as often."""
        before, after = self.first.sides
        case = self._evidence.pairs.dataset.cases[self.id]
        return len(before) == len(after) and not expected_fields(case, self._evidence.metric)


def _is_answered(trial: Trial | None) -> bool:
    return trial is not None and trial.status != "environment_error"
