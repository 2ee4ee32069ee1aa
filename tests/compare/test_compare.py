import pytest
from pytest import approx
from support.project import echo_cases, flat, report

from samecase import UsageError

pytestmark = pytest.mark.one_process

SWAP = """
def answer(input, params):
    return None if input in {"old": (0, 1), "new": (2, 3)}[params["side"]] else input
"""


def both(suite, **options):
    return suite.run("baseline", **options).run, suite.run("candidate").run


def test_the_same_mean_does_not_hide_what_moved(project):
    cases = [
        c | {"metadata": {"topic": "退款" if c["input"] < 2 else "物流"}} for c in echo_cases(6)
    ]
    suite = project.make(SWAP, cases)
    comparison = suite.compare(*both(suite), by=["topic"])
    rows = [
        (r.slice, r.delta, r.worse, r.better) for r in comparison.metrics if r.metric == "correct"
    ]
    assert rows == [
        ({}, 0, ["c2", "c3"], ["c0", "c1"]),
        ({"topic": "物流"}, -0.5, ["c2", "c3"], []),
        ({"topic": "退款"}, 1, [], ["c0", "c1"]),
    ]
    assert "物流 (4) 1.000 0.500 -0.500" in flat(report(comparison))


def test_repeats_are_averaged_within_a_case(project):
    suite = project.make(SWAP, 5)
    row = suite.compare(*both(suite, repeats=3)).metrics[0]
    assert (row.cases, row.baseline) == (5, approx(0.6))


def test_stability_names_the_case_that_never_passes(project):
    agent = (
        "def answer(input): return -1 if input == 7 or (input == 3 and called(3) == 1) else input"
    )
    summary = project.make(agent, 50).run(repeats=10)
    stability = summary.metrics["correct"].stability
    assert (stability.never_pass, stability.flaky) == (["c7"], ["c3"])
    assert (stability.pass_all[10], stability.pass_any[10]) == approx((0.96, 0.98))
    assert "never pass c7" in flat(report(summary))


def test_confusion_matrix_and_macro_f1(project):
    cases = [
        {"id": n, "input": got, "expected_output": want}
        for n, (want, got) in enumerate(zip("aabb", "abbb", strict=True))
    ]
    summary = project.make(cases=cases).run()
    assert summary.metrics["correct"].confusion == {"a": {"a": 1, "b": 1}, "b": {"b": 2}}
    assert "macro-F1 0.733" in report(summary)


def test_an_edited_label_is_refused_with_its_remedies(project):
    suite = project.make(SWAP, 5)
    before = suite.run("baseline").run
    project.edit("cases.jsonl", '"expected_output": 2', '"expected_output": null')
    after = suite.run("candidate").run
    for command in (suite.compare, suite.gate):
        with pytest.raises(
            UsageError, match=rf"(?s)expectation or metadata: c2.*score {before}.*--common"
        ):
            command(before, after)
    common = suite.compare(before, after, common=True)
    assert (common.left_out, common.metrics[0].cases) == (1, 4)
    suite.score(before)
    assert suite.compare(before, after).metrics[0].cases == 5


def test_an_edited_evaluator_is_refused(project):
    suite = project.make(
        evaluators='[evaluators.ok]\nuse = "checks:ok"', checks="from limits import ok"
    )
    project.write("limits.py", "def ok(output): return output < 3")
    before = suite.run().run
    project.write("limits.py", "def ok(output): return True")
    with pytest.raises(UsageError, match="ok changed in between"):
        suite.compare(before, suite.run().run)


def test_everything_that_differs_is_listed(project):
    project.write("v1.md", "Be kind.\nBe brief.\n")
    project.write("v2.md", "Be kind.\nBe thorough.\n")
    variants = """
    [variants]
    baseline = { prompt = { file = "v1.md" }, model = "small" }
    candidate = { prompt = { file = "v2.md" }, model = "large" }
    """
    suite = project.make(variants=variants)
    comparison = suite.compare(*both(suite))
    assert comparison.differences == ["prompt", "model"]
    assert "-Be brief.\n+Be thorough." in comparison.changes[0].diff
    assert "More than one thing changed (prompt, model)" in report(comparison)


def test_a_variant_whose_latest_run_is_stale_says_so(project):
    suite = project.make()
    both(suite)
    project.edit("samecase.toml", '"new"', '"newer"')
    assert (
        "candidate has changed since its latest run" in suite.gate("baseline", "candidate").notes[0]
    )
