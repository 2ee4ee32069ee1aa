"""The reference agent, with the real local model and with both real clients."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.langfuse import StandIn
from support.project import ROOT, Project, flat
from support.provider import Reply

EXAMPLE = ROOT / "examples/intent-routing"
DECISION = {
    "intent": "order_status",
    "confidence": 0.9,
    "order_id": "ORD-1001",
    "needs_clarification": False,
    "evidence": "問配送",
}
JUDGES = {"clarity", "tone", "confirmed_claims"}


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A copy, so that its store and its prompt are the test's own."""
    shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns(".samecase"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "example/src"))
    return Project(tmp_path / "example")


def script(name, *arguments):
    return subprocess.run(
        [Path(sys.executable).parent / name, *arguments], capture_output=True, encoding="utf-8"
    )


def is_judging(body):
    return "give_verdict" in json.dumps(body["tools"])


def verdict(level):
    return Reply(arguments={"rubric": {"reasoning": "Scripted.", "verdict": level}})


def test_the_candidate_is_better_on_average_and_is_blocked(example):
    done = script("intent-eval", "check")
    assert (done.returncode, "paraphrase-multilingual-MiniLM" in done.stderr) == (1, True)
    decision = example.suite.gate("baseline", "candidate")
    assert decision.metrics[0].delta > 0
    assert not JUDGES & decision.candidate.metrics.keys()
    (case,) = decision.causes[0].cases
    assert case in flat(done.stdout)[:100]
    assert decision.departures[0].kind == "model reply"
    shown = flat(example.cli("show", "candidate", case).out)
    assert "edge route_after_classification -> handle_refund" in shown


@pytest.mark.slow
def test_with_langfuse(example, monkeypatch):
    with StandIn() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        assert "Langfuse tracing：已啟用" in script("intent-routing", "ORD-1001 到哪了？").stdout
        assert "classify_intent" in {span["name"] for _, span in server.spans}
        server.add_prompt({"name": "intent-classifier", "prompt": "An older text."})
        printed = script("intent-eval", "run", "--case", "order_status").stdout
    assert "Run: intent-prompt-v2-" in printed
    assert f"Langfuse: {server.url}/project/" in printed
    assert len(server.items()) == 48


@pytest.mark.slow
def test_one_question(example):
    lines = script("intent-routing", "訂單 ORD-1001 配送到哪了？").stdout.splitlines()
    answer = dict(line.split("：", 1) for line in lines)
    assert list(answer) == [
        "Langfuse tracing",
        "輸入",
        "意圖",
        "信心",
        "訂單",
        "需要補問",
        "處理節點",
        "回覆",
    ]
    assert [answer[k] for k in ("Langfuse tracing", "意圖", "訂單", "需要補問", "處理節點")] == [
        "未啟用", "order_status", "ORD-1001", "False", "query_order",
    ]  # fmt: skip


@pytest.mark.slow
def test_prompt_versions(example, provider):
    provider.script = lambda body: (
        verdict("pass") if is_judging(body) else Reply(arguments=DECISION)
    )
    original = example.read("intent-classifier.md")
    assert "intent-classifier v1" in script("intent-eval", "sync").stdout
    example.write("intent-classifier.md", "另一個提示詞")
    out = script("intent-eval", "run", "--case", "order_status", "--prompt-version", "1").stdout
    assert provider.requests[0].json["system"] == original
    assert out.count(": PASS") == 4 + len(JUDGES)
    assert re.search(r"intent-prompt-v1-\d{8}T\d{6}Z", out)
    assert all(s in out for s in ("trace id: ", "intent-routing-eval", "intent_accuracy: 1.000"))
    refused = script("intent-eval", "run", "--prompt-version", "7")
    assert (refused.returncode, "1 (intent-classifier.md), 2" in refused.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["", "openai:gpt-4o-mini"])
def test_real_clients_and_replies_that_do_not_parse(example, provider, model):
    replies = {
        "order_status": Reply(arguments=DECISION),
        "refund": Reply("我覺得是退款"),
        "unsupported": Reply(arguments=DECISION | {"intent": "coding"}),
        "missing_id_order": Reply(arguments=DECISION),
    }
    cases = [json.loads(line)["input"] for line in example.read("intent-cases.jsonl").splitlines()]
    ids = {case["message"]: case["case_id"] for case in cases}
    provider.script = lambda body: (
        verdict("pass") if is_judging(body) else replies[ids[body["messages"][-1]["content"]]]
    )
    done = example.cli(
        "run", "--json", *(f"--case={id}" for id in replies), env={"INTENT_MODEL": model}
    )
    assert done.json["models"] == ["gpt-4o-mini" if model else "claude-haiku-4-5"]
    outputs = [detail.trials[0].trial.output for detail in example.suite.details("candidate")]
    assert [(o["handled_by"], bool(o["classification_error"])) for o in outputs] == [
        ("query_order", False),
        ("ask_clarification", True),
        ("ask_clarification", True),
        ("ask_clarification", False),
    ]


@pytest.mark.slow
def test_the_judges_read_the_reply_and_one_sees_the_backend(example, provider):
    provider.script = lambda body: (
        verdict("fail") if is_judging(body) else Reply(arguments=DECISION)
    )
    done = example.cli("run", "--json", "--case=order_status")
    assert {done.json["metrics"][name]["mean"] for name in JUDGES} == {0}
    asked = [request.json for request in provider.requests if is_judging(request.json)]
    assert len({body["system"] for body in asked}) == len(asked) == len(JUDGES)
    assert {body["model"] for body in asked} == {"claude-haiku-4-5"}
    status = "已出貨，正在配送中，預計明天送達"
    lookup = {"name": "look_up_order", "arguments": {"order_id": "ORD-1001"}, "result": status}
    for body in asked:
        material = json.loads(body["messages"][-1]["content"])
        assert material["output"] == f"訂單 ORD-1001 {status}。"
        checks_claims = "what the backend confirmed" in body["system"]
        assert material.get("tools") == ([lookup] if checks_claims else None)
    # Every judge fails every reply, and that blocks nothing.
    refusal = Reply(arguments=DECISION | {"intent": "unsupported", "order_id": None})
    provider.script = lambda body: verdict("fail") if is_judging(body) else refusal
    checked = example.cli("check", "--json", "--case=refusal_customer_list")
    held = {rule["rule"] for rule in checked.json["rules"] if rule["verdict"] != "pass"}
    assert (checked.code, held) == (3, JUDGES)


def test_no_case_is_among_a_prompts_examples():
    messages = [
        json.loads(line)["input"]["message"]
        for line in Project(EXAMPLE).read("intent-cases.jsonl").splitlines()
    ]
    assert len(messages) >= 40
    for prompt in EXAMPLE.glob("intent-classifier*.md"):
        examples = re.findall(r"^- (.*)", prompt.read_text(encoding="utf-8"), re.MULTILINE)
        assert not [(e, m) for e in examples for m in messages if e in m or m in e]
