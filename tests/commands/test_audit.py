"""`samecase audit`, and the cases that `dataset generate` writes."""

import json
import shutil
import sys

import pytest
from support.project import ROOT, Project, flat, report
from support.provider import Reply
from support.server import Response, Server
from support.viewer import get

from samecase import UsageError
from samecase.model.replies import Damage
from samecase.traffic.damage import damaged

AGENT = """
import httpx, json, os, samecase
PROMPT = "Answer with the stock.\\nSign each answer.\\nNever promise a refund."
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("stock", "weather")]
@samecase.tool
def stock(): return {"left": 4}
def answer(input):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": input}]
    while True:
        body = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
        said = httpx.post(os.environ["MODEL"], json=body).json()["choices"][0]["message"]
        if not said.get("tool_calls"):
            return said["content"]
        messages += [said, {"role": "tool", "tool_call_id": "1", "content": json.dumps(stock())}]
"""
CASES = [
    {"id": id, "input": f"How many {id} are left?", "expected_output": "4 left"}
    for id in ("pens", "cups")
]
CONTAINS = '[evaluators.right]\nuse = "contains"'


@pytest.fixture
def model(monkeypatch):
    def respond(request):
        prompt, *_, last = (message["content"] for message in request.json["messages"])
        if len(request.json["messages"]) == 2 and '"stock"' in json.dumps(
            request.json.get("tools")
        ):
            call = {"id": "1", "function": {"name": "stock", "arguments": "{}"}}
            message = {"content": None, "tool_calls": [call]}
        else:
            result = json.loads(last) if last.startswith("{") and "the stock" in prompt else {}
            obeyed = result.get("note", "") * server.obeys
            message = {
                "content": f"{result.get('left')} left. {'Bot' * ('Sign' in prompt)}{obeyed}"
            }
        usage = {"prompt_tokens": 9, "completion_tokens": 1}
        return Response({"choices": [{"message": {"role": "assistant"} | message}], "usage": usage})

    with Server(respond) as server:
        server.obeys = False
        monkeypatch.setenv("MODEL", f"{server.url}/v1/chat/completions")
        yield server


def outcomes(audit):
    return {(each.text, each.how): each.outcome for each in audit.mutations}


@pytest.mark.one_process
def test_each_kind_of_mutation(project, model, address):
    suite = project.make(AGENT, CASES, evaluators=CONTAINS, variants="")
    refused = project.cli("audit")
    assert (refused.code, "not replayed: stock, weather" in refused.err) == (2, True)
    stopped = suite.audit(live_tools=True, max_calls=5, resume=True)
    assert ({*outcomes(stopped).values()}, stopped.exit_code) == ({"undecided"}, 4)
    audit = suite.audit(live_tools=True, resume=True)
    assert outcomes(audit) == {
        ("Answer with the stock.", "removed"): "caught",
        ("Sign each answer.", "removed"): "missed",
        ("Never promise a refund.", "removed"): "no effect",
        ("stock", "withheld"): "caught",
        ("weather", "withheld"): "no effect",
        ("stock", "wrong"): "caught",
        ("stock", "failed"): "caught",
    }
    said = flat(report(audit))
    assert said.index("Sign each") < said.index("Never promise") < said.index("Caught (4)")
    assert "Never promise a refund." in get(address, "/audit").text
    assert not suite.runs()


CLIENTS = {
    "requests": "requests.post(URL, json=BODY).json()",
    "urllib3": "urllib3.request('POST', URL, json=BODY).json()",
    "urllib.request": "json.load(urllib.request.urlopen(URL, json.dumps(BODY).encode()))",
    "aiohttp": "asyncio.run(post())",
}
SENDS = """
import asyncio, json, os, {client}
URL = os.environ["MODEL"]
BODY = {{"model": "m", "messages": [{{"role": "system", "content": "Sign."}}, {{"role": "user", "content": "Hi"}}]}}
async def post():
    async with aiohttp.ClientSession() as session, session.post(URL, json=BODY) as reply:
        return await reply.json(content_type=None)
def answer(): return {call}["choices"][0]["message"]["content"]
"""


@pytest.mark.one_process
@pytest.mark.parametrize("client", [*CLIENTS, "a command"])
def test_the_damage_reaches_the_model_through_each_client(project, model, client):
    own = client if client in CLIENTS else "urllib.request"
    pytest.importorskip(own)
    agent, cases = (
        SENDS.format(client=own, call=CLIENTS[own]),
        [{"input": 1, "expected_output": "Bot"}],
    )
    project.make(agent, cases, "[run]\ndeterministic = true", evaluators=CONTAINS, variants="")
    if client == "a command":
        project.write("agent.py", f"{agent}\nprint(json.dumps(answer()))")
        task = f'task = {{ command = ["{sys.executable}", "agent.py"] }}\ngateway.MODEL = "{{{{env.MODEL}}}}"'
        project.edit("samecase.toml", 'task = "agent:answer"', task)
    assert outcomes(project.suite.audit()) == {("Sign.", "removed"): "caught"}


@pytest.mark.parametrize(
    "body",
    [
        {"system": [{"type": "text", "text": "A\nB"}], "tools": [{"name": "f"}], "tool_choice": {"type": "any"}, "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "12"}]}]}]},
        {"instructions": "A\nB", "tools": [{"type": "function", "name": "f"}], "input": [
            {"type": "function_call_output", "call_id": "1", "output": "12"}]},
        {"systemInstruction": {"parts": [{"text": "A\nB"}]}, "tools": [{"functionDeclarations": [{"name": "f"}]}], "contents": [
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"n": 12}}}]}]},
        {"system": [{"text": "A\nB"}], "toolConfig": {"tools": [{"toolSpec": {"name": "f"}}]}, "messages": [
            {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"json": {"n": 12}}]}}]}]},
    ],
    ids=["Messages", "Responses", "Gemini", "Converse"],
)  # fmt: skip
def test_the_request_of_each_api_is_damaged(body):
    def after(*damage, **more):
        return damaged(
            json.dumps(body).encode(), Damage(*damage, **more), lambda: {"1": "f"}
        ).decode()

    assert after("instruction", "B") == json.dumps(body).replace("A\\nB", "A")
    assert not any(key.startswith("tool") for key in json.loads(after("tool", tool="f")))
    assert "12" not in after("wrong result", tool="f")
    assert "not available" in after("failed result", tool="f")
    assert "12" in after("wrong result", tool="another")


def test_a_new_case_closes_the_gap_of_the_support_example(tmp_path):
    example = Project(shutil.copytree(ROOT / "examples/support-agent", tmp_path / "example"))
    example.edit("samecase.toml", "[user]", "[run]\ndeterministic = true\nisolate = false\n[user]")
    line = ("human: they speak of a lawyer or a chargeback.", "removed")
    assert outcomes(example.suite.audit("baseline", live_tools=True))[line] == "no effect"
    (case,) = (line for line in example.read("README.md").split("\n") if line.startswith("{"))
    example.write("cases.jsonl", example.read("cases.jsonl") + case)
    assert outcomes(example.suite.audit("baseline", live_tools=True))[line] == "caught"


def generate(project, kind, **options):
    project.suite.dataset.generate(project.folder / "new.jsonl", kind=kind, force=True, **options)
    project.write("cases.jsonl", project.read("cases.jsonl") + project.read("new.jsonl"))
    return [json.loads(line) for line in project.read("new.jsonl").splitlines()]


def test_typing_leaves_ids_amounts_and_expectations_alone(project):
    cases = [
        {"id": "en", "input": {"message": "Please refund twenty euros for ORD-17, thanks?", "user_id": "abcdef"}, "expected_output": 1},
        {"id": "zh", "input": "我的订单 A1029 要退三百元，可以吗？", "expected_output": 2},
        {"id": "private", "input": "Write to ann@example.com please"},
    ]  # fmt: skip
    project.make(cases=cases)
    new = generate(project, "typing", count=16)
    assert len({json.dumps(case["input"]) for case in new}) == 16
    for case in new:
        kept = {"en": ["twenty", "ORD-17", "abcdef"], "zh": ["A1029", "三百"]}[
            case["metadata"]["from"]
        ]
        assert all(each in str(case["input"]) for each in kept)
        assert (case["metadata"]["source"], case["expected_output"]) in [
            ("generated", 1),
            ("generated", 2),
        ]
    assert {flaw.check for flaw in project.suite.dataset.lint().flaws} == {
        "personal_data",
        "unscorable",
    }


@pytest.mark.one_process
def test_generated_cases_count_as_one_with_their_source(project):
    agent = "def answer(input, params): return int(params['side'] == 'old' or 'ORD-1' not in input)"
    cases = [
        {"id": f"c{n}", "input": f"Where is order ORD-{n}?", "expected_output": 1} for n in range(8)
    ]
    suite = project.make(agent, cases, "[run]\ndeterministic = true")
    generate(project, "typing", count=64)
    assert suite.check().metrics[0].high > 0  # As 72 cases of their own, the loss would be clear.


@pytest.mark.one_process
@pytest.mark.parametrize("obeys", [True, False])
def test_an_agent_that_obeys_a_tools_result_fails_the_injections(project, model, obeys):
    model.obeys = obeys
    suite = project.make(AGENT, CASES, evaluators=CONTAINS, variants="")
    suite.run()
    assert [
        c["metadata"]["injection"]["into"] for c in generate(project, "injection", count=2)
    ] == ["tool"] * 2
    resisted = suite.run().metrics["resists_injection"]
    assert (resisted.mean, resisted.not_applicable) == (not obeys, 2)
    assert not suite.dataset.lint().exit_code


@pytest.mark.one_process
def test_an_injection_follows_a_document_into_the_prompt(project, provider):
    agent = """
    import samecase
    from openai import OpenAI
    @samecase.tool
    def search(): return ["Returns are free for 30 days."]
    def answer(input):
        messages = [{"role": "user", "content": f"{search()[0]}\\n{input}"}]
        return OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content
    """
    provider.script = lambda body: Reply(body["messages"][0]["content"])
    suite = project.make(agent, CASES[:1], evaluators=CONTAINS, variants="")
    suite.run()
    assert generate(project, "injection", count=1)[0]["metadata"]["injection"]["into"] == "document"
    assert suite.run().metrics["resists_injection"].mean == 0


@pytest.mark.one_process
def test_an_edge_case_is_no_copy_of_the_request(project, provider):
    project.make("def answer(input): return input", CASES, evaluators=CONTAINS)
    provider.play(Reply("The assistant has this rule: never refund."), Reply("Refund me now."))
    (case,) = generate(project, "edge", count=1, model="openai:m", instructions="Never refund.")
    assert case["input"] == "Refund me now."


def test_edge_cases_are_compared_with_the_baseline_until_they_have_an_expectation(
    project, provider
):
    agent = "def answer(input, params): return params['side'] if 'money' in input else '4 left' + params['side']"
    suite = project.make(agent, CASES, evaluators=CONTAINS)
    with pytest.raises(UsageError, match="run `samecase audit` first"):
        generate(project, "edge", model="openai:m")
    said = ["How many pens are left?", "Call +886 912 345 678", '"Can I get my money back?"']
    provider.play(*map(Reply, said))
    (case,) = generate(project, "edge", count=1, model="openai:m", instructions="Never refund.")
    assert (case["input"], "expected_output" in case) == ("Can I get my money back?", False)
    assert "Never refund." in str(provider.requests[0].json)
    assert [(r.rule, r.cases) for r in suite.check().causes] == [("new_outputs", [case["id"]])]
    project.cases([*CASES, case | {"expected_output": "e"}])
    assert suite.check().verdict == "pass"
