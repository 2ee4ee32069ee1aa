"""How often `blame` names the right line, and how often `audit` is right about a line.

Both drive the product's own gate and search. The router is a real model's recorded chances at
temperature 0.3 (`public_data.py`). The other agents are simulated.
"""

import argparse
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import combinations

import public_data
from simulation import GUARDS, SCORES, empty_runs, numbered_cases, simulate

from samecase.commands.audit.judging import Judge
from samecase.commands.blame.parts import Part
from samecase.commands.blame.search import Search
from samecase.commands.blame.suspects import symptoms
from samecase.gate import GateContext, default_rules
from samecase.model import Metric, Trial

RULES = default_rules({"score": Metric("score", "1")})
router = cache(partial(public_data.router_chances, temperature=0.3))


def check(before, after, rng):
    runs = empty_runs(numbered_cases(len(before)))
    ruling, attempts = simulate(
        runs,
        RULES,
        lambda side, id, _: rng.random() < (before, after)[side][int(id)],
        guards=GUARDS,
    )
    failed = [rule for rule in ruling.rules if rule.verdict != "pass"]
    return [symptom.suspect for symptom in symptoms(failed, runs).values()], attempts


def blame(names, chances, rng, *, checks_the_rest):
    """After a check that held the change. `chances` takes the names of the parts in a mixture."""
    parts, trials = [Part("", name, "prompt", at) for at, name in enumerate(names)], {}

    def applied(taken_back):
        return tuple(part.new for part in parts if part not in taken_back)

    def measure(taken_back, wanted):
        own = chances(applied(taken_back))

        def trial(id, number):
            return trials.setdefault((taken_back, id, number), float(rng.random() >= own[int(id)]))

        return {id: tuple(trial(id, number) for number in wanted[id]) for id in wanted}

    suspects = []
    while not suspects:
        suspects, attempts = check(chances(()), chances(applied(())), rng)
    search, found, gone = Search(parts, measure, deterministic=False), [], frozenset()
    while suspects and applied(gone) and (cause := search.cause(suspects, gone)):
        found.append(cause)
        gone |= cause.parts | cause.partners
        suspects = checks_the_rest and check(chances(()), chances(applied(gone)), rng)[0]
    named = [
        [p.new for own in (c.parts, c.partners) for p in parts if p in own]
        for c in search.largest_first(found)
    ]
    return named, len(trials), attempts


def of_the_router(others, runs):
    rng, first, spent = random.Random(others), Counter(), Counter()

    def chances(lines):
        return router(f"hunks-{''.join(lines)}" if lines else "baseline")

    for _ in range(runs):
        named, attempts, checked = blame(f"a{others}", chances, rng, checks_the_rest=True)
        first[named[0][0] == "a" if named else None] += 1
        spent.update(blame=attempts, check=checked)
    return first, spent


def simulated(row, runs):
    """One of 32 parts breaks some steady cases. 15% of the cases are flaky."""
    cases, broken, left = row
    rng, first, spent = random.Random(str(row)), Counter(), Counter()
    for _ in range(runs):
        before = [1.0] * cases
        for at in range(round(0.15 * cases)):
            before[-1 - at] = rng.uniform(0.5, 0.95)
        guilty, names = str(rng.randrange(32)), list(map(str, range(32)))

        def chances(lines, before=before, guilty=guilty):
            return [left] * broken + before[broken:] if guilty in lines else before

        named, attempts, checked = blame(names, chances, rng, checks_the_rest=False)
        first[named == [[guilty]] if named else None] += 1
        spent.update(blame=attempts, check=checked)
    return first, spent


def audit(seed):
    """Each line of the router's prompt, and one more that its server ignores."""
    rng, before = random.Random(seed), router("baseline")
    baseline, outcomes = empty_runs(numbered_cases(len(before)))[0], {}
    attempts = checks = 0
    for line in [*(f"without-line-{n}" for n in range(1, 11)), "baseline"]:
        runs, chances = (baseline, empty_runs(baseline.dataset)[1]), (before, router(line))

        def supply(wanted, runs=runs, chances=chances):
            nonlocal attempts
            for side, id, number in sorted(set(wanted)):
                if not runs[side].trial(id, number):
                    passes = rng.random() < chances[side][int(id)]
                    runs[side].add(
                        Trial(id, number, output=passes, scores={"score": SCORES[passes]})
                    )
                    attempts += 1

        supply((0, id, 0) for id in baseline.dataset.cases)
        judge = Judge(
            runs, list(baseline.dataset.cases), supply, RULES, GateContext(guards=GUARDS[:4])
        )
        outcomes[line] = (
            "caught" if judge.failed_rules() else "missed" if judge.effect() else "no effect"
        )
        checks += check(*chances, rng)[1]
    return outcomes, attempts, checks, len(outcomes) * check(before, before, rng)[1]


def print_blame(title, results):
    first, spent = (sum(each, Counter()) for each in zip(*results, strict=True))
    shares = (f"{100 * first[key] / first.total():.1f}" for key in (True, False, None))
    attempts = (f"{spent[key] / first.total():,.0f}" for key in ("blame", "check"))
    print("|", " | ".join([title, *shares, *attempts]), "|", flush=True)


def main(runs, only):
    with ProcessPoolExecutor() as pool:
        if only != "audit":
            print("| Change | Right line first % | Another % | None % | Attempts | Of the check |")
            print("|---" * 6 + "|")
            subsets = ["".join(each) for n in range(1, 5) for each in combinations("bcde", n)]
            each = partial(of_the_router, runs=max(1, runs // 10))
            print_blame("The router: `a` and one to four more lines", list(pool.map(each, subsets)))
            rows = [(5, 1, 0.0), (40, 1, 0.0), (40, 3, 0.0), (40, 6, 0.5), (200, 10, 0.0)]
            for row, result in zip(
                rows, pool.map(partial(simulated, runs=runs), rows), strict=True
            ):
                how = "half the time" if row[2] else "outright"
                print_blame(f"One of 32 parts breaks {row[1]} of {row[0]} cases {how}", [result])
        if only != "blame":
            audits = list(pool.map(audit, range(runs)))
            print(
                "\n| Line | Cases lost | Caught % | Missed % | No effect % |\n" + "|---" * 5 + "|"
            )
            for line in audits[0][0]:
                counts, loss = (
                    Counter(each[0][line] for each in audits),
                    sum(router("baseline")) - sum(router(line)),
                )
                shares = (
                    f"{100 * counts[k] / runs:.1f}" for k in ("caught", "missed", "no effect")
                )
                print(
                    "|",
                    " | ".join([line.replace("baseline", "ignored"), f"{loss:.1f}", *shares]),
                    "|",
                )
            spent = (
                sum(each[at] for each in audits) / runs / len(audits[0][0]) for at in (1, 2, 3)
            )
            said = "\nFor a line: {:,.0f} attempts. A check without it: {:,.0f}. With it: {:,.0f}."
            print(said.format(*spent))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", choices=["blame", "audit"])
    main(**vars(parser.parse_args()))
