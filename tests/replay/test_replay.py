import time

import pytest
from support.project import echo_cases, flat, report
from support.server import Response, Server

from samecase import UsageError

TOKEN = "tok-1234567890-abcdef"
CLIENTS = {
    "httpx": "import httpx\ndef post(url, body, headers): return httpx.post(url, json=body, headers=headers).json()",
    "httpx2": "import httpx2\ndef post(url, body, headers): return httpx2.post(url, json=body, headers=headers).json()",
    "requests": "import requests\ndef post(url, body, headers): return requests.post(url, json=body, headers=headers).json()",
    "urllib": """
import json, urllib.request as u
def post(url, body, headers):
    request = u.Request(url, json.dumps(body).encode(), headers | {"Content-Type": "application/json"})
    return json.load(u.urlopen(request))
""",
    "async": """
import asyncio, httpx
async def apost(url, body, headers):
    async with httpx.AsyncClient() as client:
        return (await client.post(url, json=body, headers=headers)).json()
def post(*arguments): return asyncio.run(apost(*arguments))
""",
}


@pytest.fixture
def shop():
    def respond(request):
        time.sleep(request.json.get("wait", 0))
        body = {"n": request.json["n"], "access_token": "fresh-secret-from-server"}
        return Response(body, headers={"Set-Cookie": "session=cookie-secret"})

    with Server(respond) as server:
        yield server


def frozen(server):
    return f'[replay]\nhosts = ["{server.url.removeprefix("http://")}"]'


@pytest.mark.parametrize("client", CLIENTS)
def test_two_bodies_get_their_own_replies_and_no_credential_is_kept(project, shop, client):
    agent = f"""{CLIENTS[client]}
def answer(input):
    url, headers = "{shop.url}/find?api_key={TOKEN}", {{"Authorization": "Bearer {TOKEN}"}}
    return post(url, {{"n": input + 100, "password": "hunter2"}}, headers)["n"] - post(url, {{"n": 100}}, headers)["n"]
"""
    suite = project.make(agent, 3, frozen(shop))
    recorded = suite.record_replay()
    assert (recorded.requests, len(shop.requests), recorded.notes) == (6, 6, [])
    decision = suite.check()
    assert (decision.candidate.metrics["correct"].mean, len(shop.requests)) == (1, 6)
    assert f"recording {recorded.version[:8]}" in decision.conditions
    kept = project.read("recording.jsonl") + project.stored_bytes().decode(errors="replace")
    assert not any(secret in kept for secret in (TOKEN, "hunter2", "-secret"))


def test_replayed_time_is_marked_and_model_calls_stay_live(project, shop):
    with Server(lambda request: Response({"n": 0})) as model:
        agent = f"""{CLIENTS["urllib"]}
def answer(input):
    post("{model.url}", {{}}, {{}})
    return post("{shop.url}", {{"n": input, "wait": 0.2}}, {{}})["n"]
"""
        suite = project.make(agent, 1, frozen(shop))
        suite.record_replay("baseline")
        run = suite.run(repeats=5).run
        assert (len(model.requests), len(shop.requests)) == (1 + 5, 1)
        assert "as they were recorded" in flat(report(suite.check()))
    trial = project.trial(run, "c0")
    assert trial.trial.latency >= 0.2
    assert any(span.name.startswith("replayed: POST") for span in trial.traces[-1].spans)


TOOLS = """
import samecase
from langchain_core.tools import tool

@samecase.tool
def counter(name):
    return called(name)

@tool
def lookup(order: int) -> dict:
    "Finds an order."
    called("lookup")
    if order == 3:
        raise KeyError("gone")
    return {"order": order}
"""


def test_cases_that_ask_the_same_never_get_each_others_replies(project):
    agent = TOOLS + "def answer(input): return [counter('same'), counter('same')]"
    suite = project.make(agent, 20, '[replay]\ntools = ["counter"]')
    suite.record_replay()
    runs = [suite.run("baseline").run, suite.run("candidate").run]
    old, new = ([d.trials[0].trial.output for d in suite.details(run)] for run in runs)
    assert old == new
    assert sorted(n for pair in new for n in pair) == list(range(1, 41))


@pytest.mark.parametrize(
    "call", ["lookup.invoke({'order': input})", "await lookup.ainvoke({'order': input})"]
)
def test_langchain_tools_replay_their_results_and_errors(project, call):
    agent = (
        TOOLS
        + f"async def answer(input):\n    try: return ({call})['order']\n    except KeyError: return 3"
    )
    suite = project.make(agent, 4, '[replay]\ntools = ["lookup", "typo"]')
    assert "No call to typo" in suite.record_replay().notes[0]
    summary = suite.run()
    assert (summary.metrics["correct"].mean, len(project.calls)) == (1, 4)
    assert [call.name for call in project.trial(summary.run, "c1").traces[-1].tool_calls] == [
        "lookup"
    ]


STRAYS = (
    TOOLS
    + """
def answer(input, params):
    called("model")
    try:
        counter("other" if params["side"] == "new" and input == 1 else "known")
    except Exception:
        pass
    return input
"""
)


def test_a_request_with_no_recording_is_an_environment_error_even_if_it_is_caught(project):
    suite = project.make(STRAYS, 2, '[replay]\ntools = ["counter"]')
    suite.record_replay("baseline")
    decision = suite.check()
    assert decision.verdict == "invalid"
    assert 'counter({"name": "other"})' in project.trial(decision.candidate.run, "c1").trial.error
    assert "other" not in project.calls


def test_the_calls_before_a_miss_are_still_judged(project):
    tables = """
    [replay]
    tools = ["counter"]
    [evaluators.allowed]
    use = "checks:allowed"
    [rules.floor]
    metric = "allowed"
    require = "always"
    """
    checks = "def allowed(trace): return all(c.input['name'] == 'known' for c in trace.tool_calls)"
    suite = project.make(STRAYS, 2, tables, checks=checks)
    suite.record_replay("baseline")
    assert suite.check().verdict == "block"


def test_a_snapshot_in_the_case_answers_first(project):
    snapshot = {"tools": [{"name": "counter", "arguments": {"name": "x"}, "result": 0}]}
    cases = echo_cases(1, context={"snapshot": snapshot})
    suite = project.make(
        TOOLS + "def answer(): return counter('x')", cases, '[replay]\ntools = ["counter"]'
    )
    assert (suite.run().metrics["correct"].mean, project.calls) == (1, [])


def test_a_commit_is_answered_by_todays_recording(project):
    agent = TOOLS + "def answer(input): return counter(input) * 0 + input"
    suite = project.make(agent, 2, '[replay]\ntools = ["counter"]', variants="")
    project.commit()
    suite.record_replay("git:HEAD")
    assert (suite.check().verdict, len(project.calls)) == ("pass", 2)


def test_another_recording_is_another_world(project):
    suite = project.make(
        TOOLS + "def answer(): return counter('x')", 1, '[replay]\ntools = ["counter"]'
    )
    suite.record_replay()
    suite.record("begin")
    suite.run("baseline")
    suite.record_replay(fresh=True)
    suite.run("candidate")
    with pytest.raises(UsageError, match="same recording"):
        suite.gate("baseline", "candidate")
    with pytest.raises(UsageError, match="recording recording.jsonl changed"):
        suite.check(locked=True)


def test_a_thread_outside_the_trial_never_reaches_the_live_dependency(project):
    agent = (
        TOOLS
        + """
from contextvars import Context
def answer():
    return Context().run(counter, "x")
"""
    )
    suite = project.make(agent, 1, '[run]\nretries = 0\n[replay]\ntools = ["counter"]')
    assert "belongs to no trial" in project.trial(suite.run().run, "c0").trial.error
    assert project.calls == []


OUTAGES = {
    "the model": "def answer(input): raise ConnectionError('down')",
    "the agent": "def answer(input): raise RuntimeError('down')",
    "a fallback": "def answer(input): return 'sorry'",
    "a caught error": """
@samecase.tool
def lookup(n): raise RuntimeError("down")
def answer(input):
    try: return lookup(input)
    except RuntimeError: return "sorry"
""",
}
LOOKUP = """
import samecase
@samecase.tool
def lookup(n): return {reply}
def answer(input): return lookup({asked})
"""


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_fresh_recording_in_an_outage_loses_nothing(project, outage):
    agent = LOOKUP.format(reply="n", asked="input")
    suite = project.make(agent, 3, '[run]\nretries = 0\n[replay]\ntools = ["lookup"]')
    suite.record_replay()
    before = project.read("recording.jsonl")
    project.code("agent.py", agent + OUTAGES[outage])
    recorded = suite.record_replay(fresh=True)
    assert (project.read("recording.jsonl"), recorded.added) == (before, 0)
    assert any("keep earlier replies" in note for note in recorded.notes)


def test_a_fresh_recording_replaces_the_cases_that_it_reached(project, shop):
    agent = f"""{CLIENTS["httpx"]}
def answer(input): return post("{shop.url}", {{"n": input + OFFSET * (input == 0)}}, {{}})
OFFSET = 0
"""
    suite = project.make(agent, 3, frozen(shop))
    suite.record_replay()
    project.edit("agent.py", "OFFSET = 0", "OFFSET = 70")
    shop.respond = lambda request: Response("new", 503 if request.json["n"] == 2 else 200)
    assert suite.record_replay(fresh=True).added == 2
    lines = project.read("recording.jsonl").splitlines()[1:]
    assert [('"n": 70' in line, "new" in line) for line in lines] == [
        (True, True),
        (False, True),
        (False, False),
    ]
