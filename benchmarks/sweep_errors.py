"""How often a sweep names a worse variant, and how often `same_as_baseline` is wrong.

The agents are those of `gate_errors.py`: 15% of the cases are flaky.
"""

import argparse
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gate_errors import independent, pass_chances
from simulation import GUARDS, empty_runs, numbered_cases, simulate

from samecase.compare.comparers import with_comparers
from samecase.gate import decide, default_rules
from samecase.model import Metric, Rule, Trial

CASES, TOLERANCE, WORSE_VARIANTS = 40, 0.05, 6
SAMENESS = {"same": Metric("same", "1", use="same_as_baseline", compares=True)}


def sweep(change, size, runs):
    """Six cheap variants are worse than the baseline, and a seventh is as good."""
    rng, rules = random.Random(f"{change} {size}"), {"r": Rule(metric="score", max_drop=TOLERANCE)}
    unconfirmed = confirmed = right = 0
    for _ in range(runs):
        before, worse = pass_chances(CASES, change, size, rng)
        baseline = empty_runs(numbered_cases(CASES))[0]

        def passes(chances, *, is_quick, before=before, baseline=baseline):
            agent = independent((before, chances), rng)
            sides = [baseline, empty_runs(numbered_cases(CASES))[1]]
            ruling, _ = simulate(sides, rules, agent, is_quick=is_quick, guards=GUARDS)
            return ruling.verdict == "pass"

        variants = [*[worse] * WORSE_VARIANTS, before]
        passed = [own for own in variants if passes(own, is_quick=True)]
        winner = next((own for own in passed if passes(own, is_quick=False)), None)
        unconfirmed += bool(passed) and passed[0] is worse
        confirmed += winner is worse
        right += winner is before
    return [f"{change} {size}", *(f"{100 * n / runs:.1f}" for n in (unconfirmed, confirmed, right))]


def sameness(change, size, runs):
    """A case's output is its usual label with its chance of passing, and else another."""
    rng, rules = random.Random(f"{change} {size}"), default_rules(SAMENESS)
    passed = attempts = 0
    for _ in range(runs):
        chances, sides = pass_chances(200, change, size, rng), empty_runs(numbered_cases(200))
        for side in sides:
            side.manifest.metrics = {}
        wanted = [(side, str(at), 0) for side in (0, 1) for at in range(200)]
        while wanted:
            for side, id, number in sorted(wanted):
                is_usual = rng.random() < chances[side][int(id)]
                sides[side].add(Trial(id, number, output=f"{id}-{is_usual}"))
            attempts += len(wanted)
            ruling = decide(*with_comparers(sides, SAMENESS), rules, rerun=True)
            wanted = ruling.wanted
        passed += ruling.verdict == "pass"
    return [f"{change} {size}", f"{100 * (runs - passed) / runs:.1f}", f"{attempts / runs:,.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    tables = {
        "| Worse variants | A worse one leads % | A worse one wins % | The right one wins % |": (
            sweep,
            [("break", 3), ("half", 4), ("diffuse", 4), ("diffuse", 6)],
        ),
        "| Change | Held by same_as_baseline % | Attempts |": (
            sameness,
            [("none", 0), ("break", 1), ("half", 8), ("diffuse", 10), ("diffuse", 20)],
        ),
    }
    with ProcessPoolExecutor() as pool:
        for header, (measure, rows) in tables.items():
            print(header)
            for row in pool.map(partial(measure, runs=runs), *zip(*rows, strict=True)):
                print("|", " | ".join(row), "|", flush=True)
