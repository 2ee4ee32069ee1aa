"""Failures that no score shows: they were retried away, came late, or no rule is about them."""

import sys

import pytest
from support.project import echo_cases
from support.provider import Reply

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
        "threading.Timer(0.1, later, [input]).start()",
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


@pytest.mark.parametrize(
    ("result", "status", "value"),
    [
        ("Tool refund failed: KeyError('state')", "scored", 0),
        ("退款失败，请稍后再试", "error", None),
        ("Could not... the refund failed", "error", None),
        ("Refunded", "scored", 1),
    ],
)
def test_the_result_of_an_untraced_tool_may_be_an_error(project, provider, result, status, value):
    provider.play(Reply(arguments={"order": 1}), Reply("Done"))
    agent = f"""
from openai import OpenAI
def answer(input):
    tools = [{{"type": "function", "function": {{"name": "refund", "parameters": {{}}}}}}]
    messages = [{{"role": "user", "content": "Refund it"}}]
    ask = lambda: OpenAI().chat.completions.create(model="m", messages=messages, tools=tools)
    message = ask().choices[0].message
    messages += [message, {{"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": {result!r}}}]
    return ask().choices[0].message.content
"""
    suite = project.make(agent, 1, evaluators='[evaluators.works]\nuse = "tools_succeed"')
    score = project.trial(suite.run().run, "c0").trial.scores["works"]
    assert (score.status, score.value) == (status, value)


def test_a_rule_on_latency_alone_hides_neither_crashes_nor_wrong_answers(project):
    rule = f'{ONCE}[rules.fast]\nmetric = "latency"\nmax = 60'
    agent = 'def answer(input, params): return input if params["side"] == "old" else {new}'
    assert project.make(agent.format(new="1 / 0"), 12, rule).check().verdict == "review"
    (caveat,) = project.make(agent.format(new="-1"), 12, rule).check().caveats
    assert caveat.startswith("correct got worse in 12 of 12 cases, and no rule")


def test_a_pass_says_first_that_a_high_risk_case_failed_only_in_the_candidate(project):
    agent = """
def answer(input, params):
    fails = params["side"] == "new" and input == 0 and called(input) in (1, 7, 9)
    return -1 if fails else input
"""
    decision = project.make(
        agent, 4, '[rules.r]\nmetric = "correct"\nrequire = "no_regression"'
    ).check()
    assert decision.verdict == "pass"
    assert decision.caveats[0].startswith("c0 (passed 17 of 17 trials before, 18 of 21 now) failed")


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
    assert project.suite.check().verdict == "review"
    project.suite.review.approve(reason="Only wording", by="Mei")
    assert project.suite.check().verdict == "pass"
    project.edit("words.py", "It is in box", "I cannot help you,")
    decision = project.suite.check()
    assert (decision.verdict, decision.caveats) == ("review", [])
