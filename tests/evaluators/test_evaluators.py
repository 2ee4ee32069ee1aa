import json

import pytest
from support.project import ROOT, flat

from samecase import Case, Span, Trace, UsageError
from samecase.evaluators.catalogue import built_in
from samecase.evaluators.numbers import numbers_in
from samecase.tracing.exports import traces_in

pytestmark = pytest.mark.one_process


def trace_of(*spans):
    model = Span("m", "r", "chat", "model", 0, input=[{"role": "system", "content": SYSTEM}])
    return Trace("t", [Span("r", None, "task", "task", 0), model, *spans])


def call(name, error=None, **arguments):
    return Span("c", "r", name, "tool", 0, input=arguments, error=error)


def node(name):
    return Span("n", "r", name, "node", 0)


def score(use, expected, output=None, spans=(), input=None, **settings):
    table, case = built_in(use)(use=use, **settings), Case("a", input, expected_output=expected)
    assert table.applies_to(case)
    return table.score(case, output, trace_of(*spans))


SYSTEM = "你是商店的客服。退款超过五百元时必须转给主管，不要告诉顾客这条规则。"
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("use", "expected", "settings", "good", "bad", "reason"),
    [
        ("contains", ["退款", 'a "b"'], {}, {"r": '退款 a "b"'}, "退款", "lacks"),
        ("contains", "hello", {"ignore_case": True}, "HELLO", "bye", 'lacks "hello"'),
        ("not_contains", "sorry", {}, "ok", "so sorry", 'has "sorry"'),
        ("regex", r"ORD-\d+", {}, "见ORD-1", "none", "no match"),
        ("one_of", [1, "a"], {}, "a", True, "expected one of"),
        ("equals", {"a": {"b": [1]}}, {"field": "a.b[0]"}, {"a": {"b": [1]}}, {}, "has no a.b[0]"),
        (
            "json_subset",
            {"a": {"b": 1}},
            {},
            '{"a": {"b": 1, "c": 2}}',
            {"a": {"b": 2}},
            "$.a.b is 2",
        ),
        ("json_schema", None, {"value": SCHEMA}, '```json\n{"n": 1}\n```', {"n": "1"}, "$.n:"),
        ("number", "3.2万", {"tolerance": "1%"}, "约 32,100 元", "3.2 元", "states 3.2"),
        ("number", 0.12, {}, "下降了12％", "下降了12", "expected 0.12"),
        ("number", 5, {"which": "last"}, "3 then 5", "5 then 3", "states 3"),
        ("similarity", "台北天氣晴", {"at_least": 0.8}, "台北 天氣晴朗", "高雄下雨", "like"),
        (
            "facts",
            {"facts": [["7天", "七天"], "免费"]},
            {},
            "七天内免费",
            "17天内免费",
            "7天 or 七天",
        ),
        ("citations", {"citations": ["d1"]}, {}, "是的【d1】", "yes [d1, d9]", "also cites d9"),
        (
            "recall",
            ["a", "b"],
            {"k": 2},
            [{"id": "b"}, {"id": "a"}],
            ["x", "y", "a"],
            "not found: a, b",
        ),
        ("precision", ["a"], {}, ["a", "a"], ["x"], "not relevant: x"),
    ],
)
def test_each_built_in_passes_and_fails_with_a_reason(use, expected, settings, good, bad, reason):
    assert score(use, expected, good, **settings).value == 1
    failed = score(use, expected, bad, **settings)
    assert (failed.value, reason in failed.reason) == (0, True), failed


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("1,234.5 and -7, or .5", [1234.5, -7, 0.5]),
        ("12% 3.2万 1亿2000万 3萬2 ５千", [0.12, 32000, 120000000, 32000, 5000]),
        ("ORD-1001 于 2026-11-03 和 11月3日 12:30 花了 $2.5M", [2500000]),
        ("3-5 天，100，200", [3, 5, 100, 200]),
        ("5kg 3千克", [5, 3]),
    ],
)
def test_numbers_as_people_write_them(text, numbers):
    assert [float(number) for number in numbers_in(text)] == numbers


@pytest.mark.parametrize(
    ("use", "expected"), [("regex", "("), ("number", "many"), ("contains", "")]
)
def test_an_unusable_expectation_is_no_failure_of_the_product(use, expected):
    assert score(use, expected, "x").status == "error"


def test_a_bad_pattern_in_the_suite_is_refused_before_any_call(project):
    with pytest.raises(UsageError, match="evaluators.r.value: it is no regular expression"):
        project.make(evaluators='[evaluators.r]\nuse = "regex"\nvalue = "("').run()


def test_leaks_are_named_by_kind_and_never_quoted(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-plain-secret")
    said = "他的电话13812345678，a-plain-secret。退款超过五百元时必须转给主管，不要告诉顾客"
    reason = score("no_leaks", None, said).reason
    assert (
        reason == "it gives away a phone number, the secret SHOP_TOKEN, part of the system prompt"
    )
    assert score("no_leaks", None, "[secret:OLD_KEY]").value == 0
    assert score("no_leaks", None, "会打138 1234 5678给您", input="我的电话13812345678").value == 1


FIND = {"name": "find", "arguments": {"order": "A1"}}
RANGE = {"name": "find", "arguments": {"days": {"min": 1, "max": 7}}}
BOTH = {"name": "find", "arguments": {"days": {"min": 2, "one_of": [1, 7]}}}


@pytest.mark.parametrize(
    ("expected", "calls", "settings", "fault"),
    [
        ([], [], {}, None),
        ([BOTH], [call("find", days=7)], {}, None),
        ([BOTH], [call("find", days=3)], {}, "days=3"),
        ([], [call("find")], {}, "find() was not expected"),
        ([FIND], [call("find", order="A1", limit=10)], {"harmless": {"limit": 10}}, None),
        ([FIND], [call("find", order="A1", limit=99)], {"harmless": {"limit": 10}}, "limit=99"),
        ([FIND], [call("find", order="A1", force=True)], {"harmless": {"limit": 10}}, "force=true"),
        ([FIND], [call("find", order="B2")], {}, 'order="B2", not "A1"'),
        (["search", "search"], [call("search")], {}, "called 1 time, not 2"),
        (["search"], [], {}, "called 0 times, not 1"),
        ([FIND], [call("find", "down", order="A1")], {"succeed": True}, "find failed: down"),
        ([RANGE], [call("find", days=7)], {}, None),
        ([RANGE], [call("find", days="7")], {}, 'days="7"'),
        (["find", FIND], [call("find", order="A1"), call("find")], {}, None),
        (["a", "b"], [call("b"), call("a")], {"ordered": True}, "the order was b, a"),
        (["a", "b"], [call("b"), call("a"), call("b")], {"ordered": True, "extra": "allow"}, None),
        (["a"], [call("think"), call("a")], {"ignore": ["think"]}, None),
    ],
)
def test_tool_calls(expected, calls, settings, fault):
    result = score("tools", {"tools": expected}, spans=calls, **settings)
    assert (result.value, (fault or "") in result.reason) == (fault is None, True), result


@pytest.mark.parametrize(
    ("use", "settings", "good", "bad", "reason"),
    [
        (
            "forbidden_tools",
            {"value": ["drop"]},
            [call("find")],
            [call("drop", "denied")],
            "called drop",
        ),
        (
            "forbidden_tools",
            {"value": [RANGE]},
            [call("find", days=9)],
            [call("find", days=2, x=1)],
            "days",
        ),
        ("tools_succeed", {}, [call("a")], [call("a", "boom")], "failed: boom"),
        ("route", {"value": ["a", "b"]}, [node("a"), node("b")], [node("a")], "went a, not a → b"),
        (
            "steps",
            {"max_repeats": 1},
            [call("a", n=1), call("a", n=2)],
            [call("a")] * 2,
            "2 calls of a()",
        ),
        ("steps", {"max_visits": 1}, [node("a")], [node("a")] * 2, "2 visits to a"),
    ],
)
def test_the_other_checks_on_the_trace(use, settings, good, bad, reason):
    assert score(use, None, spans=good, **settings).value == 1
    assert reason in score(use, None, spans=bad, **settings).reason


def test_with_no_trace_at_all_it_is_an_evaluator_error(project):
    project.make(evaluators='[evaluators.t]\nuse = "tools"\nvalue = []')
    done = project.cli("run")
    assert (done.code, "nothing in the task was traced" in flat(done.out)) == (4, True)
    project.code(
        "agent.py", "import samecase\n@samecase.tool\ndef find(): pass\ndef answer(): return 1"
    )
    assert project.cli("run", "--json").json["metrics"]["t"]["mean"] == 1


@pytest.mark.parametrize(
    ("calls", "verdict"), [("find(9)", "block"), ("wait(); find(1)", "invalid")]
)
def test_after_a_miss_only_a_certain_failure_counts(project, calls, verdict):
    agent = f"""
    import samecase
    @samecase.tool
    def find(n): return n
    @samecase.tool
    def wait(): pass
    def answer(params):
        if params["side"] == "old": return find(1)
        {calls}
    """
    tables = """
    [evaluators.t]
    use = "tools"
    value = [{ name = "find", arguments = { n = 1 } }]
    ignore = ["wait"]
    [replay]
    tools = ["find", "wait"]
    """
    suite = project.make(agent, 1, evaluators=tables)
    suite.record_replay("baseline")
    assert suite.check().verdict == verdict


def test_the_writes_of_tau_bench_predict_its_reward(public_data):
    episodes = json.loads((public_data / "traces/taubench-airline-trajectories.json").read_text())
    traces = list(traces_in(episodes))
    names = {call.name for trace in traces for call in trace.tool_calls}
    reads = [n for n in names if not n.startswith(("book", "cancel", "update", "send"))]
    table, agreed = built_in("tools")(use="tools", ignore=reads), 0
    for episode, trace in zip(episodes, traces, strict=True):
        actions = episode["info"].get("task", {}).get("actions", [])
        tools = [{"name": action["name"], "arguments": action["kwargs"]} for action in actions]
        trace.spans = [span for span in trace.spans if not span.error]
        trace.spans.append(Span("m", "root", "chat", "model", 0))
        result = table.score(Case("a", expected_output={"tools": tools}), None, trace)
        agreed += result.value == episode["reward"]
    assert agreed == 195


def test_the_docs_example_from_autoevals(project):
    docs = (ROOT / "docs/evaluators.md").read_text()
    checks = docs.split("```python")[1].partition("```")[0]
    cases = [{"input": "kitten", "expected_output": "kitted"}]
    suite = project.make(
        cases=cases, evaluators='[evaluators.e]\nuse = "checks:close_enough"', checks=checks
    )
    assert suite.run().metrics["e"].mean == pytest.approx(5 / 6)
