"""The guards on what the candidate does, whatever its scores: crashes, model calls, cost, tools."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec import UNSET

from samecase.compare.conditions import new_programs
from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
from samecase.content import excerpt
from samecase.errors import count, some
from samecase.gate.context import Facts
from samecase.gate.evidence import Extent, Want
from samecase.gate.guards.named import Sighting, named
from samecase.model import MEASURES, Trial
from samecase.model.traces import REPEATEDLY
from samecase.stats.flips import Tally, at_least, fisher, odds_of_a_lean

_FALSE_ALARMS = 0.005
_ODDS_WITHOUT_RERUNS = 8
_SAME_VERSION = Sighting("both sides are the same version")

_PAIRS_FOR_A_FAILURE = (4, 8, 16)
_RAREST_FAILURE = 0.05
_PAIRS_FOR_THE_RAREST = 320

_COST_LIMIT = 2
_COSTLIEST_CASES, _PAIRS_FOR_COST = 10, 2

_PAIRS_FOR_A_TOOL = (2, 6, 12)
_STEADY = 0.7
"""By how much the shares of trials that use a tool must differ."""

_FAILING = " only with an error"

Pair = tuple[Trial, Trial]


def _pairs(facts: Facts, case_id: str, *, fresh: bool = False) -> list[Pair]:
    """The trials that ran on both sides. Those that are `fresh` came after the first pass."""
    old, new = (run.trials.get(case_id, {}) for run in facts.paired.runs)
    first = _first_fresh(facts, case_id) if fresh else 0
    pairs = ((old[n], new[n]) for n in sorted(old.keys() & new.keys()) if n >= first)
    return [pair for pair in pairs if all(t.status != "environment_error" for t in pair)]


def _first_fresh(facts: Facts, case_id: str) -> int:
    return max(run.repeats(case_id) for run in facts.paired.runs)


def _absent(facts: Facts, case_id: str, pairs: int) -> frozenset[Want]:
    """Of so many fresh pairs."""
    first, runs = _first_fresh(facts, case_id), facts.paired.runs
    numbers = range(first, first + pairs)
    return frozenset(
        Want(s, case_id, n) for s in SIDES for n in numbers if not runs[s].trial(case_id, n)
    )


def _can_rerun(facts: Facts) -> bool:
    return facts.settings.rerun and not facts.settings.deterministic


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
        pairs = [pair for id in ids for pair in _pairs(self._facts, id, fresh=fresh)]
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
        if not _can_rerun(facts):
            is_steady = any(self._new[id] > 2 and not self._old[id] for id in cases)
            return held if is_steady or whole.odds >= _ODDS_WITHOUT_RERUNS else Sighting(reason)
        if wanted := frozenset(want for id in cases for want in self._next_pairs(id)):
            return held._replace(wanted=wanted)
        if self._may_be_rare(whole):
            if facts.settings.is_quick:
                return held if whole.odds >= _ODDS_WITHOUT_RERUNS else Sighting(reason)
            return held._replace(cases=(), wanted=self._next_round(), is_deepening=True)
        return Sighting(f"{reason}, which may be noise")

    def _is_proved(self, whole: _Discord) -> bool:
        fresh = [self._discord([id], fresh=True) for id in self.cases]
        has_recurred = sum(each.worse - each.better for each in fresh) > 0
        return (has_recurred and whole.odds >= 1 / _FALSE_ALARMS) or any(
            each.odds >= len(fresh) / _FALSE_ALARMS for each in fresh
        )

    def _next_pairs(self, id: str) -> frozenset[Want]:
        for pairs in _PAIRS_FOR_A_FAILURE:
            if wanted := _absent(self._facts, id, pairs):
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
        return 1 - at_least(net + 1, whole.pairs, _RAREST_FAILURE) > _FALSE_ALARMS

    def _next_round(self) -> frozenset[Want]:
        facts, pairs = self._facts, 1
        cases = facts.paired.runs[CANDIDATE].dataset.cases
        while not (wanted := frozenset(w for id in cases for w in _absent(facts, id, pairs))):
            pairs += 1
        return wanted


@named
def crashes(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return _SAME_VERSION
    found = _Failures(facts, lambda trial: trial.status == "task_error")
    errors = (trial.error for trial in found.trials if trial.case_id in found.cases)
    return found.sighting("the task crashed", next(errors, None) or "no message")


@named
def model_calls(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return _SAME_VERSION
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
        return _SAME_VERSION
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
    first_passes = {id: _pairs(facts, id)[: _first_fresh(facts, id)] for id in cases}
    if not (spent := {id: own for id, pairs in first_passes.items() if (own := means(pairs))}):
        return None
    risen = sorted(
        (id for id, (old, new) in spent.items() if new > old),
        key=lambda id: spent[id][0] - spent[id][1],
    )
    costliest, wanted = risen[:_COSTLIEST_CASES], frozenset[Want]()
    if ratio() >= _COST_LIMIT:
        spent |= {id: own for id in costliest if (own := means(_pairs(facts, id, fresh=True)))}
        absent = frozenset(want for id in costliest for want in _absent(facts, id, _PAIRS_FOR_COST))
        wanted = absent if _can_rerun(facts) else wanted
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


# Tools


class _Use(NamedTuple):
    """A tool or a write that only one side had in a case's first pass."""

    case: str
    tool: str
    side: int
    is_a_write: bool = False


@named
def tools(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return _SAME_VERSION
    if unseen := _unseen_only_in_the_candidate(facts):
        reason = (
            "a tool call of the candidate may have been missed, as when work goes on after the "
            f"reply. That never happens in the baseline. See {some(unseen, 3)}"
        )
        return Sighting(reason, True, unseen, extent=Extent(), subject="unseen")
    if not any(t.tools or t.writes for side in facts.paired.indexes for t in side.first_pass):
        return Sighting("no tool call was seen")
    uses = list(_uses_of_one_side(facts))
    steady, wanted = _steady_uses(facts, uses)
    if not steady:
        return Sighting("no case steadily uses other tools")
    groups = Counter(map(_in_words, steady)).most_common()
    said = [f"{what} in {count(cases, 'case')}" for what, cases in groups]
    cases = list(dict.fromkeys(use.case for use in steady))
    return Sighting(f"the candidate {some(said, 3)}. See {some(cases, 3)}", True, cases, wanted)


def _in_words(use: _Use) -> str:
    when = "now" if use.side == CANDIDATE else "no longer"
    return f"{when} {'sends' if use.is_a_write else 'uses'} {use.tool}"


def _unseen_only_in_the_candidate(facts: Facts) -> list[str]:
    manifests = [run.manifest for run in facts.paired.runs]
    is_unseen = any(run.variant.is_remote and not run.has_gateway for run in manifests)
    if is_unseen or any(run.is_file for run in facts.paired.runs):
        return []
    before, after = (
        [
            t.case_id
            for t in side.with_reruns
            if t.status == "ok" and (t.tools is UNSET or t.left_work)
        ]
        for side in facts.paired.indexes
    )
    return [] if before else list(dict.fromkeys(after))


def _names(pairs: Iterable[Pair]) -> list[list[set[str]]]:
    """For each side, the tools and writes of each trial."""
    known = [p for p in pairs if all(t.status == "ok" and t.tools is not UNSET for t in p)]
    return [[_used(pair[side]) for pair in known] for side in SIDES]


def _used(trial: Trial) -> set[str]:
    """A tool of which every call fails does not do its work."""
    names = {call.name for call in trial.tools or ()}
    working = {call.name for call in trial.tools or () if not call.error}
    return names | {f"{name}{_FAILING}" for name in names - working} | {*(trial.writes or ())}


def _uses_of_one_side(facts: Facts) -> Iterator[_Use]:
    candidate = facts.paired.runs[CANDIDATE]
    expecting = [
        name for name, metric in candidate.manifest.metrics.items() if metric.use == "tools"
    ]
    trials = facts.paired.indexes[BASELINE].first_pass
    hosts = {_host(write) for trial in trials for write in trial.writes or ()}
    for id in candidate.dataset.cases:
        pairs = _pairs(facts, id)[: _first_fresh(facts, id)]
        writes = {write for pair in pairs for trial in pair for write in trial.writes or ()}
        uses = [
            _Use(id, name, side, name in writes)
            for side, name in _only_on_one_side(_names(pairs))
            if side == CANDIDATE or not name.endswith(_FAILING)
        ]
        if not uses or _is_fixed(facts, pairs):
            continue
        if not (of_tools := [use for use in uses if not use.is_a_write]):
            # A host that is new to the agent most often collects logs.
            yield from _without_savings([use for use in uses if _host(use.tool) in hosts])
        elif all(new.value(name) is None for _, new in pairs for name in expecting):
            yield from of_tools


def _only_on_one_side(names: list[list[set[str]]]) -> Iterator[tuple[int, str]]:
    for side in SIDES if names[BASELINE] else ():
        only = set.intersection(*names[side]).difference(*names[1 - side])
        yield from ((side, name) for name in sorted(only))


def _host(write: str) -> str:
    return write.split()[1].partition("/")[0]


def _without_savings(writes: list[_Use]) -> Iterator[_Use]:
    """Fewer requests of one kind are a saving, as with a batch or a cache."""
    return (use for use in writes if use.side == CANDIDATE or not use.tool.endswith(REPEATEDLY))


def _is_fixed(facts: Facts, pairs: Sequence[Pair]) -> bool:
    """The tools with which the baseline got a case wrong are no standard for one that is right."""
    metrics = [m for m in facts.paired.runs[CANDIDATE].manifest.metrics.values() if not m.compares]
    values = [(m, old.value(m.name), new.value(m.name)) for old, new in pairs for m in metrics]
    was_wrong = any(old == metric.worst and new == metric.best for metric, old, new in values)
    return was_wrong and all(new in (None, metric.best) for metric, _, new in values)


def _steady_uses(facts: Facts, uses: list[_Use]) -> tuple[list[_Use], frozenset[Want]]:
    """With the trials that are wanted, also those that are not decided yet."""

    def tallies(use: _Use, pairs: int) -> tuple[Tally, Tally]:
        names = _names(_pairs(facts, use.case, fresh=True)[:pairs])
        more, less = (names[side] for side in (use.side, 1 - use.side))
        return Tally(sum(use.tool in t for t in more), len(more)), Tally(
            sum(use.tool in t for t in less), len(less)
        )

    def gap(use: _Use, pairs: int) -> float:
        more, less = tallies(use, pairs)
        return more.rate - less.rate if more.trials else 0.0

    if facts.settings.deterministic:
        # A sign-in is sent once, in whichever case comes first.
        writes = [use for use in uses if use.is_a_write]
        return [use for use in uses if not use.is_a_write] + _one_sided(writes, writes), frozenset()
    steady: list[_Use] = []
    open, level = uses, _FALSE_ALARMS / max(1, len({use.case for use in uses}))
    for pairs in _PAIRS_FOR_A_TOOL:
        if wanted := frozenset(want for use in open for want in _absent(facts, use.case, pairs)):
            if _can_rerun(facts):
                return steady + open, wanted
            return steady + _one_sided(open, uses), frozenset()
        repeated = [use for use in open if gap(use, pairs) >= _STEADY]
        found = [use for use in repeated if fisher(*tallies(use, pairs)) <= level]
        cases, every = ({use.case for use in own} for own in (repeated, open))
        # Noise repeats the first pass twice in at most one case of 16. So many cannot be noise.
        if open is uses and at_least(len(cases), len(every), 1 / 16) <= _FALSE_ALARMS / 50:
            found = repeated
        steady += found
        open = [use for use in open if use not in found and gap(use, pairs) >= 1 / 2]
    return steady, frozenset()


def _one_sided(open: Iterable[_Use], uses: Iterable[_Use]) -> list[_Use]:
    """With no reruns: the tools that many more cases use on one side than on the other."""
    cases = Counter((use.tool, use.side) for use in uses)
    return [
        use
        for use in open
        if odds_of_a_lean(cases[use.tool, use.side], cases[use.tool, 1 - use.side])
        >= _ODDS_WITHOUT_RERUNS
    ]
