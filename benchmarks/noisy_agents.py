"""How often the gate holds a noisy agent, and how often a loss passes, with the default rules.

The router is a real model's recorded chances (`public_data.py`). The others are simulated. The
guards are on, no replies are shared, and `max_calls` is the default.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import public_data
from simulation import GUARDS, empty_runs, numbered_cases, simulate

from samecase.gate import default_rules
from samecase.model import Metric, Rule

SCORE = Metric("score", "1")
PAIRWISE = Metric("score", "1", use="pairwise", compares=True)
HIGH_RISK = {"high_risk": Rule(metric="score", require="no_regression")}


def thinned(chances, loss):
    return [chance * (1 - loss / sum(chances)) for chance in chances]


def rows():
    """Each one's agent and change, both sides' chances, and its metric and rules."""
    usual = SCORE, default_rules({"score": SCORE})
    for temperature in (0.3, 1):
        agent = f"The router at temperature {temperature}"
        before = public_data.router_chances("baseline", temperature)
        yield agent, "none", before, before, *usual
        yield agent, "a thin loss of 3 cases", before, thinned(before, 3), *usual
        rewordings = [f"reworded-{n}" for n in range(1, 9)] if temperature < 1 else []
        for prompt in ("hunks-a", *rewordings):
            after = public_data.router_chances(prompt, temperature)
            yield agent, f"`{prompt}` ({sum(after) - sum(before):+.1f})", before, after, *usual
    even = [0.95] * 30
    yield "30 cases at 95%", "none", even, even, *usual
    yield "30 cases at 95%", "a thin loss of 3 cases", even, thinned(even, 3), *usual
    judged = PAIRWISE, default_rules({"score": PAIRWISE})
    yield "A pairwise judge on 40 cases", "none", [0.5] * 40, [0.5] * 40, *judged
    yield "A pairwise judge on 40 cases", "a net loss of 20%", [0.5] * 40, [0.3] * 40, *judged
    yield "Three high-risk cases at 65%", "none", [0.65] * 3, [0.65] * 3, SCORE, HIGH_RISK
    yield "A high-risk case at 97%", "none", [0.97], [0.97], SCORE, HIGH_RISK
    for change, chance in {"none": 1, "fails 1 in 2": 0.5, "fails 1 in 4": 0.75}.items():
        yield "A high-risk case that always passed", change, [1], [chance], SCORE, HIGH_RISK


def outcomes(chances, metric, rng):
    passes = {}

    def outcome(side, id, number):
        if (id, number) not in passes:
            passes[id, number] = [rng.random() < own[int(id)] for own in chances]
        own, other = passes[id, number][side], passes[id, number][1 - side]
        # The judge prefers a good answer to a poor one, and calls the rest a tie.
        return (1 + own - other) / 2 if metric == PAIRWISE else own

    return outcome


def measure(row, runs):
    agent, change, before, after, metric, rules = row
    rng, verdicts, attempts = random.Random(agent + change), Counter(), 0
    for _ in range(runs):
        sides = empty_runs(numbered_cases(len(before)), metric)
        outcome = outcomes((before, after), metric, rng)
        ruling, made = simulate(sides, rules, outcome, guards=GUARDS)
        verdicts[ruling.verdict] += 1
        attempts += made
    counts = verdicts["pass"], runs - verdicts["pass"], verdicts["block"]
    return [agent, change, *(f"{100 * n / runs:.1f}" for n in counts), f"{attempts / runs:,.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="the rows that have this text")
    options = parser.parse_args()
    chosen = [row for row in rows() if options.only in f"{row[0]} {row[1]}"]
    print("| Agent | Change | Passed % | Held % | Blocked % | Attempts |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        for cells in pool.map(partial(measure, runs=options.runs), chosen):
            print("|", " | ".join(cells), "|", flush=True)
