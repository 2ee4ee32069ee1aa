"""The real `check` on real noise: a task that draws each outcome from a case's recorded trials.

CRUXEval rows take 200 output-prediction cases at random, with a tolerance of 0.02; the tau-bench
row takes all 50 cases, with 0.05.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import public_data

import samecase

PAIRS = [
    ("tau-bench", "tau-bench"),
    ("gpt-4o+cot", "gpt-4o+cot"),
    ("gpt-4o", "gpt-4o"),
    ("gpt-4-turbo+cot", "gpt-4-turbo+cot"),
    ("gpt-4o", "gpt-4o+cot"),
    ("gpt-4o+cot", "gpt-4-turbo+cot"),
    ("gpt-4o+cot", "gpt-4o"),
    ("gpt-4-turbo+cot", "gpt-4o+cot"),
]
SUITE = """
name = "recorded"
dataset = "cases.jsonl"
task = "replay:draw"
variants.baseline.side = 0
variants.candidate.side = 1
evaluators.solved.use = "equals"
rules.solved = {{ metric = "solved", max_drop = {tolerance} }}
run.isolate = false
"""
TASK = """
import random

def draw(input, params):
    return random.choice(input[params["side"]])
"""


def recorded(system):
    if system == "tau-bench":
        return public_data.outcomes("results/taubench-airline.csv")
    system = system.replace("turbo", "turbo-2024-04-09")
    return public_data.outcomes("results/cruxeval.csv", system=system, slice="output")


def measure(pair, runs):
    before, after = map(recorded, pair)
    tolerance = 0.05 if pair[0] == "tau-bench" else 0.02
    rng, verdicts, calls = random.Random(repr(pair)), Counter(), []
    for _ in range(runs):
        with TemporaryDirectory() as name:
            folder, ids = Path(name), rng.sample(sorted(before), min(200, len(before)))
            cases = (
                {"id": id, "input": [before[id], after[id]], "expected_output": 1} for id in ids
            )
            public_data.write_lines(folder / "cases.jsonl", cases)
            (folder / "samecase.toml").write_text(SUITE.format(tolerance=tolerance))
            (folder / "replay.py").write_text(TASK)
            decision = samecase.Suite(folder).check()
        verdicts[decision.verdict] += 1
        calls.append(decision.calls)
    change = fmean(fmean(after[id]) - fmean(before[id]) for id in before)
    counts = verdicts["pass"], runs - verdicts["pass"], verdicts["block"]
    return [" to ".join(pair), f"{change:+.3f}", *map(str, counts), f"{fmean(calls):,.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    print("| Systems | True change | Passed | Held | Blocked | Attempts |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        for row in pool.map(measure, PAIRS, [runs] * len(PAIRS)):
            print("|", " | ".join(row), "|", flush=True)
