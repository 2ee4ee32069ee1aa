"""Providers' limits. The pace is checked from below only: a slow machine cannot fail it."""

import random
import threading
import time

import pytest
from support.provider import Reply, failure

pytestmark = pytest.mark.one_process

ASKING = """
import anthropic
client = anthropic.Anthropic(max_retries={retries})
def ask():
    message = {{"role": "user", "content": "hi"}}
    client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=[message])
def answer(input):
    ask()
    return input
"""
TRACED = """
import time
from opentelemetry import trace
def model_call():
    called(time.time())
    usage = {"gen_ai.usage.input_tokens": 90, "gen_ai.usage.output_tokens": 10}
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    trace.get_tracer("agent").start_span("chat", attributes=chat | usage).end()
def answer(input):
    model_call(), model_call()
    return input
def judge(output):
    model_call()
    return True
"""
JUDGE = '[evaluators.judged]\nuse = "agent:judge"\n'


@pytest.mark.parametrize("limit", ["requests_per_minute = 1800", "tokens_per_minute = 180_000"])
def test_both_sides_and_the_judges_share_one_rate(project, limit):
    decision = project.make(
        TRACED, 10, f"{JUDGE}[run]\n{limit}\ntimeout = 1\ndeterministic = true"
    ).check()
    times = sorted(map(float, project.calls))
    assert len(times) == 60
    # Thirty a second, after the first call of each kind, whose size is not known beforehand.
    assert times[-1] - times[0] >= (60 - 7) / 30
    assert decision.candidate.errors["task"] == 0, "the wait is no part of the timeout"


@pytest.mark.parametrize("sdk_retries", [0, 8])
def test_concurrency_backs_off_on_429_and_recovers(project, provider, sdk_retries):
    lock, in_flight, seen = threading.Lock(), [0], []

    def script(body):
        with lock:
            is_refused = len(seen) < 40 and in_flight[0] >= 2
            seen.append((is_refused, in_flight[0] + 1))
            in_flight[0] += not is_refused
        if is_refused:
            return failure(429, retry_after="0.05")
        time.sleep(0.15 if len(seen) > 70 else 0.05)
        with lock:
            in_flight[0] -= 1
        return Reply("hello")

    provider.script = script
    agent = ASKING.format(retries=sdk_retries)
    summary = project.make(agent, 120, "[run]\nconcurrency = 8\nretries = 30").run()
    assert summary.finished
    assert "concurrency fell as low as" in summary.notes[0]
    assert max(at_once for _, at_once in seen[-40:]) > 4


def test_a_provider_that_fails_a_third_of_its_calls_hides_no_regression(project, provider):
    dice = random.Random(1)
    faults = [failure(status, retry_after="0.01") for status in (429, 500, 503)]
    provider.script = lambda body: dice.choice(faults) if dice.random() < 1 / 3 else Reply("hi")
    agent = ASKING.format(retries=0) + (
        "def answer(input, params):\n"
        "    ask()\n"
        "    return -1 if params['side'] == 'new' and input < 10 else input\n"
    )
    decision = project.make(agent, 30, "[run]\nretries = 1").check()
    assert decision.verdict in ("block", "invalid")
    assert (decision.baseline.errors["task"], decision.candidate.errors["task"]) == (0, 0)
    project.edit("samecase.toml", "retries = 1", "retries = 12")
    assert project.suite.check(resume=True).verdict == "block"


def test_a_request_that_is_always_refused_stops_the_run_with_its_cause(project, provider):
    provider.script = lambda body: failure(404)
    summary = project.make(ASKING.format(retries=0), 500).run()
    assert "every trial so far failed the same way (NotFoundError" in summary.stopped
    assert len(provider.requests) < 50


def test_the_same_crash_on_both_sides_stops_a_check_and_on_one_side_blocks(project):
    decision = project.make("def answer(input): {}['API_KEY']", 500).check()
    assert (decision.verdict, decision.calls < 100) == ("invalid", True)
    assert "KeyError: 'API_KEY'" in decision.stopped
    decision = project.make(
        "def answer(input, params): return {'old': input}[params['side']]", 60
    ).check()
    assert (decision.verdict, decision.stopped) == ("block", None)


def test_a_judge_that_is_down_stops_the_run(project):
    agent = """
    import samecase
    def answer(input): return input
    def judge(output): raise samecase.Unavailable("no credit")
    """
    summary = project.make(agent, 500, f"{JUDGE}[run]\nretries = 0").run()
    assert "judged failed the same way" in summary.stopped
    assert summary.calls < 70
