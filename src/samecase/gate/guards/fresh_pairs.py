"""The new trials on which a guard confirms what it has seen."""

from samecase.compare.readings import SIDES
from samecase.gate.context import Facts
from samecase.gate.evidence import Want
from samecase.gate.guards.named import Sighting
from samecase.model import Trial

FALSE_ALARMS = 0.005
ODDS_WITHOUT_RERUNS = 8
SAME_VERSION = Sighting("both sides are the same version")

Pair = tuple[Trial, Trial]


def pairs_of(facts: Facts, case_id: str, *, fresh: bool = False) -> list[Pair]:
    """The trials that ran on both sides. Those that are `fresh` came after the first pass."""
    old, new = (run.trials.get(case_id, {}) for run in facts.paired.runs)
    first = first_fresh(facts, case_id) if fresh else 0
    pairs = ((old[n], new[n]) for n in sorted(old.keys() & new.keys()) if n >= first)
    return [pair for pair in pairs if all(t.status != "environment_error" for t in pair)]


def first_fresh(facts: Facts, case_id: str) -> int:
    return max(run.repeats(case_id) for run in facts.paired.runs)


def absent_pairs(facts: Facts, case_id: str, pairs: int) -> frozenset[Want]:
    """Of so many fresh pairs."""
    first, runs = first_fresh(facts, case_id), facts.paired.runs
    numbers = range(first, first + pairs)
    return frozenset(
        Want(s, case_id, n) for s in SIDES for n in numbers if not runs[s].trial(case_id, n)
    )


def can_rerun(facts: Facts) -> bool:
    return facts.settings.rerun and not facts.settings.deterministic
