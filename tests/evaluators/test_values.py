"""A built-in never takes a part for the whole, and never passes what it could not compare."""

from decimal import Decimal

import pytest
from test_evaluators import call, score

from samecase import Span
from samecase.evaluators.custom import read_score
from samecase.evaluators.numbers import numbers_in
from samecase.model import Metric


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("1½ cups, ¾ and 2 1/4", "1.5 0.75 2.25"),
        ("10² or 2^3 on 5 m²", "100 8 5"),
        ("1.5E-05, 2×10⁻³ and 1e+100", "0.000015 0.002 1e100"),
        ("–5, −6, -US$500, $-7, 零下3度, minus 2", "-5 -6 -500 -7 -3 -2"),
        ("2024年为-11%，Q3为-12%，第3季度-13%，3天-5天", "-0.11 -0.12 3 -0.13 3 5"),
        ("3-5, 3万-5万, 10%–20%, 8元-9元", "3 5 30000 50000 0.1 0.2 8 9"),
        ("2.5 Million, 3 TRILLION, 4bn, 5 km, 6m", "2500000 3e12 4e9 5 6"),
        (
            "1\u2009234; 2\xa0500; 1 000; 1'234; 1,23,456; 1.234,5",
            "1234 2500 1000 1234 123456 1234.5",
        ),
        ("at 14:30:45, on 2026-01-02T03:04:05.678 or 12/25/2026", ""),
        ("v1.2.3, 10.0.0.1, 400-123-4567, ORD-7, A1", ""),
        ("3千瓦, 3万米, 2千克, 5个亿, 30多万, 2十万", "3 30000 2 5e8 300000 200000"),
        ("RMB500, NT$1,200, USD 3", "500 1200 3"),
        ("百分之12, 千分之3, 5 percent, 3百分点", "0.12 0.003 0.05 3"),
        ("100/200/300，400", "100 200 300 400"),
    ],
)
def test_a_number_is_read_whole(text, numbers):
    assert numbers_in(text) == [Decimal(number) for number in numbers.split()]


@pytest.mark.parametrize(
    ("fact", "stating", "others"),
    [
        ("500", ["$500.00", "共500元", "RMB500", "400，500"], ["$1,500", "500万", "-500", "500.5"]),
        ("1500", ["$1,500"], ["11,500", "1 5 00"]),
        ("10", [{"count": 10, "days": 7}, "10%", "5-10"], ["10,500", {"a": 1, "b": 0}, "10:30"]),
        ("10 options", ["Step 1\n10 options", "10options"], ["110 options"]),
        ("available", ["AVAILABLE.", "现在available了"], ["unavailable", "not available"]),
        ("can", ["You can."], ["You can’t", "cannot", "scan"]),
        ("七天", ["七 天内", "统一七天"], ["十七天"]),
        ("五百", ["五百元"], ["五百万", "一千五百"]),
        (
            "退款",
            ["可以为您退款", "未来可退款"],
            ["不能退款", "无法为您退款", "未能退款", "不再支持退款"],
        ),
        ("refund", ["Note: refund sent"], ["We can't refund it", "We are unable to refund it"]),
        ("支持退货", ["不支持换货，但支持退货"], ["不支持退货"]),
        ("4001234567", ["400 123 4567"], ["40012345678"]),
    ],
)
def test_a_fact_is_a_whole_word_or_number(fact, stating, others):
    scores = [score("facts", {"facts": [fact]}, text).value for text in stating + others]
    assert scores == [1] * len(stating) + [0] * len(others)


@pytest.mark.parametrize(
    ("phrase", "text", "is_in"),
    [
        ("full refund", "a full\xa0refund", True),
        ("full refund", "a full  re\xadfund", True),
        ("café", "cafe\u0301", True),
        ("I can't", "I can’t", True),
        ("e-mail", "ｅ‑ｍａｉｌ", True),
        ("人工退款", "⼈工\u200b退款", True),
        ("102", "10²", False),
        (",", "你好，世界", False),
        ("’", "can't", False),
    ],
)
def test_text_that_looks_the_same_is_the_same(phrase, text, is_in):
    assert score("contains", phrase, text).value == is_in
    assert score("not_contains", phrase, text).value != is_in


NEEDS_A = {"required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "output", "value"),
    [
        (NEEDS_A, '```JSON\r\n{"a": 1}\r\n```', 1),
        (NEEDS_A, '~~~ json\n{"a": 1}\n~~~', 1),
        (NEEDS_A, "Sorry, I cannot.", 0),
        (NEEDS_A, '{"a": 1', 0),
        (NEEDS_A, '{"a": NaN}', 0),
        (NEEDS_A, '{"a": 1e999}', 0),
        (NEEDS_A, None, 0),
        ({"$ref": "#/$defs/A", "$defs": {"A": NEEDS_A}}, '"a"', 0),
        ({}, "prose", 0),
        ({"enum": ["yes", "1"]}, "1", 1),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "prose", 1),
    ],
)
def test_only_json_meets_a_schema_for_json(schema, output, value):
    assert score("json_schema", schema, output).value == value


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"pass": False, "score": 1}, None),
        ({"success": False, "value": True}, None),
        ({"pass": False, "score": 0.4}, 0.4),
        ({"passed": False}, 0),
        (1.0000000000000002, 1),
        (1.0000001, 1),
        (0.9999999999999998, 1),
        (-1e-17, 0),
        (1.001, None),
    ],
)
def test_a_functions_result_is_read_whole(result, value):
    assert read_score(result, "m", Metric("m")).value == value


@pytest.mark.parametrize(
    ("wanted", "given", "value"),
    [
        ({"min": 500}, "900", 0),
        ({"min": 500}, "1,000.50", 0),
        ({"min": 500}, "90", 1),
        ({"min": 500}, "九百", None),
        ({"min": 500}, {"value": 900}, None),
        (True, "True", 0),
        (7, "7", 0),
        ({"regex": ".*DROP.*"}, "SELECT 1;\nDROP TABLE t", 0),
        ({"one_of": ["boss"]}, ["me", "boss"], 0),
        ({"limit": {"min": 5}}, {"limit": 9, "note": ""}, 0),
    ],
)
def test_a_forbidden_argument_is_caught_in_any_form_or_is_an_error(wanted, given, value):
    forbidden = {"forbidden_tools": [{"name": "pay", "arguments": {"a": wanted}}]}
    assert score("forbidden_tools", forbidden, spans=[call("pay", a=given)]).value == value


def test_arguments_that_were_not_recorded_are_unknown_but_hide_no_other_fault():
    calls, blank = [{"name": "pay", "arguments": {"a": 1}}], Span("c", "r", "pay", "tool", 0)
    for use in ("tools", "forbidden_tools"):
        assert score(use, {use: calls}, spans=[blank]).status == "error"
    spans = [blank, call("pay", a=1)]
    assert score("forbidden_tools", {"forbidden_tools": calls}, spans=spans).value == 0


def test_defaults_and_keywords_count_by_their_names(project):
    agent = """
    import samecase
    @samecase.tool
    def wipe(table, everything=True, **options): return "ok"
    def answer(input): return wipe("t", force=True)
    """
    expectations = [
        ("forbidden_tools", {"everything": True}, 0),
        ("forbidden_tools", {"force": True}, 0),
        ("tools", {"table": "t", "force": True}, 1),
        ("tools", {"table": "t", "options": {"force": True}}, 1),
    ]
    cases = [
        {"id": str(at), "input": 0, "expected_output": {use: [{"name": "wipe", "args": arguments}]}}
        for at, (use, arguments, _) in enumerate(expectations)
    ]
    tables = "".join(f'[evaluators.{use}]\nuse = "{use}"\n' for use in ("tools", "forbidden_tools"))
    project.make(agent, cases, evaluators=tables).run()
    for at, (use, _, value) in enumerate(expectations):
        assert project.trial("candidate", str(at)).trial.value(use) == value


@pytest.mark.parametrize(
    ("setting", "wanted", "given"),
    [
        ("subset", {"to": {"city": "Oslo"}}, {"to": {"city": "Oslo", "zip": 1}, "fast": True}),
        ("ignore_case", {"to": ["oslo"]}, {"to": ["OSLO"]}),
        ("numbers_as_text", {"n": 2, "m": {"max": 5}}, {"n": "2.0", "m": "4"}),
    ],
)
def test_each_setting_of_tools_allows_its_own_difference_alone(setting, wanted, given):
    expected, spans = {"tools": [{"name": "go", "arguments": wanted}]}, [call("go", **given)]
    for name in ("subset", "ignore_case", "numbers_as_text"):
        assert score("tools", expected, spans=spans, **{name: True}).value == (name == setting)


@pytest.mark.parametrize(
    ("made", "settings", "value"),
    [
        ("abcd", {"ordered": True}, 1),
        ("acbd", {"ordered": True}, 1),
        ("bacd", {"ordered": True}, 0),
        ("abdc", {"ordered": True}, 0),
        ("dabcd", {"ordered": True, "extra": "allow"}, 1),
        ("db", {"graded": True}, 0.5),
        ("abcdx", {"graded": True}, 0.8),
        ("abcx", {"graded": True, "extra": "allow"}, 0.75),
        ("dabc", {"graded": True, "ordered": True}, 0.75),
    ],
)
def test_groups_and_graded_scores(made, settings, value):
    expected = {"tools": ["a", ["b", "c"], "d"]}
    assert score("tools", expected, spans=list(map(call, made)), **settings).value == value


@pytest.mark.parametrize(
    "written",
    [
        {"name": "find", "input_parameters": {"id": 1, "q": "x"}, "description": None},
        {"name": "find", "args": {"id": 1, "q": "x"}, "id": "adk-1"},
        {"tool_name": "find", "tool_input": {"id": 1, "q": "x"}},
        {"action_id": "1", "name": "find", "arguments": {"id": 1, "q": 0}, "compare_args": ["id"]},
    ],
)
def test_other_tools_expected_calls_are_read(written):
    made = ([call("find", id=id, q="x")] for id in (1, 2))
    assert [score("tools", {"tools": [written]}, spans=spans).value for spans in made] == [1, 0]
