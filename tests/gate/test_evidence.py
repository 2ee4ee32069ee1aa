"""A rule passes only on what was observed. The gate alone, driven by simulated agents."""

import random

import graded_errors
import pytest
from simulation import empty_runs, numbered_cases, simulate

from samecase.gate import decide
from samecase.model import Case, Dataset, Metric, Rule, Score, Trial
from samecase.stats.intervals import difference

pytestmark = pytest.mark.one_process

AGAINST_BASELINE = [{"require": "no_regression"}, {"max_drop": 0.05}]


def check(cases, settings, outcome, origin="fresh", repeats=1, metric=None):
    runs = empty_runs(numbered_cases(cases), metric, repeats)
    rules = {"rule": Rule(metric="score", **settings)}
    return simulate(runs, rules, outcome, origin=origin)[0]


def stored(before, after, settings, outputs=None):
    """Each case has a value, or a list with one for each repeat. `None` is "not applicable"."""
    repeats = len(before[0]) if isinstance(before[0], list) else 1
    runs = empty_runs(numbered_cases(len(before)), repeats=repeats)
    for run, cases in zip(runs, (before, after), strict=True):
        for id, values in enumerate(cases):
            for number, value in enumerate(values if repeats > 1 else [values]):
                score = Score.not_applicable() if value is None else Score(float(value))
                output = outputs or f"reply {id}"
                run.add(Trial(str(id), number, output=output, scores={"score": score}))
    return decide(*runs, {"rule": Rule(metric="score", **settings)}, deterministic=True)


@pytest.mark.parametrize("settings", AGAINST_BASELINE, ids=str)
@pytest.mark.parametrize(("good", "bad"), [(True, False), (0.9, 0.1)])
@pytest.mark.parametrize("hit", [3, 40])
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(("origin", "verdict"), [("approved", "block"), ("stored", "review")])
def test_a_baseline_that_has_changed_is_named(settings, good, bad, hit, repeats, origin, verdict):
    def outcome(side, id, number):
        is_stored = side == 0 and number < repeats
        return good if is_stored or int(id) >= hit else bad

    ruling = check(40, settings, outcome, origin, repeats)
    assert ruling.verdict == verdict
    assert "the baseline itself has changed" in ruling.rules[0].reason
    assert sorted(map(int, ruling.rules[0].cases)) == list(range(hit))
    assert set(ruling.drifted) <= set(ruling.rules[0].cases)
    assert ruling.drifted


@pytest.mark.parametrize("settings", AGAINST_BASELINE, ids=str)
@pytest.mark.parametrize(("good", "bad"), [(True, False), (0.9, 0.1)])
@pytest.mark.parametrize("hit", [10, 40])
def test_a_regression_against_a_stored_baseline_is_no_drift(settings, good, bad, hit):
    ruling = check(
        40, settings, lambda side, id, _: bad if side and int(id) < hit else good, "stored"
    )
    assert (ruling.verdict, ruling.drifted) == ("block", [])


@pytest.mark.parametrize("settings", AGAINST_BASELINE, ids=str)
def test_an_outage_that_hides_in_the_reruns_does_not_excuse_a_regression(settings):
    def outcome(side, id, number):
        return number == 0 and not (side and int(id) < 3)

    assert check(40, settings, outcome).verdict == "review"


def test_drift_and_regressions_share_one_tolerance():
    def outcome(side, id, number):
        has_drifted = id in ("0", "1") and (side, number) != (0, 0)
        return not has_drifted and not (side and id == "2")

    assert check(40, {"max_drop": 0.05}, outcome, "approved").verdict == "block"
    assert check(40, {"max_drop": 0.075}, outcome, "approved").verdict == "pass"


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_provider_that_makes_every_case_a_little_worse(repeats):
    rng = random.Random(0)

    def outcome(side, id, number):
        return (side == 0 and number < repeats) or rng.random() < 0.7

    verdicts = [
        check(60, {"max_drop": 0.05}, outcome, "approved", repeats).verdict for _ in range(10)
    ]
    assert "pass" not in verdicts


@pytest.mark.parametrize("origin", ["approved", "stored"])
def test_noise_is_no_drift(origin):
    rng, verdicts = random.Random(0), []
    for _ in range(100):
        chances = [rng.uniform(0.2, 0.9) for _ in range(6)] + [1] * 34

        def outcome(side, id, number, chances=chances):
            return rng.random() < chances[int(id)]

        verdicts.append(check(40, {"max_drop": 0.05}, outcome, origin).verdict)
    assert verdicts.count("pass") >= 98


@pytest.mark.parametrize("settings", AGAINST_BASELINE, ids=str)
def test_a_rule_that_could_not_have_detected_anything(settings):
    ruling = stored([0] * 40, [0] * 40, settings)
    assert ruling.verdict == "review"
    assert "could not have detected anything" in ruling.rules[0].reason
    assert stored([0] * 40, [0] * 40, settings | {"on_fail": "warn"}).rules[0].warning
    assert stored([0] * 20 + [1] * 20, [0] * 20 + [1] * 20, settings).verdict == "pass"
    assert stored([0] * 40, [1] * 40, settings).verdict == "pass"
    assert stored([0] + [None] * 39, [0] + [None] * 39, settings).verdict == "pass"


def test_a_baseline_within_the_tolerance_of_zero_has_no_room_to_fall():
    assert stored([1] + [0] * 39, [0] * 40, {"max_drop": 0.05}).verdict == "review"


@pytest.mark.parametrize("settings", AGAINST_BASELINE, ids=str)
def test_one_apology_for_every_case_is_no_evidence_although_it_suits_a_few(settings):
    few = [1] * 6 + [0] * 34
    assert stored(few, few, settings, outputs="Sorry").verdict == "review"
    assert stored(few, few, settings).verdict == "pass"
    assert stored([1] * 40, [1] * 40, settings, outputs="ok").verdict == "pass"


@pytest.mark.parametrize(
    "settings", [*AGAINST_BASELINE, {"require": "always"}, {"min": 0.95}], ids=str
)
def test_a_case_cannot_drop_out_unseen(settings):
    ruling = stored([1] * 40, [1] + [None] * 39, settings)
    assert ruling.verdict == "review"
    assert "applied to 39 cases in the baseline, but not in the candidate" in ruling.rules[0].reason
    assert stored([[1, 1, 1]] * 10, [[1, None, None]] * 10, settings).verdict == "review"
    assert stored([1] * 20 + [None] * 20, [1] * 20 + [None] * 20, settings).verdict == "pass"


def test_a_case_that_drops_out_within_the_limit_is_mentioned():
    ruling = stored([1] * 40, [1] * 39 + [None], {"min": 0.95})
    assert ruling.verdict == "pass"
    assert "1 case at their worst" in ruling.rules[0].reason


@pytest.mark.parametrize("settings", [{"min": 0.9}, {"max_drop": 0.02}], ids=str)
@pytest.mark.parametrize(("broken", "verdict"), [(5, "pass"), (6, "block"), (90, "block")])
def test_p95_is_the_score_that_95_in_100_cases_reach(settings, broken, verdict):
    after = [0] * broken + [1] * (100 - broken)
    assert stored([1] * 100, after, settings | {"stat": "p95"}).verdict == verdict


def test_p95_reads_the_high_end_where_lower_is_better():
    def outcome(side, id, number):
        return 0.9 if side and int(id) < 10 else 0.1

    harm = Metric("score", "1", better="lower")
    assert check(100, {"stat": "p95", "max": 0.5}, outcome, metric=harm).verdict == "block"


@pytest.mark.parametrize("noise", graded_errors.NOISES)
def test_no_regression_on_a_graded_score(noise):
    fallen, _ = graded_errors.measure((noise, 1, 0.9, 0.1), 150)
    unchanged, _ = graded_errors.measure((noise, 1, 0.9, 0.9), 150)
    assert fallen["passed"] < 0.01 < 0.95 < fallen["blocked"]
    assert unchanged["blocked"] < 0.01 < 0.95 < unchanged["passed"]


@pytest.mark.parametrize(("after", "verdict"), [(0.8, "pass"), (0.9, "pass"), (0.79, "block")])
def test_a_steady_graded_score_may_not_fall_at_all(after, verdict):
    ruling = check(3, {"require": "no_regression"}, lambda side, *_: (0.8, after)[side])
    assert ruling.verdict == verdict


@pytest.mark.parametrize(
    "metadata",
    [{"risk": "High"}, {"risk": "high\u00a0"}, {"Risk ": "ＨＩＧＨ"}, {"risk": ["low", " high"]}],
    ids=str,
)
def test_metadata_matches_however_it_is_typed(metadata):
    cases = Dataset(
        [
            Case("a", metadata={"risk": "high"}),
            Case("b", metadata=metadata),
            Case("c", metadata={"risk": "higher"}),
        ]
    )
    assert list(cases.matching({"risk": "high"}).cases) == ["a", "b"]
    assert ("high", ["a", "b"]) in cases.slices("risk")


def test_numbers_and_truth_match_as_spreadsheets_write_them():
    case = Case("a", metadata={"tier": 2.0, "paid": "TRUE"})
    assert case.matches({"tier": "2", "paid": True})


def test_the_bootstrap_does_not_depend_on_the_order_of_cases_or_sides():
    pairs = [(1, 2), (2, 1), (3, 5), (5, 3), (4, 4), (1, 7)]
    orders = [pairs, pairs[::-1], [pair[::-1] for pair in pairs]]
    assert len({difference(*zip(*order, strict=True), "median").error for order in orders}) == 1


def test_a_small_suite_blocks_one_case_that_now_fails_every_other_time():
    def outcome(side, id, number):
        return not (side and id == "0" and number % 2 == 0)

    ruling = check(8, {"max_drop": 0.02}, outcome)
    assert (ruling.verdict, ruling.rules[0].cases) == ("block", ["0"])
