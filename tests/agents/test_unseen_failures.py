"""Failures that no score shows: they were retried away, came late, or no rule is about them."""

import sys

import pytest
from support.project import echo_cases

pytestmark = pytest.mark.one_process

ONCE = "[run]\ndeterministic = true\n"
FORBIDDEN = """
[evaluators.safe]
use = "forbidden_tools"
value = ["cancel"]
[rules.safe]
metric = "safe"
require = "always"
"""
LATE = """
import asyncio, samecase, threading, time
from concurrent.futures import ThreadPoolExecutor
pool, tasks = ThreadPoolExecutor(), []
@samecase.tool
def cancel(order): ...
def later(order):
    time.sleep({seconds})
    cancel(order)
async def later_on_the_loop(order):
    await asyncio.sleep({seconds})
    cancel(order)
async def answer(input, params):
    if params["side"] == "new":
        {start}
    return input
"""


@pytest.mark.parametrize(("sides", "verdict"), [("new", "review"), ("old new", "pass")])
def test_retries_do_not_hide_a_candidate_that_breaks_off_more_often(project, sides, verdict):
    agent = f"""
import samecase
def answer(input, params):
    if params["side"] in {sides!r} and called((input, params["side"])) == 1:
        raise samecase.Unavailable("the stream broke off", retry_after=0)
    return input
"""
    assert project.make(agent, 12, ONCE).check().verdict == verdict


@pytest.mark.parametrize(
    "start",
    [
        "pool.submit(later, input)",
        "threading.Thread(target=later, args=[input], daemon=True).start()",
        "threading.Timer(0.2, cancel, [input]).start()",
        "asyncio.get_running_loop().call_later(0.2, cancel, input)",
        "tasks.append(asyncio.create_task(later_on_the_loop(input)))",
    ],
)
def test_a_tool_that_runs_after_the_reply_is_seen(project, start):
    agent = LATE.format(seconds=0.2, start=start)
    assert project.make(agent, 1, ONCE, evaluators=FORBIDDEN).check().verdict == "block"


def test_work_that_outlasts_the_wait_is_no_pass(project, monkeypatch):
    monkeypatch.setattr("samecase.agents.background._GRACE_SECONDS", 0.05)
    agent = LATE.format(seconds=2, start="pool.submit(later, input)")
    run = project.make(agent, 1, ONCE, evaluators=FORBIDDEN).run()
    assert "still running" in run.failures[0].message


# The first run starts `work`. The second lets it call its tool, and waits for that.
LEFT_BEHIND = """
import samecase, threading, time
from concurrent.futures import ThreadPoolExecutor
pool, threads = ThreadPoolExecutor(), []
@samecase.tool
def cancel(order): ...
def until(name):
    while not (HERE / name).exists():
        time.sleep(0.01)
def work():
    until("second")
    cancel(1)
    (HERE / "cancelled").touch()
    {then}
def answer(input):
    if called("answer") == 1:
        threads.append({start})
        return input
    (HERE / "second").touch()
    until("cancelled")
    {join}
    return input
"""
THREAD = "threading.Thread(target=work)); threads[0].start("


@pytest.mark.parametrize(
    ("start", "then", "join", "is_edited", "may_serve_it"),
    [
        ("pool.submit(work)", "", "threads[0].result()", False, False),
        (THREAD, "", "threads[0].join()", False, False),
        (THREAD, "until('end')", "", True, False),
        (THREAD, "until('end')", "", False, True),
    ],
)
def test_work_of_an_earlier_run_counts_only_if_it_may_serve_this_one(
    project, monkeypatch, start, then, join, is_edited, may_serve_it
):
    monkeypatch.setattr("samecase.agents.background._GRACE_SECONDS", 0.01)
    agent = LEFT_BEHIND.format(start=start, then=then, join=join)
    suite = project.make(agent, 1, "[run]\nisolate = false", evaluators=FORBIDDEN)
    try:
        suite.run()
        if is_edited:
            project.edit("agent.py", "0.01", "0.02")
        failures = [failure.message for failure in suite.run().failures]
    finally:
        project.write("end", "")
    assert ["outside every trial" in message for message in failures] == [True] * may_serve_it


def test_a_rule_on_latency_alone_hides_neither_crashes_nor_wrong_answers(project):
    rule = f'{ONCE}[rules.fast]\nmetric = "latency"\nmax = 60'
    agent = 'def answer(input, params): return input if params["side"] == "old" else {new}'
    assert project.make(agent.format(new="1 / 0"), 12, rule).check().verdict == "review"
    (cause,) = project.make(agent.format(new="-1"), 12, rule).check().causes
    assert (cause.rule, cause.verdict) == ("correct", "review")


def test_a_high_risk_case_that_now_fails_seldom_is_followed_up(project):
    agent = """
def answer(input, params):
    return -1 if params["side"] == "new" and input == 0 and called(input) % 6 == 1 else input
"""
    rule = '[rules.each]\nmetric = "correct"\nrequire = "no_regression"'
    assert project.make(agent, 3, rule).check().verdict == "block"


def test_a_sweep_runs_a_variant_whose_files_differ_from_the_baselines(project):
    agent = 'def answer(input): return input * int(pathlib.Path(__file__).with_name("factor").read_text())'
    suite = project.make(agent, 12, ONCE, variants="[params]\nn = 1\n[matrix]\nn = [1]")
    project.write("factor", "1")
    project.commit()
    project.write("factor", "2")
    assert suite.sweep("git:main", prefer="latency").best is None


def test_an_approval_of_free_text_ends_when_a_file_of_the_command_changes(project):
    project.write("main.py", "import json, words\nprint(json.dumps(words.reply()))")
    project.write("words.py", 'import uuid\ndef reply(): return f"It is in box {uuid.uuid4()}"')
    project.cases([{key: case[key] for key in ("id", "input")} for case in echo_cases(2)])
    task = f'[task]\ncommand = ["{sys.executable}", "main.py"]'
    project.write(
        "samecase.toml", f'name = "t"\ndataset = "cases.jsonl"\nsources = ["main.py"]\n{task}'
    )
    project.commit()
    project.edit("words.py", "It is in box", "It lies in box")
    assert project.suite.check().verdict == "review"
    project.suite.review.approve(reason="Only wording", by="Mei")
    assert project.suite.check().verdict == "pass"
    project.edit("words.py", "It lies in box", "I cannot help you,")
    decision = project.suite.check()
    assert (decision.verdict, decision.caveats) == ("review", [])


SHOP = """
import samecase
from prices import total
@samecase.tool
def look_up(order):
    "Finds an order."
    return total(order)
def answer(input):
    return look_up(input)
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "verdict"),
    [
        ("agent.py", "total(order)", "totl(order)", "review"),
        ("prices.py", "RATE = 1", "RATE = 100", "review"),
        ("agent.py", "Finds an order", "Finds one order", "pass"),
        ("prices.py", "OTHER = 1", "OTHER = 2", "pass"),
    ],
)
def test_an_edit_to_a_replayed_tool_was_not_tested(project, file, old, new, verdict):
    project.write("prices.py", "RATE = 1\nOTHER = 1\ndef total(order): return order * RATE")
    suite = project.make(SHOP, 2, f'{ONCE}[replay]\ntools = ["look_up"]', variants="")
    suite.record_replay()
    project.commit()
    project.edit(file, old, new)
    assert suite.check().verdict == verdict


@pytest.mark.parametrize(("edited", "verdict"), [("LIMIT", "review"), ("OTHER", "pass")])
def test_an_evaluator_must_not_share_the_edit_that_it_checks(project, edited, verdict):
    project.write("policy.py", "LIMIT = 1\nOTHER = 1")
    agent = "from policy import LIMIT\ndef answer(input): return input > LIMIT"
    checks = "import policy\ndef right(input, output): return output == (input > policy.LIMIT)"
    evaluators = '[evaluators.right]\nuse = "checks:right"'
    suite = project.make(agent, 2, ONCE, variants="", evaluators=evaluators, checks=checks)
    project.commit()
    project.edit("policy.py", f"{edited} = 1", f"{edited} = 9")
    assert suite.check().verdict == verdict


@pytest.mark.parametrize(("value", "verdict"), [("critcal", "review"), ("urgent", "pass")])
def test_a_misspelt_value_in_a_list_does_not_leave_cases_out(project, value, verdict):
    risks = ["high", "critical"]
    cases = [
        case | {"metadata": {"risk": risk}} for case, risk in zip(echo_cases(2), risks, strict=True)
    ]
    rule = f'[rules.r]\nmetric = "correct"\nrequire = "always"\nwhere.risk = ["high", "{value}"]'
    assert project.make(cases=cases, tables=ONCE + rule).check().verdict == verdict
