"""The guard on the tools that the candidate uses, and the writes that it sends."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import UNSET

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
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
from samecase.model import Trial
from samecase.model.traces import REPEATEDLY
from samecase.stats.flips import Tally, at_least, fisher, odds_of_a_lean

_PAIRS_FOR_A_TOOL = (2, 6, 12)
_STEADY = 0.7
"""By how much the shares of trials that use a tool must differ."""

_FAILING = " only with an error"


class _Use(NamedTuple):
    """A tool or a write that only one side had in a case's first pass."""

    case: str
    tool: str
    side: int
    is_a_write: bool = False


@named
def tools(facts: Facts) -> Sighting:
    if facts.context.same_version == "wholly":
        return SAME_VERSION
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
        pairs = pairs_of(facts, id)[: first_fresh(facts, id)]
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
        names = _names(pairs_of(facts, use.case, fresh=True)[:pairs])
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
    open, level = uses, FALSE_ALARMS / max(1, len({use.case for use in uses}))
    for pairs in _PAIRS_FOR_A_TOOL:
        if wanted := frozenset(
            want for use in open for want in absent_pairs(facts, use.case, pairs)
        ):
            if can_rerun(facts):
                return steady + open, wanted
            return steady + _one_sided(open, uses), frozenset()
        repeated = [use for use in open if gap(use, pairs) >= _STEADY]
        found = [use for use in repeated if fisher(*tallies(use, pairs)) <= level]
        cases, every = ({use.case for use in own} for own in (repeated, open))
        # Noise repeats the first pass twice in at most one case of 16. So many cannot be noise.
        if open is uses and at_least(len(cases), len(every), 1 / 16) <= FALSE_ALARMS / 50:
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
        >= ODDS_WITHOUT_RERUNS
    ]
