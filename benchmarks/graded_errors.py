"""How often `no_regression` is wrong on graded scores, with simulated agents."""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation import GUARDS, empty_runs, numbered_cases, simulate

from samecase.model import Rule


def bell(spread):
    return lambda rng, mean: min(1.0, max(0.0, rng.gauss(mean, spread)))


def five_grades(rng, mean):
    """A judge that answers 1 to 5."""
    return sum(rng.random() < mean for _ in range(4)) / 4


def two_humps(rng, mean):
    """An answer that is either good or useless."""
    return 0.95 if rng.random() < (mean - 0.05) / 0.9 else 0.05


NOISES = {
    "bell, 0.03": bell(0.03),
    "bell, 0.15": bell(0.15),
    "five grades": five_grades,
    "two humps": two_humps,
}
# The cases, the baseline's mean, and the candidate's mean on the first case.
CHANGES = [
    (1, 0.9, 0.9),
    (1, 0.5, 0.5),
    (20, 0.9, 0.9),
    (1, 0.9, 0.1),
    (20, 0.9, 0.1),
    (1, 0.9, 0.6),
]
SCENARIOS = [(noise, *change) for change in CHANGES for noise in NOISES]


def measure(scenario, runs):
    """The share of each verdict, and the attempts for each case."""
    noise, cases, before, after = scenario
    rng, draw = random.Random(repr(scenario)), NOISES[noise]
    rules = {"holds": Rule(metric="score", require="no_regression")}

    def score(side, id, number):
        return draw(rng, after if side and id == "0" else before)

    verdicts, attempts = Counter(), 0
    for _ in range(runs):
        ruling, made = simulate(empty_runs(numbered_cases(cases)), rules, score, guards=GUARDS)
        verdicts[ruling.verdict] += 1
        attempts += made
    counts = {
        "passed": verdicts["pass"],
        "held": runs - verdicts["pass"],
        "blocked": verdicts["block"],
    }
    return {name: number / runs for name, number in counts.items()}, attempts / runs / cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| Cases | Mean | Noise | Passed % | Held % | Blocked % | Attempts for each case |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor() as pool:
        results = pool.map(measure, SCENARIOS, [runs] * len(SCENARIOS))
        for (noise, cases, before, after), (shares, attempts) in zip(
            SCENARIOS, results, strict=True
        ):
            figures = " | ".join(f"{100 * share:.2f}" for share in shares.values())
            print(
                f"| {cases} | {before} to {after} | {noise} | {figures} | {attempts:.0f} |",
                flush=True,
            )
