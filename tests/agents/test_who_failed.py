"""A task error counts against the product; a broken environment or evaluator is missing."""

import pytest
from pytest import approx
from support.project import echo_cases, flat, report
from support.server import Response, Server

CUSTOM = '[evaluators.custom]\nuse = "checks:judge"\n'
NO_RETRIES = "[run]\nretries = 0"


def test_crashes_count_against_the_mean_and_keep_their_traces(project):
    suite = project.make("def answer(input): return input + 0 // (input % 10)", 40)
    summary = suite.run()
    assert summary.metrics["correct"].mean == 0.9
    assert summary.errors == {"task": 4, "environment": 0, "evaluator": 0}
    assert [failure.case for failure in summary.failures] == ["c0", "c10", "c20", "c30"]
    assert (summary.exit_code, summary.calls) == (0, 40)
    root = project.trial(summary.run, "c10").traces[0].spans[0]
    assert root.error.startswith("ZeroDivisionError")
    assert "agent.py" in root.attributes["exception.stacktrace"]


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    "body",
    [
        "raise SystemExit(0)",
        "raise KeyboardInterrupt",
        "raise asyncio.CancelledError",
        "return object()",
    ],
)
def test_whatever_a_task_does_is_a_task_error(project, prefix, body):
    summary = project.make(f"import asyncio\n{prefix}def answer(): {body}", 2).run()
    assert summary.errors["task"] == 2


def test_an_evaluator_that_raises_is_no_product_failure(project):
    checks = "def judge(input): return 1 / (input == 0)"
    decision = project.make(evaluators=CUSTOM, checks=checks).check()
    assert decision.verdict == "invalid"
    assert decision.candidate.errors == {"task": 0, "environment": 0, "evaluator": 3}
    assert "1.000 1 of 4 scored" in flat(report(decision.candidate))


@pytest.mark.parametrize(
    "result", ["None", "float('nan')", "1.5", "-1", "'yes'", "[]", "Score(None)"]
)
def test_a_result_that_is_no_score_is_an_evaluator_error(project, result):
    checks = f"from samecase import Score\ndef judge(): return {result}"
    summary = project.make(cases=1, evaluators=CUSTOM, checks=checks).run()
    assert (summary.errors["evaluator"], summary.metrics["custom"].mean) == (1, None)
    assert summary.exit_code == 4


def test_a_score_outside_its_range_is_never_clipped(project):
    checks = "def judge(input): return [70, 90, 5000][input]"
    suite = project.make(cases=3, evaluators=CUSTOM + "range = [0, 100]", checks=checks)
    assert "80.0 2 of 3 scored" in flat(report(suite.run()))


def test_an_evaluator_is_retried_on_the_stored_output(project):
    agent = "def answer(input): return called('task')"
    checks = "async def judge(output): return 1 / (called('judge') == 3)"
    summary = project.make(agent, 1, evaluators=CUSTOM, checks=checks).run()
    assert summary.finished
    assert project.calls == ["task", "judge", "judge", "judge"]


def test_null_is_an_expectation_and_an_absent_key_is_none(project):
    cases = [
        {"id": "null", "input": 1, "expected_output": {"order": None}},
        {"id": "absent", "input": 2, "expected_output": {}},
        {"id": "bare", "input": 3},
    ]
    evaluators = '[evaluators.order]\nuse = "equals"\nfield = "order"'
    suite = project.make("def answer(): return {}", cases, evaluators=evaluators)
    metric = suite.run().metrics["order"]
    assert (metric.mean, metric.planned, metric.not_applicable) == (0, 1, 2)


def test_a_crash_gets_the_worst_value_where_lower_is_better(project):
    agent = """
    def answer(input, params):
        return 0.1 if params["side"] == "old" else 0.4 + 0 / input
    """
    checks = "def judge(output): return output"
    decision = project.make(
        agent, 10, evaluators=CUSTOM + 'better = "lower"', checks=checks
    ).check()
    row = decision.metrics[0]
    assert (row.candidate, len(row.worse), row.better) == (approx(0.46), 10, [])
    assert decision.verdict == "block"


def test_unavailable_is_retried_and_then_missing(project):
    agent = """
    import samecase
    def answer(input):
        if called(input) <= input:
            raise samecase.Unavailable("down", retry_after=0)
        return input
    """
    summary = project.make(agent, 4).run()
    assert summary.errors == {"task": 0, "environment": 1, "evaluator": 0}
    assert (summary.calls, summary.metrics["correct"].scored, summary.exit_code) == (9, 3, 4)
    assert [t.spans[0].error for t in project.trial(summary.run, "c1").traces] == [
        "Unavailable: down",
        None,
    ]


@pytest.mark.parametrize("client", ["httpx2.get(url).raise_for_status()", "urlopen(url)"])
def test_http_statuses(project, client):
    agent = f"""
    import httpx2
    from urllib.request import urlopen
    def answer(input):
        try:
            url = input
            {client}
        except Exception as error:
            raise RuntimeError("the backend failed") from error
    """
    statuses = {400: "task", 404: "task", 422: "task", 0: "environment"}
    statuses |= dict.fromkeys([401, 403, 408, 429, 500, 529], "environment")
    with Server(lambda r: Response(status=s) if (s := int(r.path[1:])) else None) as server:
        cases = [{"id": s, "input": f"{server.url}/{s}", "expected_output": 1} for s in statuses]
        summary = project.make(agent, cases, NO_RETRIES).run()
    assert {int(failure.case): failure.kind for failure in summary.failures} == statuses


def test_retry_after_is_waited_out_and_is_no_latency(project):
    agent = "import httpx2\ndef answer(input): return httpx2.get(input).raise_for_status().json()"
    replies = [Response(status=429, headers={"retry-after": 1.5}), Response(1)]
    with Server(lambda request: replies.pop(0)) as server:
        cases = [{"id": "a", "input": server.url, "expected_output": 1}]
        summary = project.make(agent, cases).run()
    first, second = (trace.spans[0] for trace in project.trial(summary.run, "a").traces)
    assert second.start - first.end >= 1.5e9
    assert summary.latency == approx(second.seconds, abs=0.05)


def test_crashing_on_both_sides_is_no_tie(project):
    decision = project.make("import os\ndef answer(): return os.environ['UNSET']", 10).check()
    assert decision.verdict == "invalid"
    assert "KeyError: 'UNSET'" in decision.rules[0].reason


def test_a_high_risk_case_that_crashes_on_both_sides_is_a_review(project):
    rules = '[rules.risk]\nmetric = "correct"\nrequire = "no_regression"'
    decision = project.make("def answer(input): return input + 0 // input", 10, rules).check()
    assert (decision.verdict, decision.rules[0].cases) == ("review", ["c0"])


def test_an_outage_stops_the_run_early_with_its_cause(project):
    agent = "def answer(): raise ConnectionRefusedError('port 9')"
    summary = project.make(agent, echo_cases(500), NO_RETRIES).run()
    assert "ConnectionRefusedError: port 9" in summary.stopped
    assert summary.calls < 50
    assert summary.exit_code == 4


@pytest.mark.parametrize(
    ("handler", "kind"), [("{}['fallback']", "task"), ("raise RuntimeError", "environment")]
)
def test_a_bug_in_handling_an_outage_is_the_products(project, handler, kind):
    agent = f"""
    def answer(input):
        try:
            raise ConnectionError
        except ConnectionError:
            {handler}
    """
    assert project.make(agent, 1, "[run]\nretries = 0").run().errors[kind] == 1


def test_a_built_in_that_fails_loses_no_trial(project):
    agent = "import json\ndef answer(input): return json.loads('[' * 300 + ']' * 300)"
    schema = '[evaluators.shape]\nuse = "json_schema"\nvalue = { items = { "$ref" = "#" } }'
    summary = project.make(agent, 1, evaluators=schema).run()
    assert (summary.trials, summary.errors["evaluator"]) == (1, 1)
