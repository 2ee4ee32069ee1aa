"""How often the gate is wrong on simulated agents, beside four simple gates.

In each run 15% of the cases pass with a chance between 0.2 and 0.9, 5% never pass, and the rest
always do. A change is held if it gets any verdict but pass. The guards are on.

With `--reuse`, the agent has two steps, and half of a case's bad luck lies in each. The sides share
the reply of the first, and the change reaches the second in every case.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

from simulation import GUARDS, empty_runs, numbered_cases, simulate

from samecase.model import Rule

# Cases, tolerance, the change and its size in cases, and whether it should be blocked.
SCENARIOS = [
    (5, 0.05, "none", 0, False),
    (40, 0, "none", 0, False),
    (40, 0.05, "none", 0, False),
    (200, 0.02, "none", 0, False),
    (500, 0.02, "none", 0, False),
    (200, 0.05, "coins", 0, False),
    (40, 0.05, "break", 2, False),
    (200, 0.02, "spread", 2, False),
    (5, 0.05, "break", 1, True),
    (40, 0, "break", 1, True),
    (40, 0.05, "break", 3, True),
    (200, 0.02, "break", 5, True),
    (200, 0.02, "slice", 3, True),
    (500, 0.02, "break", 11, True),
    (5, 0.05, "half", 1, True),
    (40, 0, "half", 2, True),
    (40, 0.05, "half", 4, True),
    (200, 0.02, "half", 8, True),
    (500, 0.02, "half", 20, True),
    (40, 0.05, "diffuse", 4, True),
    (200, 0.02, "diffuse", 8, True),
]
SLICES = {200: 5, 500: 10}
SLICE_TOLERANCE = 0.05
TINY_SLICES = 67


def pass_chances(cases, change, size, rng):
    if change == "coins":
        return [[0.5 if at % 20 < 3 else 1.0 for at in range(cases)]] * 2
    flaky, never = max(1, round(0.15 * cases)), int(0.05 * cases)
    before = [rng.uniform(0.2, 0.9) for _ in range(flaky)] + [0.0] * never
    before += [1.0] * (cases - len(before))
    rng.shuffle(before)
    if change == "diffuse":
        return before, [chance * (1 - size / sum(before)) for chance in before]
    solid, slices = [at for at in range(cases) if before[at] == 1], SLICES.get(cases, 1)
    if change == "slice":
        hit = rng.sample([at for at in solid if at % slices == 0], size)
    elif change == "spread":
        hit = [rng.choice([at for at in solid if at % slices == own]) for own in range(size)]
    else:
        hit = rng.sample(solid, 2 * size if change == "half" else size)
    fallen = 0.5 if change == "half" else 0.0
    return before, [fallen if at in hit else chance for at, chance in enumerate(before)]


def simple_gates(chances, tolerance, rng):
    """Whether each blocks: a threshold on one trial and on three, any flip, and retrying."""
    slices = SLICES.get(len(chances[0]), 0)

    def passes(chance, trials):
        return fmean(rng.random() < chance for _ in range(trials))

    def threshold(before, after):
        drops = [old - new for old, new in zip(before, after, strict=True)]
        sliced = (fmean(drops[own::slices]) > SLICE_TOLERANCE + 1e-9 for own in range(slices))
        return fmean(drops) > tolerance + 1e-9 or any(sliced)

    once, thrice = ([[passes(c, k) for c in side] for side in chances] for k in (1, 3))
    flipped = [old > new for old, new in zip(*once, strict=True)]
    retried = [
        passes(chance, 2) > 0 if flip else new
        for chance, flip, new in zip(chances[1], flipped, once[1], strict=True)
    ]
    return threshold(*once), threshold(*thrice), any(flipped), threshold(once[0], retried)


def independent(chances, rng):
    return lambda side, id, number: rng.random() < chances[side][int(id)]


def in_two_steps(chances, rng):
    shared = defaultdict(rng.random)

    def outcome(side, id, number):
        first = math.sqrt(chances[0][int(id)])
        return shared[id, number] < first and rng.random() < chances[side][int(id)] / first

    return outcome


def suite_of(cases, tolerance, change):
    if change == "coins":
        rule = Rule(metric="score", by="slice", max_drop=tolerance)
        return numbered_cases(cases, TINY_SLICES), {"overall": rule}
    rules = {"overall": Rule(metric="score", max_drop=tolerance)}
    # Rules on single slices, since `by` would add a second clause on all the cases.
    for own in range(SLICES.get(cases, 0)):
        rules[f"slice {own}"] = Rule(metric="score", where={"slice": own}, max_drop=SLICE_TOLERANCE)
    return numbered_cases(cases, SLICES.get(cases, 1)), rules


def measure(scenario, runs, reuse=False):
    cases, tolerance, change, size, is_regression = scenario
    rng = random.Random(repr(scenario))
    dataset, rules = suite_of(cases, tolerance, change)
    verdicts, calls, simple = Counter(), 0, [0] * 4
    for _ in range(runs):
        chances = pass_chances(cases, change, size, rng)
        agent = (in_two_steps if reuse else independent)(chances, rng)
        ruling, made = simulate(
            empty_runs(dataset, shares_replies=reuse), rules, agent, guards=GUARDS
        )
        verdicts[ruling.verdict] += 1
        calls += made
        for at, blocks in enumerate(simple_gates(chances, tolerance, rng)):
            simple[at] += blocks != is_regression
    held = runs - verdicts["pass"]
    shares = [f"{100 * n / runs:.2f}" for n in (verdicts["pass"], held, verdicts["block"])]
    others = ["" if reuse or change == "coins" else f"{100 * n / runs:.1f}" for n in simple]
    label = f"{change} {size}" if size else change
    return [f"{cases}, {tolerance}", label, *shares, f"{calls / runs:,.0f}", *others]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--reuse", action="store_true")
    parser.add_argument("--cases", type=int, action="append", help="only the rows of this size")
    parser.add_argument("--change", action="append", help="only the rows with this change")
    options = parser.parse_args()
    rows = [row for row in SCENARIOS if not options.cases or row[0] in options.cases]
    rows = [row for row in rows if not options.change or row[2] in options.change]
    print("| Cases, tolerance | Change | Passed % | Held % | Blocked % | Attempts ", end="")
    print("| Mean of 1 | Mean of 3 | Any flip | Retry |\n" + "|---" * 10 + "|")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(partial(measure, runs=options.runs, reuse=options.reuse), rows):
            print("|", " | ".join(row), "|", flush=True)
