"""What varies by itself is learnt by running the baseline again, and hides nothing real."""

import json
import random
import re
import shutil
import socket
import sqlite3
from contextlib import closing

import pytest
from support.project import Project, flat, report
from support.provider import Reply
from support.server import Response

AGENT = """
import base64, datetime, inspect, json, random, time, uuid
from openai import OpenAI
client = OpenAI(max_retries=0)
def complete(messages, **options):
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages, **options)
def ask(prompt, question, **options):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": str(question)}]
    return complete(messages, **options).choices[0].message.content
"""
CASES = 4
UNLABELLED = [{"id": f"c{n}", "input": n} for n in range(CASES)]
ONE_TRIAL = (
    '[evaluators.said]\nuse = "contains"\nvalue = "e"\n[rules.most]\nmetric = "said"\nmin = 0.1'
)


@pytest.fixture
def model(provider):
    """It never words a reply in the same way twice."""
    words = ["sure", "well", "here", "then", "fine", "dear", "done", "see", "please"]
    provider.script = lambda body: Reply(" ".join(random.choices(words, k=random.randint(6, 12))))
    return provider


def unlabelled(project, agent, **options):
    return project.make(AGENT + agent, options.pop("cases", UNLABELLED), evaluators="", **options)


@pytest.mark.parametrize(
    "request_",
    [
        "ask(f'It is now {datetime.datetime.now().isoformat()}.', input)",
        "ask(f'现在是{datetime.datetime.now():%Y年%m月%d日 %H:%M:%S.%f}，会话{uuid.uuid4().hex}。', input)",
        "ask(f'Time: {time.time()}', input)",
        "ask('Help', input, prompt_cache_key=f'run:{uuid.uuid4().hex}')",
        "ask('Help', input, extra_headers={'x-session': str(uuid.uuid4())})",
        "ask('Help', input, extra_headers={'authorization': f'Bearer {TOKEN}'})",
    ],
    ids=["a time", "Chinese", "seconds", "a parameter", "a header", "a token for each process"],
)
@pytest.mark.slow_rows
def test_a_value_that_varies_in_requests_costs_no_second_pass(project, model, request_):
    agent = f"TOKEN = uuid.uuid4().hex\ndef answer(input, params): return {request_}"
    decision = unlabelled(project, agent).check()
    assert decision.verdict == "pass", report(decision)
    assert len(model.requests) == CASES
    assert decision.controls >= CASES


TICKET = """
TOOLS = [{"type": "function", "function": {"name": "open_ticket"}}]
def answer(input, params):
    messages = [{"role": "user", "content": f"Problem {input}"}]
    messages.append(complete(messages, tools=TOOLS).choices[0].message.model_dump(exclude_none=True))
    ticket = f"TKT-{uuid.uuid4().hex[:8]}"
    messages.append({"role": "tool", "tool_call_id": "call_1", "content": json.dumps({"id": ticket})})
    if params.get("stream"):
        reply = "".join(c.choices[0].delta.content or "" for c in complete(messages, stream=True))
    else:
        reply = complete(messages).choices[0].message.content
    return {"ticket": ticket, "reply": reply}
"""


def confirm_the_ticket(body):
    if len(body["messages"]) == 1:
        return Reply(arguments={"note": str(random.random())})
    text = f"工单{json.loads(body['messages'][-1]['content'])['id']}已创建"
    if not body.get("stream"):
        return Reply(text)
    choices = [{"delta": {"content": piece}} for piece in re.findall(".{1,3}", text)]
    choices.append({"delta": {}, "finish_reason": "stop"})
    events = [json.dumps({"object": "chat.completion.chunk", "choices": [c]}) for c in choices]
    stream = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Response(stream.encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.sample
@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_reply_that_confirms_a_ticket_gets_this_trials_id(project, model, stream):
    model.script = confirm_the_ticket
    suite = project.make(
        AGENT + TICKET,
        UNLABELLED,
        variants=f"[variants.baseline]\nstream = {stream}\nx = 0\n[variants.candidate]\nstream = {stream}\nx = 1",
        evaluators='[evaluators.confirms]\nuse = "checks:confirms"',
        checks="def confirms(output): return output['ticket'] in output['reply']",
    )
    decision = suite.check()
    assert decision.verdict == "pass", report(decision)
    assert decision.candidate.metrics["confirms"].mean == 1
    assert len(model.requests) == 2 * CASES


RECEIPT = """
def receipt(params):
    now = datetime.datetime.now()
    expiry = now + datetime.timedelta(days=params.get("days", 30))
    return params.get("form", "Refund {ticket} of {amount} for {order} at {now} ends {expiry}").format(
        ticket=params.get("prefix", "RF-") + uuid.uuid4().hex[:8],
        amount=params.get("amount", "120.50"),
        order=params.get("order", "A1042"),
        now=now.isoformat(),
        expiry=expiry.isoformat(),
    )
"""
CHINESE = 'form = "退款{ticket}金额{amount}元订单{order}于{now}发起有效期至{expiry}止"\n'
CHANGES = {
    "nothing": 'version = "2"',
    "an amount": 'amount = "12.05"',
    "an expiry": "days = 3",
    "a steady id": 'order = "A1043"',
    "an id's prefix": 'prefix = "XX-"',
}


@pytest.mark.parametrize(
    ("change", "form"),
    [(change, CHINESE) for change in CHANGES] + [("nothing", ""), ("an expiry", "")],
    ids=lambda value: value if value in CHANGES else "Chinese" if value else "English",
)
@pytest.mark.parametrize("place", ["an output", "a request"])
@pytest.mark.slow_rows
def test_what_is_ignored_hides_nothing_beside_it(project, model, place, form, change):
    result = {
        "an output": "{'reply': ask('Help', input), 'receipt': receipt(params)}",
        "a request": "ask(receipt(params), input)",
    }[place]
    agent = f"{RECEIPT}\ndef answer(input, params): return {result}"
    variants = f"[variants.baseline]\n{form}[variants.candidate]\n{form}{CHANGES[change]}"
    decision = unlabelled(project, agent, variants=variants, cases=UNLABELLED[:2]).check()
    assert (decision.verdict == "pass") == (change == "nothing"), report(decision)
    if place == "a request":
        assert (len(model.requests) == 2) == (change == "nothing")


BESIDE_WHAT_VARIES = {
    "a number that is now None": (
        "return [ask('Help', input), f'Ticket #{None if is_new else random.randint(1000, 9999)}']"
    ),
    "one id that is now two": (
        "id = uuid.uuid4().hex; return [ask('Help', input), id, uuid.uuid4().hex if is_new else id]"
    ),
    "two ids that are now one": (
        "id = uuid.uuid4().hex; return [ask('Help', input), id, id if is_new else uuid.uuid4().hex]"
    ),
    "an id that is now constant": (
        "return [ask('Help', input), (uuid.UUID(int=7) if is_new else uuid.uuid4()).hex]"
    ),
    "a fee on an amount that hardly moves": (
        "return [ask('Help', input), (7668 if is_new else 7100) + random.randint(0, 4)]"
    ),
    "free text after another request, beside a steady field": (
        "return {'square': input**2, 'reply': ask('Be rude' if is_new else 'Be kind', input)}"
    ),
    "an amount that is random in another case": (
        "return ask(f'Refund {(510 if is_new else 500) if input else random.randint(100, 900)}', 0)"
    ),
    "an attachment with the time in it": (
        "page = f'{time.time():.6f}' + (' ' if is_new else 'x') * 2000; "
        "return ask('Read', base64.b64encode(page.encode()).decode())"
    ),
}


@pytest.mark.parametrize("body", BESIDE_WHAT_VARIES.values(), ids=BESIDE_WHAT_VARIES)
@pytest.mark.slow_rows
def test_a_change_that_looks_like_variation_is_held(project, model, body):
    agent = f"def answer(input, params):\n    is_new = params['side'] == 'new'\n    {body}"
    decision = unlabelled(project, agent, tables="[run]\nconcurrency = 1").check()
    assert decision.verdict != "pass", report(decision)


def test_a_duration_that_is_far_off_now_and_then_holds_nothing(project, model):
    agent = """
def answer(input, params):
    is_slow = params["side"] == "new" and input < 2 and called(input) == 1
    return {"reply": ask("Help", input), "ms": 900 if is_slow else random.uniform(100, 120)}
"""
    decision = unlabelled(project, agent).check()
    assert decision.verdict == "pass", report(decision)


def test_a_param_that_chooses_another_connection_must_show_that_it_works(project, model):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agent = f"""
from openai import DefaultHttpxClient
def answer(input, params):
    global client
    if params["side"] == "new":
        proxy = DefaultHttpxClient(proxy="http://127.0.0.1:{closed.getsockname()[1]}")
        client = OpenAI(max_retries=0, http_client=proxy)
    return ask("Help", input)
"""
        assert unlabelled(project, agent, tables="[run]\nretries = 0").check().verdict != "pass"


def test_a_comment_that_a_prompt_quotes_is_a_change(project, model):
    model.script = lambda body: Reply("ok" if "cents" in body["messages"][0]["content"] else "no")
    agent = """
def refund(amount): pass  # In cents
def answer(input): return ask(inspect.getsource(refund), input)
"""
    cases = [case | {"expected_output": "ok"} for case in UNLABELLED]
    suite = project.make(AGENT + agent, cases, variants="")
    project.commit()
    project.edit("agent.py", "In cents", "In euros")
    assert suite.check().verdict == "block"


def test_an_edit_of_a_database_that_the_task_also_writes_to_is_a_change(project):
    agent = """
import sqlite3
def answer(input):
    with sqlite3.connect(pathlib.Path(__file__).with_name("shop.db"), timeout=60) as db:
        db.execute("INSERT INTO log VALUES (1)")
        return input + db.execute("SELECT fee FROM fees").fetchone()[0]
"""
    suite = project.make(agent, CASES, variants="")
    with closing(sqlite3.connect(project.folder / "shop.db")) as db:
        db.executescript("CREATE TABLE log(x); CREATE TABLE fees AS SELECT 0 AS fee")
        project.commit()
        db.executescript("UPDATE fees SET fee = 100")
    assert suite.check().verdict == "block"


def test_evaluators_read_the_real_values(project, model):
    agent = "def answer(input): return [ask('Help', input), uuid.uuid4().hex]"
    checks = "def seen(output): return bool(called(output[1]) and len(output[1]) == 32)"
    evaluators = '[evaluators.seen]\nuse = "checks:seen"'
    decision = project.make(AGENT + agent, 2, evaluators=evaluators, checks=checks).check()
    assert decision.candidate.metrics["seen"].mean == 1
    assert len(set(project.calls)) >= 4


def test_a_case_whose_control_takes_other_steps_shares_no_replies(project, model):
    agent = """
def answer(input):
    return ask(" ".join(["Help"] * random.randint(1, 2000)), input)
"""
    decision = project.make(AGENT + agent, 2, evaluators=ONE_TRIAL).check()
    assert (decision.model_calls.live, decision.model_calls.reused) == (4, 0)
    assert "messages[0].content" in flat(report(decision))


def test_under_fresh_the_control_still_costs_no_model_call(project, model):
    model.script = lambda body: Reply("billing")
    agent = "def answer(input): return {'team': ask('Route', input), 'id': str(uuid.uuid4())}"
    decision = unlabelled(project, agent).check(fresh=True)
    assert decision.verdict == "pass", report(decision)
    assert decision.controls
    assert len(model.requests) == decision.calls


def test_a_fault_that_comes_and_goes_is_found_on_the_same_replies(project, model):
    model.script = lambda body: Reply(body["messages"][1]["content"])
    agent = """
def answer(input, params):
    reply = int(ask("Repeat", input))
    return -1 if params["side"] == "new" and called(input) > 1 else reply
"""
    decision = project.make(AGENT + agent, CASES).check()
    assert decision.verdict == "block"
    assert len(model.requests) == CASES


NOW = "def answer(input, params): return ask(f'It is {datetime.datetime.now()}', input)"


def test_stored_replies_serve_a_later_check_with_the_time_in_the_prompt(project, model):
    suite = unlabelled(project, NOW, tables='[run]\nreuse = "7d"')
    assert [suite.check().verdict for _ in range(2)] == ["pass", "pass"]
    assert len(model.requests) == CASES


def test_a_conversation_costs_one_pass(project, model):
    agent = """
def answer(input, history):
    system = {"role": "system", "content": f"It is {datetime.datetime.now()}"}
    return complete([system, *history, {"role": "user", "content": input}]).choices[0].message.content
"""
    cases = [{"id": f"c{n}", "turns": [{"input": f"Hi {n}"}, {"input": "And?"}]} for n in range(3)]
    decision = unlabelled(project, agent, cases=cases).check()
    assert decision.verdict == "pass", report(decision)
    assert len(model.requests) == 6


def test_a_sweep_costs_one_pass(project, model):
    agent = NOW.replace("return", "params.get('depth'); return")
    tables = "[matrix]\ndepth = [1, 2, 3]"
    suite = project.make(AGENT + agent, CASES, tables, evaluators=ONE_TRIAL, variants="")
    suite.sweep()
    assert len(model.requests) == CASES


@pytest.mark.slow
def test_dask_costs_one_pass(project, model):
    decision = unlabelled(project, NOW).check(dask="local")
    assert decision.verdict == "pass", report(decision)
    assert len(model.requests) == CASES


@pytest.mark.slow
def test_shards_cost_one_pass(project, model, tmp_path):
    unlabelled(project, NOW)
    for number in (1, 2):
        job = Project(shutil.copytree(project.folder, tmp_path / str(number)))
        job.suite.check_shard(f"{number}/2")
        job.suite.export(tmp_path / f"{number}.zip")
    project.suite.merge(tmp_path / "1.zip", tmp_path / "2.zip")
    decision = project.suite.check(resume=True)
    assert decision.verdict == "pass", report(decision)
    assert len(model.requests) == CASES


@pytest.mark.slow
def test_the_default_requests_of_the_openai_agents_sdk_cost_one_pass(project, models):
    pytest.importorskip("agents.run")
    agent = """
import agents
agents.set_tracing_disabled(True)
async def answer(input):
    result = await agents.Runner.run(agents.Agent(name="Helper", instructions="Help"), str(input))
    return result.final_output
"""
    decision = unlabelled(project, agent).check()
    assert decision.verdict == "pass", report(decision)
    assert models.calls == CASES
