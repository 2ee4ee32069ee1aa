"""The gate alone, driven by simulated agents."""

import random

import gate_errors
import noisy_agents
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx
from simulation import SCORES, empty_runs, numbered_cases, simulate

from samecase.compare.comparison import compare
from samecase.compare.readings import Paired
from samecase.gate import decide, default_rules
from samecase.model import Dataset, Metric, Rule, Score, Trial


def rule(**settings):
    return {"rule": Rule(**{"metric": "score"} | settings)}


def check(cases, rules, outcome, **settings):
    return simulate(empty_runs(numbered_cases(cases)), rules, outcome, **settings)


def breaking(number):
    return lambda side, id, _: not (side and int(id) < number)


def stored(before, after, metric=None, slices=1):
    """Runs with one trial of each case, with these values."""
    runs = empty_runs(numbered_cases(len(before), slices), metric)
    for run, values in zip(runs, (before, after), strict=True):
        for at, value in enumerate(values):
            score = Score(value) if isinstance(value, float) else SCORES[value]
            run.add(Trial(str(at), 0, scores={"score": score}))
    return runs


@pytest.mark.parametrize(
    ("cases", "outcome", "verdict", "attempts"),
    [
        (5, breaking(0), "pass", 40),
        (5, breaking(1), "block", 24),
        (5, lambda side, id, number: (side, id, number) != (1, "0", 0), "pass", 70),
        (40, breaking(0), "pass", 80),
        (40, breaking(2), "pass", 248),
        (40, breaking(3), "block", 122),
    ],
)
def test_reference_verdicts(cases, outcome, verdict, attempts):
    ruling, made = check(cases, rule(max_drop=0.05), outcome)
    assert (ruling.verdict, made) == (verdict, attempts)


def test_a_quick_check_takes_no_further_pass():
    ruling, made = check(5, rule(max_drop=0.05), breaking(0), is_quick=True)
    assert (ruling.verdict, made) == ("pass", 10)


def test_one_unlucky_case_among_many_small_slices_does_not_block():
    def outcome(side, id, number):
        is_unlucky = id == "0" and number < 5
        return not side if is_unlucky else int(id) > 9 or (int(id) + number + side) % 2 == 0

    runs = empty_runs(numbered_cases(200, 67))
    assert simulate(runs, rule(by="slice", max_drop=0.05), outcome)[0].verdict == "pass"


@pytest.mark.parametrize("reuse", [False, True])
def test_a_failure_that_comes_and_goes_is_seldom_missed(reuse):
    _, _, passed, *_ = gate_errors.measure((5, 0.05, "half", 1, True), 200, reuse)
    assert float(passed) <= 5


@pytest.mark.parametrize(
    ("cases", "settings", "sentence"),
    [
        (40, {}, "A loss of 4 cases or more would have been caught at least 19 times in 20."),
        (40, {"is_quick": True}, "A loss of 8 cases or more would have been"),
        (40, {"deterministic": True}, "3 cases or more would have been caught, if the agent is"),
        (2, {"is_quick": True}, "too few trials to catch failures that come"),
    ],
)
def test_a_pass_says_what_it_would_have_caught(cases, settings, sentence):
    ruling, _ = check(cases, rule(max_drop=0.05), breaking(0), **settings)
    assert sentence in ruling.rules[0].catches


@pytest.mark.parametrize(
    ("before", "after", "least", "most"),
    [
        ([1], [1], 0, 0),
        ([1], [0], 1, 1),
        ([1], [0.5], 0.94, 1),
        ([1], [0.75], 0.65, 1),
        ([0.97], [0.97], 0, 0.02),
        ([0.65] * 3, [0.65] * 3, 0, 0.03),
    ],
)
def test_how_often_a_high_risk_case_is_held(before, after, least, most):
    row = "", "", before, after, noisy_agents.SCORE, noisy_agents.HIGH_RISK
    held = float(noisy_agents.measure(row, 150)[3]) / 100
    assert least <= held <= most


@pytest.mark.parametrize("metric", [noisy_agents.SCORE, noisy_agents.PAIRWISE], ids=lambda m: m.use)
def test_a_noisy_agent_ends_in_a_decision(metric):
    chances, rules = [0.8] * 20, default_rules({"score": metric})
    unchanged = noisy_agents.measure(("", "", chances, chances, metric, rules), 20)
    worse = noisy_agents.measure(("", "", chances, [0.55] * 20, metric, rules), 20)
    assert (unchanged[2], worse[4]) == ("100.0", "100.0")


def test_the_headline_scenarios():
    _, _, _, held, _, _, mean_of_one, *_ = gate_errors.measure((200, 0.02, "none", 0, False), 40)
    assert float(held) < 2 < 10 < float(mean_of_one)
    _, _, passed, _, _, _, mean_of_one, *_ = gate_errors.measure((200, 0.02, "break", 5, True), 40)
    assert float(passed) < 2 < 10 < float(mean_of_one)


def test_a_reason_gives_what_all_trials_showed():
    def outcome(side, id, number):
        return (
            0.3
            if (side, number) == (1, 0) and int(id) < 2
            else 0.8 - 0.01 * (int(id) + number) % 3 / 9
        )

    (result,) = check(10, rule(max_drop=0.05), outcome)[0].rules
    assert result.verdict == "pass"
    assert -0.05 < result.change < 0
    assert f"fell by {-result.change:.3f}. The rule allows 0.05" in result.reason


def test_the_cases_that_are_flaky_in_the_baseline_are_listed():
    ruling, _ = check(10, rule(max_drop=0.05), lambda side, id, n: id != "3" or (n + side) % 2 == 0)
    assert (ruling.verdict, ruling.flaky) == ("pass", ["3"])


def test_flips_are_labelled_with_their_counts():
    def outcome(side, id, number):
        return {"0": not side, "1": not side, "2": side == 1, "3": (number + side) % 2 == 0}.get(
            id, True
        )

    ruling, _ = check(10, rule(max_drop=0), outcome)
    labels = {flip.case: flip.label for flip in ruling.flips}
    assert labels == {"0": "regressed", "1": "regressed", "2": "unconfirmed", "3": "flaky"}
    assert ruling.flips[0].counts == "passed 8 of 8 trials before, 0 of 8 now"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("now", "verdict"), [(1.0, "pass"), (0.6, "block")])
def test_flaky_cases_that_become_steady_make_up_for_broken_ones(seed, now, verdict):
    chances = [1.0] * 4 + [0.6] * 25 + [1.0] * 21, [0.0] * 4 + [now] * 25 + [1.0] * 21
    rng = random.Random(seed)
    ruling, _ = check(
        50, rule(max_drop=0.02), lambda side, id, _: rng.random() < chances[side][int(id)]
    )
    assert ruling.verdict == verdict


def test_a_gain_in_one_slice_does_not_hide_a_loss_in_another():
    before = [False, True, False, True] + [True] * 16
    after = [True, False, True, False] + [True] * 16
    rules = rule(by="slice", max_drop=0.05)
    ruling = decide(*stored(before, after, slices=2), rules, deterministic=True)
    assert [(r.slice, r.verdict, r.cases) for r in ruling.rules] == [
        ({}, "pass", []),
        ({"slice": 0}, "pass", []),
        ({"slice": 1}, "block", ["1", "3"]),
    ]


@pytest.mark.parametrize(
    ("settings", "after", "verdict"),
    [
        ({"require": "always"}, [True, True, True, False], "block"),
        ({"require": "always"}, [True, True, True, None], "invalid"),
        ({"require": "always"}, [True, True, False, None], "block"),
        ({"min": 0.75}, [True, True, True, False], "pass"),
        ({"min": 0.75}, [True, True, True, None], "pass"),
        ({"min": 0.75}, [True, True, False, None], "invalid"),
        ({"min": 0.75}, [True, False, False, None], "block"),
        ({"max": 0.5}, [True, True, True, False], "block"),
        ({"min": 0.75, "on_error": "review"}, [True, True, False, None], "review"),
        ({"min": 1, "on_fail": "review"}, [True, True, True, False], "review"),
        ({"min": 1, "on_fail": "warn"}, [True, True, True, False], "pass"),
        ({"max_drop": 0.3}, [True, True, True, None], "pass"),
        ({"max_drop": 0.2}, [True, True, True, None], "invalid"),
        ({"max_drop": "30%"}, [True, True, False, False], "block"),
    ],
)
def test_floors_policies_and_missing_scores(settings, after, verdict):
    assert (
        decide(*stored([True] * 4, after), rule(**settings), deterministic=True).verdict == verdict
    )


def test_with_nothing_to_rerun_a_flip_is_a_review():
    runs = stored([True] * 10, [False] + [True] * 9)
    assert decide(*runs, rule(max_drop=0)).verdict == "review"
    assert decide(*runs, rule(require="no_regression")).verdict == "review"
    assert decide(*runs, rule(max_drop=0), deterministic=True).verdict == "block"


@pytest.mark.parametrize(
    ("drop", "verdict", "calls"), [(0, "pass", 160), (0.15, "block", 80), (0.04, "pass", 160)]
)
def test_graded_scores_take_whole_passes(drop, verdict, calls):
    def outcome(side, id, number):
        return 0.6 - drop * side + 0.05 * (-1) ** (int(id) + side + number)

    ruling, made = check(40, rule(max_drop=0.05), outcome)
    assert (ruling.verdict, made) == (verdict, calls)


def test_lower_is_better():
    toxicity = Metric("score", "1", better="lower")
    low, high = [0.1, 0.12] * 10, [0.4, 0.41] * 10
    assert decide(*stored(low, high, toxicity), rule(max_rise=0.05)).verdict == "block"
    assert decide(*stored(high, low, toxicity), rule(max_rise=0.05)).verdict == "pass"


@pytest.mark.parametrize("stat", ["mean", "median", "p95"])
@pytest.mark.parametrize(("factor", "verdict"), [(1.05, "pass"), (1.6, "block"), (None, "invalid")])
def test_latency_in_percent(stat, factor, verdict):
    runs = stored([True] * 40, [True] * 40)
    for side, run in enumerate(runs):
        for at, trial in enumerate(run.all_trials()):
            trial.latency = (1 + at / 40) * (factor or 1) ** side
    if factor is None:
        runs[1].trial("0", 0).latency = None
    assert decide(*runs, rule(metric="latency", max_rise="20%", stat=stat)).verdict == verdict


@pytest.mark.parametrize(("cases", "verdict"), [(50, "review"), (60, "pass")])
def test_a_population_needs_about_55_ties(cases, verdict):
    assert check(cases, rule(max_drop=0.05, scope="population"), breaking(0))[0].verdict == verdict


def test_clusters_widen_the_interval():
    runs = stored([True] * 100, [True] * 100, slices=5)
    assert decide(*runs, rule(max_drop=0.05, scope="population")).verdict == "pass"
    clustered = rule(max_drop=0.05, scope="population", cluster="slice")
    assert decide(*runs, clustered).verdict == "review"


CHANCES = st.lists(
    st.tuples(*[st.sampled_from([0, 0.3, 0.7, 1, 1, 1])] * 2), min_size=1, max_size=12
)
RULES = st.sampled_from(
    [
        rule(max_drop=0),
        rule(max_drop=0.1),
        rule(max_drop="20%"),
        rule(require="no_regression"),
        rule(require="always"),
        rule(min=0.6),
    ]
)


def drawn(chances, seed):
    """An agent whose every trial is fixed in advance, whichever are asked for."""
    return lambda side, id, n: (
        random.Random(f"{seed} {side} {id} {n}").random() < chances[int(id)][side]
    )


@given(CHANCES, RULES, st.integers(0, 99), st.randoms(use_true_random=False))
def test_the_order_of_cases_changes_nothing(chances, rules, seed, rng):
    cases = numbered_cases(len(chances))
    results = []
    for order in (cases, rng.sample(cases, len(cases))):
        ruling, calls = simulate(empty_runs(order), rules, drawn(chances, seed))
        results.append((ruling.verdict, calls, sorted(ruling.rules[0].cases)))
    assert results[0] == results[1]


@given(CHANCES, RULES, st.integers(0, 99))
def test_stored_trials_give_the_same_verdict_again(chances, rules, seed):
    runs = empty_runs(numbered_cases(len(chances)))
    ruling, _ = simulate(runs, rules, drawn(chances, seed))
    assert decide(*runs, rules).verdict == ruling.verdict


@given(CHANCES, RULES, st.integers(0, 99), st.booleans(), st.data())
def test_losing_a_score_never_turns_another_verdict_into_a_pass(chances, rules, seed, exact, data):
    runs = empty_runs(numbered_cases(len(chances)))
    ruling, _ = simulate(runs, rules, drawn(chances, seed), deterministic=exact)
    trials = [trial for run in runs for trial in run.all_trials()]
    for lost in data.draw(st.lists(st.sampled_from(trials), min_size=1, max_size=3)):
        lost.scores = {"score": SCORES[None]}
    after = decide(*runs, rules, deterministic=exact)
    assert after.verdict != "pass" or ruling.verdict == "pass"


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=20))
def test_swapping_the_arms_negates_the_difference(pairs):
    runs = stored(*zip(*pairs, strict=True))
    (one,), (other,) = (compare(Paired(*order)).metrics for order in (runs, runs[::-1]))
    assert (one.delta, one.low, one.high) == approx((-other.delta, -other.high, -other.low))
    assert (one.worse, one.better) == (other.better, other.worse)


def test_a_dataset_has_one_version_in_any_order():
    cases = numbered_cases(5)
    assert Dataset(cases).version == Dataset(cases[::-1]).version
    assert (
        Dataset(cases).version
        != Dataset([replace(cases[0], expected_output=None), *cases[1:]]).version
    )
