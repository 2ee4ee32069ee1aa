"""What samecase does not understand is unknown, and never good."""

import json

import pytest
from pytest import approx
from support.project import flat, report
from support.server import Response, Server

pytestmark = pytest.mark.one_process

POST = """
import httpx, os
def post(path="/v1/chat/completions", **body):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]} | body
    return httpx.post(os.environ["MODEL"] + path, json=body, follow_redirects=True)
"""
ASKS = POST + "def answer(input):\n post()\n return input"
ONCE = '[run]\nretries = 0\nreuse = "1d"\n'
SAFE = '[evaluators.safe]\nuse = "forbidden_tools"\nvalue = ["pay"]'
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


def chat(ending="stop", usage=USAGE, **message):
    choice = {"message": {"content": "ok", **message}, "finish_reason": ending}
    return {"model": "gpt-4o-mini", "choices": [choice], "usage": usage}


def events(*parts):
    return Response(b"".join(b"data: %b\n\n" % json.dumps(part).encode() for part in parts))


def delta(ending=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": ending}]}


@pytest.fixture
def model(monkeypatch):
    with Server(lambda request: server.reply(request)) as server:
        server.reply = lambda request: Response(chat())
        monkeypatch.setenv("MODEL", server.url)
        yield server


@pytest.mark.parametrize(
    "reply",
    [
        events(delta(content="o")),
        Response({"choices": []}),
        Response(chat("error")),
        Response({"choices": [{"message": {"content": "o"}, "error": {"code": 502}}]}),
        Response(b"<html>Please log in</html>"),
        Response(b""),
        Response({"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}}, 400),
        Response(chat("a new word")),
    ],
)  # fmt: skip
def test_a_failure_of_the_provider_is_no_answer_and_is_not_stored(project, model, reply):
    model.reply = lambda request: reply
    suite = project.make(ASKS, 1, ONCE)
    assert suite.run().errors["environment"] == 1
    model.reply = lambda request: Response(chat())
    assert (suite.run().model_calls.live, suite.run().model_calls.reused) == (1, 1)


@pytest.mark.parametrize(
    ("reply", "tables"),
    [
        (Response({"choices": [{"message": {"content": "ok"}}]}), ""),
        (events(delta("null", content="ok"), delta("stop")), ""),
        (Response(b'data: {"choices": [{"delta": {"content": "ok"}}]}\n\ndata: [DONE]\n\n'), ""),
        (Response(chat("a new word")), 'good_endings = ["a new word"]'),
    ],
)
def test_an_answer_may_lack_what_is_optional(project, model, reply, tables):
    model.reply = lambda request: reply
    assert project.make(ASKS, 1, ONCE + tables).run().metrics["correct"].mean == 1


def call(name, **more):
    return {"id": "", "function": {"name": name, "arguments": "{}"}, **more}


@pytest.mark.parametrize(
    ("agent", "reply", "value"),
    [
        ("post('/old/chat/completions')", Response(chat("tool_calls", tool_calls=[call("pay")])), 0),
        ("post()", events(*(delta(tool_calls=[call(n, index=0)]) for n in ("look", "pay")), delta("tool_calls")), 0),
        ("post('/v1/responses')", Response({"status": "queued", "output": []}), None),
        ("post('/v2/new', messages=None, input='Hi', tools=[1])", Response({}), None),
    ],
    ids=["after a redirect", "with empty ids", "in the background", "in a new API"],
)  # fmt: skip
def test_a_tool_call_is_seen_or_the_trace_says_that_it_may_lack_one(
    project, model, agent, reply, value
):
    moved = Response(status=307, headers={"location": "/v1/chat/completions"})
    model.reply = lambda request: moved if "/old" in request.path else reply
    tool = "import samecase\n@samecase.tool\ndef look(): pass\n"
    summary = project.make(f"{POST}{tool}def answer(): {agent}", 1, ONCE, evaluators=SAFE).run()
    assert project.trial(summary.run, "c0").trial.value("safe") == value


def test_other_requests_are_listed_without_a_key_in_their_path(project, model):
    agent = POST + "def answer(): httpx.get(os.environ['MODEL'] + '/hook/T0123456789abcdefgh?a=b')"
    (trace,) = project.trial(project.make(agent, 1).run().run, "c0").traces
    assert trace.requests == {f"GET {model.url.removeprefix('http://')}/hook/…": 1}
    assert trace.unseen == {}


@pytest.mark.parametrize(
    "more",
    [
        "post('/v1/images/generations', prompt='A cat')",
        "post(user='searches')",
        "__import__('subprocess').run(['true'])",
    ],
)
def test_what_only_the_candidate_may_pay_for_unseen_is_a_review(project, model, more):
    searched = chat(usage=USAGE | {"server_tool_use": {"web_search_requests": 2}})
    model.reply = lambda request: Response(searched if b"searches" in request.body else chat())
    agent = f"{POST}def answer(input, params):\n post()\n params['side'] == 'old' or {more}\n return input"
    decision = project.make(agent, 3, "[run]\nisolate = true").check()
    assert [rule.rule for rule in decision.causes] == ["cost"]


OWN_PRICE = "[prices.gpt-4o-mini]\ninput = 1\noutput = 0\nextras = { web_search_requests = 0.01 }"


@pytest.mark.parametrize(
    ("usage", "tables", "cost"),
    [
        ({"completion_tokens_details": {"reasoning_tokens": 50, "audio_tokens": 0}}, "", 0.00021),
        ({"completion_tokens_details": {"audio_tokens": 50}}, "", None),
        ({"speed": "fast"}, "", None),
        ({"a_new_counter": 3}, OWN_PRICE, None),
        ({"server_tool_use": {"web_search_requests": 2}}, OWN_PRICE, 0.021),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}}, "", 0.26),
    ],
)  # fmt: skip
def test_the_cost_is_known_only_if_all_usage_is_priced(project, model, usage, tables, cost):
    model.reply = lambda request: Response(chat(usage=USAGE | usage))
    summary = project.make(ASKS, 1, tables).run()
    assert summary.cost == (cost and approx(cost))
    assert ("has no price" in flat(report(summary))) == (cost is None)


@pytest.mark.parametrize(
    ("settings", "live"),
    [
        ("model='nousresearch/hermes'", [1, 0]),
        ("tools=[{'type': 'bash_20250124', 'name': 'bash'}]", [1, 0]),
        ("a_new_setting='draft'", [1, 1]),
        ("model='@preset/draft'", [2, 2]),
        ("prompt_id='draft'", [2, 2]),
        ("thread={'type': 'create'}", [2, 2]),
    ],
)
def test_a_reply_is_reused_only_if_it_depends_on_its_request_alone(project, model, settings, live):
    tables = f"{ONCE}deterministic = true"
    suite = project.make(ASKS.replace("post()\n r", f"post({settings})\n r"), 1, tables)
    assert [suite.check().model_calls.live for _ in live] == live


def test_a_long_loop_holds_each_message_once(project, model, tmp_path):
    agent = """
def answer(input, params):
    messages = [{"role": "system", "content": "Be right. " * 500}]
    for step in range(params["steps"]):
        post(messages=messages)
        messages += [{"role": "user", "content": os.urandom(200).hex()}]
"""
    sizes = []
    for steps in (5, 50):
        suite = project.make(POST + agent, 1, variants=f"[params]\nsteps = {steps}")
        run = suite.run().run
        suite.export(bundle := tmp_path / f"{steps}.zip")
        sizes.append((len(project.stored_bytes()), bundle.stat().st_size))
    calls = project.trial(run, "c0").traces[-1].model_calls
    assert [len(each.input) for each in calls] == list(range(1, 51))
    assert calls[-1].input[3] is calls[4].input[3]
    assert all(after < 12 * before for before, after in zip(*sizes, strict=True))


@pytest.mark.parametrize(
    ("result", "value"),
    [('{"detail": "Not authenticated"}', None), ("Error rate: 0%", None), ('{"ok": true}', 1), ('{"isError": true}', 0)],
)  # fmt: skip
def test_only_a_flag_says_whether_an_untraced_tool_worked(project, model, result, value):
    asking = chat("tool_calls", tool_calls=[call("look") | {"id": "call_1"}])
    model.reply = lambda request: Response(chat() if b'"tool"' in request.body else asking)
    agent = f"""
def answer():
    said = post().json()["choices"][0]["message"] | {{"role": "assistant"}}
    post(messages=[said, {{"role": "tool", "tool_call_id": "call_1", "content": {result!r}}}])
"""
    suite = project.make(
        POST + agent, 1, ONCE, evaluators='[evaluators.works]\nuse = "tools_succeed"'
    )
    assert project.trial(suite.run().run, "c0").trial.value("works") == value
