import pytest
from pytest import approx
from support.project import SPANS, echo_cases, flat, report, wait_until

from samecase import UsageError

pytestmark = pytest.mark.one_process

BREAKS_ONE = """
def answer(input, params):
    called(f"{params['side']} {input}")
    return None if input in {"old": (1, 2, 3), "new": (0,)}[params["side"]] else input
"""
BREAKS_THREE = BREAKS_ONE.replace('"old": (1, 2, 3), "new": (0,)', '"old": (), "new": (0, 1, 2)')
HIGH_RISK = '[rules.risk]\nmetric = "correct"\nwhere = { risk = "high" }\nrequire = "no_regression"'
RISKY = [c | {"metadata": {"risk": "low" if c["input"] else "high"}} for c in echo_cases(20)]
PRICED = SPANS + "def answer(input):\n with model('chat', 10_000): return input"


def test_a_better_mean_does_not_excuse_a_high_risk_case(project):
    project.make(BREAKS_ONE, RISKY, HIGH_RISK)
    done = project.cli("check", "--json")
    decision = done.json
    assert (done.code, decision["verdict"], decision["calls"]) == (1, "block", 54)
    assert (
        decision["rules"][0] | {"rule": "risk", "slice": {}, "cases": ["c0"]}
        == decision["rules"][0]
    )
    assert decision["metrics"][0]["delta"] == approx(0.1)
    assert decision["candidate"]["dataset"][:8] in decision["conditions"]
    assert "at most 2,000 attempts (max_calls)" in done.err


def test_reruns_never_enter_a_rate_and_gate_replays_the_verdict(project):
    suite = project.make(BREAKS_THREE, 40)
    checked = suite.check()
    assert checked.calls == len(project.calls) > 80
    assert (checked.candidate.trials, checked.candidate.metrics["correct"].mean) == (40, 37 / 40)
    project.write("agent.py", "raise SystemExit('gate must not import the agent')")
    gated = suite.gate(checked.baseline.run, checked.candidate.run)
    assert (gated.verdict, gated.calls) == ("block", 0)
    assert (gated.rules, gated.metrics, gated.flips) == (
        checked.rules,
        checked.metrics,
        checked.flips,
    )


def test_noise_is_not_a_regression(project):
    agent = """
    def answer(input, params):
        side = params["side"]
        return None if input < 3 and side == "new" and called(f"{side} {input}") == 1 else input
    """
    decision = project.make(agent, 100).check()
    assert (decision.verdict, decision.metrics[0].worse) == ("pass", ["c0", "c1", "c2"])
    assert {flip.label for flip in decision.flips} == {"flaky"}


def test_deterministic_reruns_nothing(project):
    decision = project.make(BREAKS_THREE, 40, "[run]\ndeterministic = true").check()
    assert (decision.verdict, decision.calls) == ("block", 80)


@pytest.mark.parametrize(("max_calls", "verdict"), [(30, "invalid"), (44, "review")])
def test_a_check_that_runs_out_of_calls_never_passes_and_can_be_resumed(
    project, max_calls, verdict
):
    suite = project.make(BREAKS_ONE, RISKY, HIGH_RISK)
    stopped = suite.check(max_calls=max_calls)
    assert (stopped.verdict, stopped.calls) == (verdict, max_calls)
    assert suite.gate("baseline", "candidate").verdict == verdict
    resumed = suite.check(resume=True)
    assert (resumed.verdict, len(project.calls), len(suite.runs())) == ("block", 54, 2)


def test_screening_that_was_cut_short_is_a_review(project):
    suite = project.make(cases=RISKY, tables=HIGH_RISK)
    assert (
        suite.check(max_calls=41).verdict == suite.gate("baseline", "candidate").verdict == "review"
    )


@pytest.mark.sample
def test_a_killed_check_resumes(project):
    agent = BREAKS_THREE.replace(
        "    return",
        "    (HERE / 'go').exists() or len((HERE / 'calls.log').read_text().split(chr(10))) < 84 or __import__('time').sleep(999)\n    return",
    )
    project.make(agent, 40)
    with project.start("check", "--concurrency", 1) as process:
        wait_until(lambda: len(project.calls) == 83)
        process.kill()
    project.write("go", "")
    assert project.suite.gate("baseline", "candidate").verdict == "review"
    resumed = project.suite.check(resume=True)
    assert resumed.verdict == "block"
    assert len(project.calls) == 80 + resumed.baseline.reruns + resumed.candidate.reruns + 1


def test_max_cost_stops_keeps_and_resumes(project):
    project.make(PRICED, 10, "[run]\nconcurrency = 1\nmax_cost = 0.05")
    done = project.cli("run")
    assert (done.code, "5 of 10 trials" in done.out, "max_cost = 0.05" in flat(done.out)) == (
        4,
        True,
        True,
    )
    resumed = project.suite.run(resume=True)
    assert (resumed.exit_code, resumed.calls) == (0, 5)


def test_max_cost_holds_with_trials_in_flight(project):
    assert project.make(PRICED, 40).run(max_cost=0.055).calls == 5


def test_max_cost_asks_for_an_unknown_price(project):
    summary = project.make(PRICED.replace("10_000", "10, 'our-own'"), 40).run(max_cost=1)
    assert (summary.calls, '[prices."our-own"]' in summary.stopped) == (1, True)


def test_a_cost_rule(project):
    agent = (
        SPANS
        + "def answer(input, params):\n with model('chat', 900 + input + 500 * (params['side'] == 'new')): return input"
    )
    decision = project.make(
        agent, 10, '[rules.cheap]\nmetric = "cost"\nmax_rise = "20%"\non_fail = "review"'
    ).check()
    assert decision.exit_code == 3
    assert "cost rose 55%" in decision.conditions


def test_a_stored_baseline_is_reused_only_with_the_same_fingerprint(project):
    suite = project.make(BREAKS_ONE, RISKY, HIGH_RISK)
    stored = suite.run("baseline")
    decision = suite.check(reuse_baseline=True)
    assert (decision.baseline.run, decision.verdict, decision.calls) == (stored.run, "block", 34)
    assert "same fingerprint and is" in decision.notes[0]
    project.edit("samecase.toml", 'side = "old"', 'side = "old"\nmodel = "other"')
    assert suite.check(reuse_baseline=True).baseline.run != stored.run


def test_the_command_in_a_review_settles_it(project):
    suite = project.make(BREAKS_THREE, 40)
    runs = suite.run("baseline").run, suite.run("candidate").run
    review = suite.gate(*runs)
    assert (review.verdict, f"samecase check {runs[0]} {runs[1]}" in review.notes[0]) == (
        "review",
        True,
    )
    assert suite.check(*runs).verdict == "block"


def test_a_stored_run_whose_code_is_gone_is_not_rerun(project):
    suite = project.make(BREAKS_ONE, RISKY, HIGH_RISK)
    stored = suite.run("baseline").run
    project.edit("agent.py", "def answer", "# edited\ndef answer")
    decision = suite.check(stored, "candidate")
    assert (decision.verdict, decision.baseline.reruns) == ("review", 0)


def test_a_baseline_on_other_cases_is_refused_before_any_call(project):
    suite = project.make(BREAKS_ONE, 4)
    stored = suite.run("baseline", cases=["c0"]).run
    with pytest.raises(UsageError, match="different cases"):
        suite.check(stored, "candidate")
    assert len(project.calls) == len(suite.runs()) == 1


def test_a_selection_that_leaves_a_rule_no_case_cannot_pass(project):
    assert project.make(cases=RISKY, tables=HIGH_RISK).check(cases=["c5"]).verdict == "invalid"


STEPS = """
def step(name, **attributes):
    tracer.start_span(name, attributes=attributes).end()
def answer(input, params):
    new = params["side"] == "new"
    said = "B" if new and input == "model reply" else "A"
    step("chat", **{"gen_ai.operation.name": "chat", "output.value": said})
    found = "B" if new and input == "retrieved data" else "A"
    step("search", **{"openinference.span.kind": "RETRIEVER", "output.value": found})
    step("call", **{
        "tool.name": "delete" if new and input == "tool" else "find",
        "input.value": '{"id": 2}' if new and input == "argument" else '{"id": 1}',
        "output.value": "gone" if new and input == "tool result" else "here",
    })
    if new and input == "crash":
        raise ValueError
    return "wrong" if new else "right"
"""


def test_why_each_case_regressed(project):
    causes = dict.fromkeys(["model reply", "tool", "argument", "crash", "output"], "product")
    causes |= dict.fromkeys(["tool result", "retrieved data"], "environment")
    cases = [{"id": kind, "input": kind, "expected_output": "right"} for kind in causes]
    decision = project.make(SPANS + STEPS, cases).check()
    assert {d.case: (d.kind, d.points_at) for d in decision.departures} == {
        kind: (kind, cause) for kind, cause in causes.items()
    }


def test_the_same_output_with_another_score_points_at_the_evaluator(project):
    checks = "def moody(): return called('judge') == 1"
    tables = "[run]\ndeterministic = true\nconcurrency = 1"
    suite = project.make(
        cases=1, tables=tables, evaluators='[evaluators.m]\nuse = "checks:moody"', checks=checks
    )
    decision = suite.check()
    assert decision.departures[0].points_at == "evaluator"
    assert "the same output got another score" in report(decision)


def test_plan(project):
    rules = HIGH_RISK + '\n[rules.accuracy]\nmetric = "correct"\nmax_drop = 0.05'
    suite = project.make(PRICED, RISKY, rules)
    plan = suite.plan()
    assert (plan.first_pass, plan.least_calls, plan.max_calls, plan.cost) == (40, 83, 2000, None)
    (rule,) = plan.rules
    assert (rule.broken_cases, rule.smallest_drop, rule.cases_needed) == (2, 0.1, 370)
    assert suite.check().calls == plan.least_calls
    plan = suite.plan(max_drop=0.1)
    assert (plan.cost, plan.rules[0].broken_cases) == (approx(plan.calls * 0.01), 3)
    assert "3 broken cases would block" in report(plan)


def test_a_budget_that_allows_no_more_trials_gives_a_weaker_guarantee(project):
    suite = project.make(cases=40)
    full, cheap = suite.check(), suite.check(max_calls=80)
    assert (full.verdict, full.calls, cheap.verdict, cheap.calls) == ("pass", 160, "pass", 80)
    assert "A loss of 3 cases or more would have been caught" in flat(report(full))
    assert "A loss of 4 cases or more would have been caught" in flat(report(cheap))
    assert suite.gate(cheap.check).rules == cheap.rules
