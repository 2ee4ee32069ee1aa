import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from samecase import UsageError
from samecase.privacy import Redactor

pytestmark = pytest.mark.one_process


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("寄到mei.lin+x@example.com.tw谢谢", "寄到[EMAIL_1]谢谢"),
        ("电话13812345678或+86 138-1234-5678", "电话[PHONE_1]或[PHONE_1]"),
        ("手機０９１２３４５６７８，市話(02)2345-6789。", "手機[PHONE_1]，市話[PHONE_2]。"),
        ("0912-345-678 0987654321", "[PHONE_1] [PHONE_2]"),
        ("打010-65529988找他", "打[PHONE_1]找他"),
        ("call (415) 555-2671 or +44 20 7946 0958.", "call [PHONE_1] or [PHONE_2]."),
        ("卡号4111 1111 1111 1111和4111111111111111", "卡号[CARD_1]和[CARD_1]"),
        ("card 4111-1111-1111-1111 12/28", "card [CARD_1] 12/28"),
        (
            "身分證A123456789，大陆11010519491231002X的",
            "身分證[NATIONAL_ID_1]，大陆[NATIONAL_ID_2]的",
        ),
        ("SSN 536-22-8145", "SSN [NATIONAL_ID_1]"),
        ("密钥sk-ant-api03-Ab1Cd2Ef3Gh4Ij5K是", "密钥[API_KEY_1]是"),
        ("api_key=abcd1234efgh5678&x=1", "api_key=[API_KEY_1]&x=1"),
        ("订单 ORD-1001 的电话是13812345678", "订单 ORD-1001 的电话是[PHONE_1]"),
        ("查订单，13812345678是我的手机", "查订单，[PHONE_1]是我的手机"),
        ("I placed an order. 0912345678 is mine", "I placed an order. [PHONE_1] is mine"),
        ("身份证编号11010519491231002X", "身份证编号[NATIONAL_ID_1]"),
        ("wx13812345678或138\u20111234\u20115678", "wx[PHONE_1]或[PHONE_1]"),
        ("a@example.com /users?q=a%40example.com", "[EMAIL_1] /users?q=[EMAIL_1]"),
    ],
)
def test_personal_data_gets_stable_placeholders(text, redacted):
    assert Redactor().redact(text, "input") == redacted


@pytest.mark.parametrize(
    "text",
    [
        "ORD-1001 and ORD-13812345678",
        "订单号：4111111111111111",
        "订单202612260912345678已发货",
        "order #13812345678",
        "Order No. 13812345678，运单13912345678",
        "tell me where 2026113000 is",
        {"order_ids": ["13812345678"], "order": {"id": "13812345678"}, "hotel_id": 13812345678},
        "B123456789 on 2026-12-26 09:12:34 at 192.168.100.200",
        "消耗 13,812,345,678.00 元，比率 0.13812345678，时间 1766707200",
        "task-management-and-planning-tool 550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_order_ids_and_figures_stay(text):
    assert Redactor().redact(text, "input") == text


def export(project, input, /, **tool):
    observation = {"id": "o", "type": "TOOL", "name": "find", "startTime": "2026-01-01T00:00:00Z"}
    document = {"trace": {"id": "t1", "input": input}, "observations": [observation | tool]}
    return project.write("../trace.json", json.dumps(document))


def test_a_trace_becomes_a_case_and_its_personal_data_is_written_nowhere(project):
    project.make(cases=[{"id": "a", "input": {"message": "hi"}, "expected_output": 1}])
    project.suite.record("begin")
    messages = [
        {"role": "system", "content": "be nice"},
        {"role": "User", "content": "我是a@example.com"},
        {"role": "assistant", "content": "您好"},
        {"role": "user", "content": "ORD-1001改寄给13812345678"},
    ]
    twice_encoded = json.dumps(json.dumps({"messages": messages}))
    path = export(
        project, twice_encoded, input='{"order": "ORD-1001"}', output={"phone": 13812345678}
    )
    words = [
        "--from-trace",
        path,
        "--expected",
        '{"intent": "move"}',
        "--reason",
        "a@example.com 投诉",
    ]
    done = project.cli("dataset", "add", *words)
    case = json.loads(project.read("cases.jsonl").splitlines()[1])
    assert case["input"] == {"message": "ORD-1001改寄给[PHONE_1]"}
    assert case["context"] == {
        "history": [{"role": "user", "content": "我是[EMAIL_1]"}, messages[2]],
        "snapshot": {
            "tools": [
                {
                    "name": "find",
                    "arguments": {"order": "ORD-1001"},
                    "result": {"phone": "[PHONE_1]"},
                }
            ]
        },
    }
    assert (case["metadata"]["source"], case["metadata"]["why"]) == (
        {"trace": "t1"},
        "[EMAIL_1] 投诉",
    )
    assert "context.history[0].content" in done.out
    written = b"".join(p.read_bytes() for p in project.folder.rglob("*") if p.is_file())
    for original in ("13812345678", "a@example.com"):
        assert original not in done.out + done.err + written.decode(errors="replace")
    assert project.suite.dataset.diff().amendments == []
    assert project.cli("dataset", "add", *words).code == 2


def test_adding_a_case_vouches_for_no_other_change(project):
    suite = project.make()
    suite.record("begin")
    project.edit("cases.jsonl", '"expected_output": 1', '"expected_output": 9')
    suite.dataset.add(export(project, "hello"), reason="r", rubric="be kind")
    assert [str(a) for a in suite.dataset.diff().amendments] == ["case c1 relabelled (expectation)"]


def test_it_insists_on_an_expectation(project):
    with pytest.raises(UsageError, match="--expected JSON or --rubric"):
        project.make().dataset.add(export(project, "hello"), reason="r")


def test_a_stored_trial_keeps_its_tool_results(project):
    agent = "import samecase\n@samecase.tool\ndef double(n): return 2 * n\ndef answer(input): return double(input)"
    suite = project.make(agent)
    case = suite.dataset.add(f"{suite.run().run}:c2", reason="r", expected=None).case
    assert (case.input, case.expected_output) == (2, None)
    assert case.context["snapshot"]["tools"] == [
        {"name": "double", "arguments": {"n": 2}, "result": 4}
    ]


@pytest.mark.parametrize(
    ("name", "asked", "tool", "trace"),
    [
        ("langfuse-claude-agent", "weather like in Berlin", "mcp__weather__get_weather", None),
        ("langfuse-langgraph-python", "Search the web", "Web-Search", None),
        ("langfuse-openai-agents", "Tokyo", "get_weather", None),
        ("langfuse-pydantic-ai-tools", "programming", "get_pun_suggestion", None),
        ("otlp-tempo", "helm", "helm_list_releases", None),
        ("taubench-airline-trajectories", "flight", "get_user_details", "0-0"),
    ],
)
def test_the_public_traces_become_cases(project, public_data, name, asked, tool, trace):
    path = public_data / "traces" / f"{name}.json"
    case = project.make().dataset.add(path, trace=trace, reason="r", expected=1).case
    tools = case.context["snapshot"]["tools"]
    assert asked in str([case.input, case.context.get("history")])
    assert "###STOP###" not in str(case.input)
    assert tool in [call["name"] for call in tools]
    assert all(isinstance(call["arguments"], dict) for call in tools)


def test_a_trace_without_an_input_is_refused(project, public_data):
    with pytest.raises(UsageError, match="has no input"):
        project.make().dataset.add(
            public_data / "traces/otlp-spec-example.json", reason="r", expected=1
        )


def test_a_chat_log_gives_its_last_message_with_the_history(project):
    said = ["你好", "有什么可以帮您？", "我要退款", "已经发货了"]
    log = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
    path = project.write("../chat.json", json.dumps([{"role": "system", "content": "s"}, *log]))
    case = project.make().dataset.add(path, reason="r", expected="refund").case
    assert (case.input, case.context) == ("我要退款", {"history": log[:2]})


def test_additions_at_the_same_time_keep_every_case_and_its_record(project):
    suite = project.make(
        cases=[{"id": f"c{n}", "input": n, "expected_output": n} for n in range(300)]
    )
    suite.record("begin")

    def add(number):
        log = json.dumps([{"role": "user", "content": f"question {number}"}])
        path = project.write(f"../{number}.json", log)
        suite.dataset.add(path, reason="r", expected="ok", id=f"new{number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert project.read("cases.jsonl").count('"new') == 6
    assert suite.dataset.diff().amendments == []
