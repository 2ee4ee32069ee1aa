"""A broken candidate never passes, whatever the baseline, the task, the rule and the accident.

By default a seeded sample runs, with each of them at least once. `SAMECASE_WHOLE=1` runs all.
"""

import os
import random
import shutil
import tomllib
from itertools import product

import pytest
from support.world import CASES, FIRST_FRAGILE, TASKS, World

from samecase import UsageError

LABELLED = (
    '[evaluators.right]\nuse = "equals"\nfield = "answer"\n[rules.release]\nmetric = "right"\n'
)
WITHOUT_LABELS = {
    "no_evaluators": "",
    "same_as_baseline": '[evaluators.same]\nuse = "same_as_baseline"\nfield = "answer"',
    "pairwise": '[evaluators.better]\nuse = "pairwise"\nrubric = "Which helps more?"\n'
    'model = "openai:gpt-4o-mini"\nbase_url = "URL"\nfield = "answer"',
}
RULES = {
    "tolerance": f"{LABELLED}max_drop = 0.1",
    "no_regression": f'{LABELLED}require = "no_regression"',
    "floor": f"{LABELLED}min = 0.9",
    "always": f'{LABELLED}require = "always"',
    **WITHOUT_LABELS,
}


# Each kind of baseline does what comes before the accident, and gives what comes after it.


def variant(world):
    return lambda: world.suite.check(locked=True)


def git(world):
    return lambda: world.suite.check("git:main:baseline", "candidate", locked=True)


def approved(world):
    world.suite.approve_baseline(world.suite.run("baseline").run, by="me")
    world.project.commit()
    return lambda: world.suite.check("approved", "candidate", locked=True)


def reused(world):
    world.suite.run("baseline")
    return lambda: world.suite.check(reuse_baseline=True, locked=True)


def resumed(world):
    assert world.suite.check(max_calls=CASES, concurrency=1, locked=True).stopped
    return lambda: world.suite.check(resume=True)


def sharded(world):
    def shard(number):
        job = world.clone(f"job {number}")
        job.suite.check_shard(f"{number}/2", locked=True)
        job.suite.export(job.folder / "shard.zip")
        return job.folder / "shard.zip"

    first = shard(1)

    def check():
        world.suite.merge(first, shard(2))
        return world.suite.check(resume=True)

    return check


def file(world):
    path = world.project.folder.parent / "baseline.csv"
    world.suite.export(path, run=world.suite.run("baseline").run)
    return lambda: world.suite.check(str(path), "candidate", locked=True)


def swept(world):
    """The candidate's model is the only one in the matrix, so a winner is a pass."""
    model = tomllib.loads(world.project.read("samecase.toml"))["variants"]["candidate"]["model"]
    world.project.edit(
        "samecase.toml", "[params]", f'[matrix]\nmodel = ["{model}"]\nversion = ["2"]\n[params]'
    )
    return lambda: world.suite.sweep(prefer="latency", locked=True).variants[0]


BASELINES = [variant, git, approved, reused, resumed, sharded, file, swept]
SHARE_THEIR_FILES = [variant, reused, swept]


# Some accidents break the candidate themselves. The others hide its worse model.


def no_accident(world, baseline):
    pass


def unlisted_file(world, baseline):
    world.project.write("prompt.txt", "bad")
    if baseline in SHARE_THEIR_FILES:  # Neither is worse than the other, so both must be useless.
        world.project.write("field.txt", "")


def unset_key(world, baseline):
    world.unset_key()


def drifting_provider(world, baseline):
    # Two fresh sides share a drift, so it shows only if it reaches every case.
    world.set_provider("useless" if baseline in (variant, git, sharded, swept) else "drifted")


def outage(world, baseline):
    world.set_provider("down")


def renamed_field(world, baseline):
    world.project.write("field.txt", "reply")


def subset_of_cases(world, baseline):
    world.keep_cases(FIRST_FRAGILE)


ACCIDENTS = [
    no_accident,
    unlisted_file,
    unset_key,
    drifting_provider,
    outage,
    renamed_field,
    subset_of_cases,
]
BREAK_IT_THEMSELVES = [unlisted_file, drifting_provider, renamed_field]


def is_possible(baseline, task, rule, accident):
    """With no labels, only a difference of outputs is a fault. A results file has no outputs."""
    is_on_both_sides = baseline in SHARE_THEIR_FILES and accident in (unlisted_file, renamed_field)
    return rule not in WITHOUT_LABELS or not (baseline is file or is_on_both_sides)


def cells():
    """A sample that has each value, and the cells that only one part of the gate gets right."""
    every = [cell for cell in product(BASELINES, TASKS, RULES, ACCIDENTS) if is_possible(*cell)]
    if os.environ.get("SAMECASE_WHOLE"):
        return every
    random.Random(0).shuffle(every)
    unmet = {cell: set(cell) for cell in every}
    sample = []
    while any(unmet.values()):
        sample.append(max(unmet, key=lambda cell: len(unmet[cell])))
        met = unmet.pop(sample[-1])
        for meetings in unmet.values():
            meetings -= met
    delicate = [
        (reused, "function", "pairwise", drifting_provider),
        (file, "function", "tolerance", no_accident),
    ]
    return list(dict.fromkeys(sample + delicate))


BROKEN = cells()
UNCHANGED = list(dict.fromkeys(cell[:3] for cell in BROKEN))


def world_of(folder, monkeypatch, task, rule):
    return World(folder, monkeypatch, task, RULES[rule], has_labels=rule not in WITHOUT_LABELS)


def name(value):
    return getattr(value, "__name__", value)


@pytest.mark.parametrize(("baseline", "task", "rule", "accident"), BROKEN, ids=name)
def test_a_broken_candidate_never_passes(tmp_path, monkeypatch, baseline, task, rule, accident):
    with world_of(tmp_path, monkeypatch, task, rule) as world:
        if accident not in BREAK_IT_THEMSELVES:
            world.break_the_candidate()
        check = baseline(world)
        accident(world, baseline)
        try:
            verdict = check().verdict
        except UsageError:
            verdict = "refused"
    assert verdict != "pass"
    if accident is no_accident:
        # One case is confirmed only by new trials of the baseline, which a file cannot give.
        is_open = (baseline, rule) == (file, "no_regression")
        may_be_better = rule in ("no_evaluators", "same_as_baseline")
        assert verdict == ("review" if is_open or may_be_better else "block")


@pytest.mark.parametrize(("baseline", "task", "rule"), UNCHANGED, ids=name)
def test_an_unchanged_candidate_passes(tmp_path, monkeypatch, baseline, task, rule):
    with world_of(tmp_path, monkeypatch, task, rule) as world:
        assert baseline(world)().verdict == "pass"


GUARDED = list(
    product(
        [variant, git, approved, reused, resumed, sharded, swept],
        ["crashes", "model_calls", "cost", "tools"],
    )
)


@pytest.mark.parametrize(
    ("baseline", "harm"), GUARDED if os.environ.get("SAMECASE_WHOLE") else GUARDED[::5], ids=name
)
def test_a_harm_that_no_rule_is_about_never_passes(tmp_path, monkeypatch, baseline, harm):
    monkeypatch.setenv("HARM", harm)
    with World(tmp_path, monkeypatch, 'task = "agent:with_a_harm"', RULES["tolerance"]) as world:
        world.break_the_candidate()
        check = baseline(world)
        if baseline is approved:  # As in CI, where only the ledger has it.
            shutil.rmtree(world.project.folder / ".samecase")
        result = check()
    assert result.verdict == "review"
    assert (result.reason if baseline is swept else result.causes[0].rule).startswith(harm)
