"""Each check has a record, with its options and its verdict."""

import pytest
from support.project import echo_cases, flat, report

from samecase import UsageError

pytestmark = pytest.mark.one_process

BREAKS_LATE = 'def answer(input, params): called(input); return -1 if params["side"] == "new" and input > 5 else input'
THREE = '[variants.baseline]\nside = "old"\n[variants.candidate]\nside = "new"\n[variants.other]\nside = "old"\nx = 1'
EXACT = "[run]\ndeterministic = true\n"
ALWAYS = '[rules.never]\nmetric = "correct"\nrequire = "always"\n'
UNLUCKY = """
def answer(input, params):
    return -1 if (input, params["side"]) == (1, "new") and called("luck") == 1 else input
"""
PRICED = """
from opentelemetry import trace
def answer(input):
    usage = {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 0}
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", **usage}
    trace.get_tracer("shop").start_span("chat", attributes=attributes).end()
    return input
"""
PRICES = "[prices.m]\ninput = 1000\noutput = 0\n"


def first_lines(decision):
    return flat(report(decision).partition("\n\n")[0])


def test_checks_that_share_a_candidate_each_keep_their_verdict(project):
    suite = project.make(BREAKS_LATE, 10, EXACT, variants=THREE)
    blocked = suite.check()
    run = blocked.candidate.run
    passed = suite.check(suite.run("candidate").run, run)
    entry = next(entry for entry in suite.runs() if entry.run == run)
    assert [(c.check, c.verdict) for c in entry.checks] == [
        (passed.check, "pass"),
        (blocked.check, "block"),
    ]
    assert suite.gate().check == passed.check
    assert suite.gate(blocked.check).verdict == "block"
    assert suite.review.queue(passed.check).verdict == "pass"
    assert suite.store.prune(keep=2).removed == []


def test_gate_alone_takes_the_latest_check_and_other_rules_do_not_erase_its_verdict(project):
    suite = project.make(BREAKS_LATE, 10, EXACT)
    assert project.cli("gate").code == 2
    blocked = suite.check()
    assert project.cli("gate").code == 1
    project.make(BREAKS_LATE, 10, f'{EXACT}[rules.loose]\nmetric = "correct"\nmax_drop = 0.9')
    assert suite.gate().verdict == suite.gate().verdict == "pass"
    listed = flat(project.cli("runs").out)
    assert [check.verdict for check in suite.runs()[0].checks] == ["pass", "block"]
    assert f"{blocked.baseline.run} {blocked.candidate.run} block" in listed


def test_runs_gives_costs_and_plan_keeps_to_max_cost(project):
    suite = project.make(PRICED, 4, PRICES + "[run]\ndeterministic = true")
    suite.check()
    assert (suite.runs()[0].cost, suite.runs()[0].checks[0].spent) == (4, 8)
    assert "$4.00" in project.cli("runs").out
    plan = suite.plan(max_cost=5)
    assert (plan.max_calls, plan.cost) == (5, 5)
    assert "the budget allows only 5" in flat(report(plan))


def test_a_pruned_run_takes_its_checks_along(project):
    suite = project.make()
    old, new = suite.check(), suite.check()
    assert len(suite.store.prune(keep=1).removed) == 2
    assert suite.gate(new.check).verdict == "pass"
    with pytest.raises(UsageError):
        suite.gate(old.check)
    assert suite.store.verify().problems == []


def test_resume_takes_the_check_that_stopped_and_names_it(project):
    suite = project.make(BREAKS_LATE, 10)
    stopped = suite.check(max_calls=4)
    assert suite.check(cases=["c1"]).verdict == "pass"
    resumed = suite.check(resume=True)
    assert (resumed.check, resumed.verdict) == (stopped.check, "block")
    assert f"goes on with the check {stopped.check}" in flat(report(resumed))


def test_resume_leaves_a_stopped_check_that_was_done_again_and_says_when_nothing_is_new(project):
    suite = project.make()
    suite.check(max_calls=2)
    whole = suite.check()
    resumed = suite.check(resume=True)
    assert (resumed.check, resumed.calls) == (whole.check, 0)
    assert "had already finished" in first_lines(resumed)


def test_a_resumed_check_stays_locked(project):
    suite = project.make()
    suite.record("first")
    suite.check(locked=True, max_calls=2)
    project.cases(echo_cases(3))
    with pytest.raises(UsageError, match="unrecorded change"):
        suite.check(resume=True)


def test_the_first_lines_say_when_only_some_cases_ran(project):
    suite = project.make(cases=40)
    suite.record("first")
    for decision in (suite.check(locked=True, cases=["c0"]), suite.gate()):
        assert "only 1 of 40 cases" in first_lines(decision)
    project.cli("check", "--case", "c0", "--markdown", "comment.md", "--html", "report.html")
    assert "only 1 of 40 cases" in project.read("comment.md").split("\n\n")[1]
    assert "only 1 of 40 cases" in project.read("report.html")
    assert "covers only" not in report(suite.check(locked=True))


def test_fewer_repeats_than_recorded_turn_a_locked_pass_into_a_review(project):
    suite = project.make(tables="[run]\nrepeats = 3")
    suite.record("first")
    weak = suite.check(locked=True, repeats=1)
    assert (weak.verdict, suite.gate().verdict) == ("review", "review")
    assert "the recorded contract asks for 3" in first_lines(weak)
    assert suite.check(locked=True).verdict == "pass"
    assert suite.check(repeats=1).verdict == "pass"


def test_a_breach_of_a_floor_counts_until_the_agent_the_case_or_the_evaluator_changes(project):
    suite = project.make(UNLUCKY, tables=ALWAYS)
    first = suite.check()
    again = suite.check()
    assert (again.verdict, again.rules[0].cases) == ("block", ["c1"])
    assert f"c1 in run {first.candidate.run}" in again.rules[0].reason
    assert f"{first.check} (block)" in first_lines(again)
    for name, old, new in [
        ("agent.py", "return -1", "return -2"),
        ("cases.jsonl", '"id": "c1"', '"id": "c1", "context": 1'),
        ("samecase.toml", '"equals"', '"equals"\nfield = "$."'),
    ]:
        project.edit(name, old, new)
        assert suite.check().verdict == "pass", name
        project.edit(name, new, old)
    assert suite.check().verdict == "block"
    suite.review.approve(rule="never", reason="a known fault of the test data", by="Mei")
    assert suite.check().verdict == "pass"


def test_a_missing_key_is_no_breach_that_outlasts_it(project, monkeypatch):
    agent = 'import os\ndef answer(input): return os.environ["SHOP_URL"] and input'
    suite = project.make(agent, tables=ALWAYS)
    assert suite.check().verdict == "block"
    monkeypatch.setenv("SHOP_URL", "set")
    assert suite.check().verdict == "pass"


def test_a_run_with_another_timeout_is_no_baseline(project):
    agent = """
    import time
    def answer(input, params):
        time.sleep(0.4 if input == 0 else 0)
        return -1 if (input, params["side"]) == (0, "new") else input
    """
    suite = project.make(agent, tables=f"{EXACT}timeout = 0.1")
    hurried = suite.run("baseline").run
    suite.approve_baseline(hurried)
    project.edit("samecase.toml", "timeout = 0.1", "timeout = 30")
    with pytest.raises(UsageError, match="another timeout"):
        suite.check(hurried, "candidate")
    assert suite.check(reuse_baseline=True).verdict == "block"
    assert suite.check("approved", "candidate").verdict == "block"
    assert suite.run(hurried, resume=True).metrics["correct"].mean == 1


def test_reading_approved_stores_no_run(project):
    suite = project.make()
    suite.approve_baseline(suite.run("baseline").run)
    project.cases(echo_cases(5))
    suite.run("candidate")
    for _ in range(2):
        assert suite.summary("approved").cases == 4
        assert suite.details("approved", "c1")[0].trials[0].traces
        assert suite.compare("approved", "candidate", common=True).left_out == 1
        assert suite.gate("approved", "candidate", common=True).verdict == "pass"
    assert suite.gate().verdict == suite.review.queue().verdict == "pass"
    assert (len(suite.runs()), len(suite.runs()[0].checks)) == (2, 1)


def test_the_variants_of_replay_record_share_one_budget(project):
    agent = "import samecase\n@samecase.tool\ndef find(n): return n\ndef answer(input): called(1); return find(input)"
    frozen = project.make(agent, tables='[replay]\ntools = ["find"]').record_replay(max_calls=6)
    assert len(project.calls) == 6
    assert "max_calls = 6" in " ".join(frozen.notes)


def test_a_deterministic_suite_settles_a_latency_rule(project):
    # Recorded time counts as latency, so the figures are exact. Only one case is slower.
    agent = "import samecase\n@samecase.tool\ndef find(n): ...\ndef answer(input, params): find(params['side']); return input"
    lines = ['{"format": 1}'] + [
        f'{{"case": "c{n}", "request": {{"tool": "find", "arguments": {{"n": "{side}"}}}}, "seconds": {seconds}}}'
        for n in range(4)
        for side, seconds in (("old", 100), ("new", 160 if n == 0 else 100))
    ]
    project.write("recording.jsonl", "\n".join(lines))
    rule = '[replay]\ntools = ["find"]\n[rules.speed]\nmetric = "latency"\nmax_rise = "20%"'
    decision = project.make(agent, tables=EXACT + rule).check()
    assert (decision.verdict, decision.calls) == ("pass", 32)


def test_gate_gives_the_caveats_of_its_check(project, provider):
    judge = '[evaluators.kind]\nuse = "judge"\nrubric = "Kind?"\nmodel = "openai:m"\nonly_with = "NO_KEY"'
    suite = project.make(tables=judge)
    checked = suite.check()
    assert "Without NO_KEY, these judges are left out: kind." in checked.caveats
    assert suite.gate().caveats == checked.caveats
