"""The guards on what the candidate does, whatever its scores: crashes, model calls and cost."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec import UNSET

from samecase.compare.conditions import new_programs
from samecase.compare.readings import BASELINE, CANDIDATE
from samecase.content import excerpt
from samecase.errors import count, some
from samecase.gate.context import Facts
from samecase.gate.evidence import Extent, Want
from samecase.gate.guards.fresh_pairs import (
    FALSE_ALARMS,
    ODDS_WITHOUT_RERUNS,
    SAME_VERSION,
    Pair,
    absent_pairs,
    can_rerun,
    first_fresh,
    pairs_of,
)
from samecase.gate.guards.named import Sighting, named
from samecase.model import MEASURES, Trial
from samecase.stats.flips import at_least, odds_of_a_lean

_PAIRS_FOR_A_FAILURE = (4, 8, 16)
_RAREST_FAILURE = 0.05
_PAIRS_FOR_THE_RAREST = 320

_COST_LIMIT = 2
_COSTLIEST_CASES, _PAIRS_FOR_COST = 10, 2


# Crashes and failed model calls


class _Discord(NamedTuple):
    """The pairs in which only one side failed. With no change, each is as likely on either side."""

    worse: int
    better: int
    pairs: int

    @classmethod
    def of(cls, pairs: Sequence[Pair], failures: Callable[[Trial], int]) -> "_Discord":
        gaps = [failures(new) - failures(old) for old, new in pairs]
        return cls(sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps), len(gaps))

    @property
    def odds(self) -> float:
        return odds_of_a_lean(self.worse, self.better)


class _Failures:
    """Whether the candidate fails more often: steadily in a few cases, or now and then in any."""

    def __init__(self, facts: Facts, failures: Callable[[Trial], int]) -> None:
        self._facts, self._failures = facts, failures
        before, after = (
            [t for t in side.with_reruns if failures(t)] for side in facts.paired.indexes
        )
        self.trials = after
        self._old, self._new = (Counter(t.case_id for t in side) for side in (before, after))
        self.cases = [
            id for id in self._new if self._rate(CANDIDATE, id) > self._rate(BASELINE, id)
        ]

    def _rate(self, side: int, id: str) -> float:
        trials = self._facts.paired.runs[side].trials.get(id, {}).values()
        return fmean([self._failures(trial) for trial in trials] or [0])

    def _discord(self, ids: Iterable[str], *, fresh: bool = False) -> _Discord:
        pairs = [pair for id in ids for pair in pairs_of(self._facts, id, fresh=fresh)]
        return _Discord.of(pairs, self._failures)

    def sighting(self, what: str, detail: str) -> Sighting:
        facts, cases = self._facts, self.cases
        old, new = (len(side.with_reruns) for side in facts.paired.indexes)
        reason = (
            f"{what} in {self._new.total():,} of {count(new, 'trial')} of the candidate, and in "
            f"{self._old.total():,} of {old:,} of the baseline"
        )
        if not cases:
            return Sighting(reason)
        held = Sighting(f"{reason}: {detail}. See {some(cases, 3)}", True, cases)
        whole = self._discord(facts.paired.runs[CANDIDATE].dataset.cases)
        if facts.settings.deterministic or self._is_proved(whole):
            return held
        if not can_rerun(facts):
            is_steady = any(self._new[id] > 2 and not self._old[id] for id in cases)
            return held if is_steady or whole.odds >= ODDS_WITHOUT_RERUNS else Sighting(reason)
        if wanted := frozenset(want for id in cases for want in self._next_pairs(id)):
            return held._replace(wanted=wanted)
        if self._may_be_rare(whole):
            if facts.settings.is_quick:
                return held if whole.odds >= ODDS_WITHOUT_RERUNS else Sighting(reason)
            return held._replace(cases=(), wanted=self._next_round(), is_deepening=True)
        return Sighting(f"{reason}, which may be noise")

    def _is_proved(self, whole: _Discord) -> bool:
        fresh = [self._discord([id], fresh=True) for id in self.cases]
        has_recurred = sum(each.worse - each.better for each in fresh) > 0
        return (has_recurred and whole.odds >= 1 / FALSE_ALARMS) or any(
            each.odds >= len(fresh) / FALSE_ALARMS for each in fresh
        )

    def _next_pairs(self, id: str) -> frozenset[Want]:
        for pairs in _PAIRS_FOR_A_FAILURE:
            if wanted := absent_pairs(self._facts, id, pairs):
                return wanted
            fresh = self._discord([id], fresh=True)
            if fresh.worse - fresh.better < pairs / 4:
                break
        return frozenset()

    def _may_be_rare(self, whole: _Discord) -> bool:
        """Whether a failure in one trial of twenty would look like this."""
        net = whole.worse - whole.better
        if net <= 0 or whole.pairs >= _PAIRS_FOR_THE_RAREST:
            return False
        return 1 - at_least(net + 1, whole.pairs, _RAREST_FAILURE) > FALSE_ALARMS

    def _next_round(self) -> frozenset[Want]:
        facts, pairs = self._facts, 1
        cases = facts.paired.runs[CANDIDATE].dataset.cases
        while not (wanted := frozenset(w for id in cases for w in absent_pairs(facts, id, pairs))):
            pairs += 1
        return wanted


@named
def crashes(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return SAME_VERSION
    found = _Failures(facts, lambda trial: trial.status == "task_error")
    errors = (trial.error for trial in found.trials if trial.case_id in found.cases)
    return found.sighting("the task crashed", next(errors, None) or "no message")


@named
def model_calls(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return SAME_VERSION
    if not all(_has_endings(side.first_pass) for side in facts.paired.indexes):
        return Sighting("a side's results do not say how its model calls ended")
    found = _Failures(facts, lambda trial: len(trial.bad_endings or ()))
    endings = Counter(ending for trial in found.trials for ending in trial.bad_endings or ())
    detail = ", ".join(f"{number:,} {ending}" for ending, number in endings.most_common())
    traces = filter(None, (facts.context.traces(CANDIDATE, trial) for trial in found.trials[:1]))
    failed = next((call for trace in traces for call in trace.model_calls if call.error), None)
    detail += f", as with {failed.name}: {excerpt(failed.error, 160)}" if failed else ""
    return found.sighting("a model call gave no whole answer", detail)


def _has_endings(trials: Iterable[Trial]) -> bool:
    """Results files, approvals and the trials of earlier releases have none."""
    return any(trial.bad_endings is not UNSET for trial in trials)


# Cost


@named
def cost(facts: Facts) -> Sighting:
    if facts.context.same_version != "wholly" and (unknown := _uncounted(facts)):
        return unknown
    if any(clause.rule.metric in ("cost", "tokens") for clause in facts.clauses):
        return Sighting("the suite's own rule on cost or tokens decides")
    if facts.context.same_version == "wholly":
        return SAME_VERSION
    if not facts.paired.indexes[CANDIDATE].models and not facts.paired.runs[CANDIDATE].is_file:
        return Sighting("no model call of the candidate was seen")
    sightings = list(filter(None, (_spending(facts, name) for name in ("tokens", "cost"))))
    unknown = Sighting("neither tokens nor cost are known on both sides")
    return next((each for each in sightings if each.holds), sightings[0] if sightings else unknown)


def _uncounted(facts: Facts) -> Sighting | None:
    """What only the candidate does, and may pay for unseen."""
    before, after = (
        {each: trial.case_id for trial in side.first_pass for each in trial.uncounted or ()}
        for side in facts.paired.indexes
    )
    if not _has_endings(facts.paired.indexes[BASELINE].first_pass):
        return None
    if after and not before:
        reason = (
            f"the candidate's cost is unknown, and the baseline's is not: {some(list(after), 3)}"
        )
        cases = list(dict.fromkeys(after.values()))
        return Sighting(reason, True, cases, extent=Extent(), subject="unknown")
    if programs := new_programs(*(run.manifest for run in facts.paired.runs)):
        reason = (
            f"only the candidate starts {some(programs)}, and a model call in that program would "
            "not be seen. To see them, add [gateway] to the suite"
        )
        return Sighting(reason, True, extent=Extent(), subject=f"program {programs[0]}")
    return None


def _spending(facts: Facts, name: str) -> Sighting | None:
    def means(pairs: Iterable[Pair]) -> list[float] | None:
        values = [
            [getattr(t, name) for t in p] for p in pairs if p[0].status == p[1].status == "ok"
        ]
        known = [own for own in values if None not in own]
        return [fmean(side) for side in zip(*known, strict=True)] if known else None

    def ratio() -> float:
        old, new = (math.fsum(side) for side in zip(*spent.values(), strict=True))
        return new / old if old else math.inf if new else 1.0

    cases = facts.paired.runs[CANDIDATE].dataset.cases
    first_passes = {id: pairs_of(facts, id)[: first_fresh(facts, id)] for id in cases}
    if not (spent := {id: own for id, pairs in first_passes.items() if (own := means(pairs))}):
        return None
    risen = sorted(
        (id for id, (old, new) in spent.items() if new > old),
        key=lambda id: spent[id][0] - spent[id][1],
    )
    costliest, wanted = risen[:_COSTLIEST_CASES], frozenset[Want]()
    if ratio() >= _COST_LIMIT:
        spent |= {id: own for id in costliest if (own := means(pairs_of(facts, id, fresh=True)))}
        absent = frozenset(
            want for id in costliest for want in absent_pairs(facts, id, _PAIRS_FOR_COST)
        )
        wanted = absent if can_rerun(facts) else wanted
    before, after = (
        MEASURES[name].format(fmean(side)) for side in zip(*spent.values(), strict=True)
    )
    reason = f"{name} for a case went from {before} to {after}"
    if ratio() < _COST_LIMIT and not wanted:
        return Sighting(reason, metric=name)
    times = f", which is {ratio():.1f} times as much" if math.isfinite(ratio()) else ""
    # An approval covers up to half as much again.
    extent = Extent(math.log(min(max(ratio(), 1), 1e9)), math.log(1.5))
    reason = f"{reason}{times}. See {some(costliest, 3)}"
    return Sighting(reason, True, costliest, wanted, metric=name, extent=extent)
