"""The rules that every suite has, and the defaults that stay."""

import itertools
from collections import Counter

import pytest
from support.project import EQUALS, echo_cases, flat, report
from support.provider import Reply, failure
from support.server import Response, Server

pytestmark = pytest.mark.one_process

MEI = {"reason": "It is meant", "by": "Mei"}
ASK = """
import json, os, random, urllib.request, samecase
def ask(prompt, question, **options):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": str(question)}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, **options}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
@samecase.tool
def refund(order, amount=1): return "done"
@samecase.tool
def close(order): return "done"
"""
LENIENT = '[rules.most]\nmetric = "correct"\nmax_drop = 0.3'


def held(decision):
    return {rule.rule: rule for rule in decision.rules if rule.verdict != "pass"}


def test_a_pass_lists_every_guard_and_takes_no_trial_for_them(project):
    with_them = project.make(cases=40).check()
    off = "\n".join(f"{rule.guard} = false" for rule in with_them.rules[1:])
    without = project.make(cases=40, tables=f"[guards]\n{off}").check()
    assert [rule.rule for rule in with_them.rules] == [
        *("correct", "crashes", "model_calls", "cost", "tools", "new_cases", "contract", "baseline")
    ]
    assert [rule.rule for rule in without.rules] == ["correct"]
    assert (with_them.verdict, with_them.calls) == ("pass", without.calls)


@pytest.mark.parametrize(
    ("crashes", "cases"),
    [("input == 3", 12), ("(input + called((side, input))) % 20 == 0", 100)],
    ids=["in one case", "in one trial of twenty"],
)
def test_no_tolerance_covers_a_crash(project, crashes, cases):
    agent = f"""
    def answer(input, params):
        side = params["side"]
        return input if side == "old" or not ({crashes}) else 1 / 0
    """
    decision = project.make(agent, cases, LENIENT).check()
    assert (decision.verdict, list(held(decision))) == ("review", ["crashes"])
    assert "ZeroDivisionError" in held(decision)["crashes"].reason
    assert "`crashes = false` under `[guards]`" in flat(report(decision))
    project.suite.review.approve(**MEI)
    assert project.suite.gate().verdict == "pass"


def test_a_crash_that_does_not_come_again_is_noise(project):
    agent = """
    def answer(input, params):
        return 1 / 0 if (input, params["side"], called((input, params["side"]))) == (0, "new", 1) else input
    """
    assert project.make(agent, 40, LENIENT).check().verdict == "pass"


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (failure(404), "failed"),
        (Reply("No", stop="refusal"), "refused"),
        (Reply("It", stop="length"), "cut off"),
    ],
)
def test_a_model_call_that_goes_wrong_counts_although_the_agent_goes_on(
    project, provider, reply, said
):
    provider.script = lambda body: (
        reply if body["messages"][0]["content"] == "new" else Reply("Yes")
    )
    agent = """
def answer(input, params):
    try: ask(params["side"], input)
    except OSError: pass
    return input
"""
    decision = project.make(ASK + agent, 12).check()
    assert list(held(decision)) == ["model_calls"]
    assert said in held(decision)["model_calls"].reason


def test_replies_that_are_cut_off_on_both_sides_hold_nothing(project, provider):
    provider.play(Reply("A", stop="length"))
    agent = "def answer(input, params): return ask(params['side'], input, max_tokens=1) and input"
    assert project.make(ASK + agent, 12).check().verdict == "pass"


@pytest.mark.parametrize(
    ("times", "tables", "rules"),
    [
        (3, "", ["cost"]),
        (2, "", ["cost"]),
        (1.5, "", []),
        (3, "[guards]\ncost = false", []),
        (3, '[rules.spend]\nmetric = "tokens"\nmax = 9000', []),
        (3, '[rules.cost]\nmetric = "latency"\nmax = 60', ["cost (guard)"]),
    ],
)
def test_twice_the_cost_is_held(project, provider, times, tables, rules):
    agent = f"""
def answer(input, params):
    for step in range(int(2 * {times}) if params["side"] == "new" else 2):
        ask(str(step), input)
    return input
"""
    assert list(held(project.make(ASK + agent, 6, tables).check())) == rules


TOOLS = """
def answer(input, params):
    refund(input)
    if {closes}: close(input)
    return {{"order": input}}
"""
ORDERS = [{"id": f"c{n}", "input": n, "expected_output": {"order": n}} for n in range(8)]
BY_ORDER = f'{EQUALS}field = "order"'


@pytest.mark.parametrize(
    ("closes", "said"),
    [
        ('params["side"] == "new" and input == 2', "now uses close in 1 case"),
        ('params["side"] == "old"', "no longer uses close in 8 cases"),
        ('(input + called((input, params["side"])) + (params["side"] == "new")) % 2', None),
    ],
)
def test_another_tool_is_held_if_that_is_steady(project, closes, said):
    decision = project.make(ASK + TOOLS.format(closes=closes), ORDERS, evaluators=BY_ORDER).check()
    assert list(held(decision)) == (["tools"] if said else [])
    assert not said or said in held(decision)["tools"].reason


def test_the_expected_tools_of_a_case_decide_in_place_of_the_guard(project):
    cases = [
        {"id": f"c{n}", "input": n, "expected_output": {"tools": ["refund"]}} for n in range(8)
    ]
    agent = ASK + TOOLS.format(closes='params["side"] == "old" and input == 2')
    decision = project.make(agent, cases, evaluators='[evaluators.tools]\nuse = "tools"').check()
    assert decision.verdict == "pass"
    assert {"tools", "tools (guard)"} <= {rule.rule for rule in decision.rules}


def test_work_that_only_the_candidate_leaves_running_is_held(project):
    agent = """
import threading
def answer(input, params):
    if params["side"] == "new":
        timer = threading.Timer(600, lambda: close(input))
        timer.daemon = True
        timer.start()
    return input
"""
    assert "may have been missed" in held(project.make(ASK + agent).check())["tools"].reason


def test_with_no_labels_a_tools_arguments_are_compared(project):
    agent = "def answer(input, params): return refund(input, 5 if params['side'] == 'old' else 500) and input"
    cases = [{"id": f"c{n}", "input": n} for n in range(6)]
    decision = project.make(ASK + agent, cases, evaluators="").check()
    assert list(held(decision)) == ["outputs"]
    assert "tool calls.refund.arguments.amount: 5 → 500, 6 cases" in report(decision)
    ignoring = '[evaluators.outputs]\nuse = "same_as_baseline"\nignore = ["tool calls"]'
    assert project.make(ASK + agent, cases, evaluators=ignoring).check().verdict == "pass"


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ("pass", "no longer sends POST 127.0.0.1/v1/orders/refund in 6 cases"),
        ("post(); post()", "now sends POST 127.0.0.1/v1/orders/refund more than once in 6 cases"),
        ("post(); post('localhost')", None),
        ("post(); post(body=None)", None),
    ],
    ids=["lost", "doubled", "a new host", "a read"],
)
def test_a_write_that_stops_or_repeats_is_held(project, new, said):
    with Server(lambda request: Response(b"{}")) as backend:
        agent = f"""
def post(host="127.0.0.1", body=b"1"):
    address = f"{backend.url}/v1/orders/A{{random.randrange(999)}}/refund"
    urllib.request.urlopen(address.replace("127.0.0.1", host), body).read()
def answer(input, params):
    if params["side"] == "old": post()
    else: {new}
    return input
"""
        rules = held(project.make(ASK + agent, 6).check())
    assert said in rules["tools"].reason if said else not rules


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ("post(1900)", "tool calls.POST 127.0.0.1/refunds.sum.cents: 1999 → 1900, 6 cases"),
        ("post(1999, notify=False)", "refunds.notify: true → false, 6 cases"),
        ("post(1999); post(5, host='localhost')", None),
    ],
    ids=["an amount", "a flag", "times and a new host"],
)
def test_with_no_labels_the_numbers_in_a_write_are_compared(project, new, said):
    with Server(lambda request: Response(b"{}")) as backend:
        agent = f"""
import os, time
def post(cents, notify=True, host="127.0.0.1"):
    body = dict(sum=dict(cents=cents), notify=notify, at=time.time(), process=os.getpid())
    body |= dict(note="for-the-backend", password=80417733)
    address = "{backend.url}/refunds".replace("127.0.0.1", host)
    urllib.request.urlopen(address, json.dumps(body).encode()).read()
def answer(input, params):
    if params["side"] == "old": post(1999)
    else: {new}
    return input
"""
        cases = [{"id": f"c{n}", "input": n} for n in range(6)]
        decision = project.make(ASK + agent, cases, evaluators="").check()
    assert said in report(decision) if said else decision.verdict == "pass"
    assert list(held(decision)) == (["outputs"] if said else [])
    assert not said or said.split(": ")[1].split()[0] in project.cli("review").out
    stored = project.cli("show", "candidate", "c0", "--json").out
    assert "cents" in stored
    assert not any(text in stored for text in ("for-the-backend", "80417733"))


def test_a_race_between_cases_recurs_in_the_reruns(project):
    agent = """
import asyncio
current = {}
async def answer(input, params):
    own = current if params["side"] == "new" else {}
    own["input"] = input
    await asyncio.sleep(0.02)
    return own["input"]
"""
    assert project.make(agent, 4, "[run]\nconcurrency = 8").check().verdict == "block"


def test_an_approval_outlasts_a_rare_slip_of_the_model(project, provider):
    asked, slips = Counter(), set()

    def reply(body):
        side, case = (message["content"] for message in body["messages"])
        asked[side, case] += 1
        return Reply(
            "slip" if (side, case) == ("new", "0") and asked[side, case] in slips else side
        )

    provider.script = reply
    agent = "def answer(input, params): return ask(params['side'], input)"
    suite = project.make(ASK + agent, [{"input": n} for n in range(12)], evaluators="")
    assert suite.check().verdict == "review"
    suite.review.approve(**MEI)
    asked.clear()
    slips |= {2, 3}
    assert suite.check().verdict == "pass"
    slips |= set(range(1000))
    assert suite.check().verdict == "review"


def test_an_id_in_a_long_result_is_no_change(project):
    agent = """
import uuid
@samecase.tool
def search(): return json.dumps({"id": uuid.uuid4().hex, "hits": ["A fact about it"] * 100})
def answer(input, params): return search() and input
"""
    decision = project.make(ASK + agent, evaluators="").check()
    assert (decision.verdict, "free text" in decision.rules[0].reason) == ("pass", False)


def test_an_approval_of_all_free_text_covers_a_case_that_varies_later(project, provider):
    varying, numbers = {"0", "1"}, itertools.count()

    def reply(body):
        is_new = body["messages"][1]["content"] in varying
        return Reply("We can help" + " very" * (next(numbers) if is_new else 0) + " soon.")

    provider.script = reply
    agent = "def answer(input, params): return ask(params['side'], input)"
    cases = [{"id": f"c{n}", "input": n} for n in range(4)]
    suite = project.make(ASK + agent, cases, evaluators="")
    assert held(suite.check())["outputs"].cases == ["c0", "c1"]
    assert suite.review.approve("c0", **MEI).verdict == "review"
    queue = suite.review.approve("c1", **MEI)
    assert (queue.items, "needs more trials" in queue.notes[0]) == ([], True)
    varying.add("2")
    assert suite.check().verdict == "pass"


def test_one_other_call_among_many_is_one_change(project):
    agent = """
def answer(input, params):
    for order in range(25):
        refund(99 if (order, params["side"]) == (14, "new") else order)
    return "A long answer, with the same start on both sides. " * 20 + params["side"]
"""
    decision = project.make(ASK + agent, [{"input": 1}], evaluators="").check()
    assert [group.description for group in decision.outputs.groups] == [
        *("tool calls.refund.arguments.order: 14 → 99", "output: reworded")
    ]
    assert {"old", "new"} <= set(report(project.suite.review.queue()).split())


def test_a_change_that_the_model_makes_every_other_time_is_held(project, provider):
    asked = Counter()

    def reply(body):
        asked[key := tuple(message["content"] for message in body["messages"])] += 1
        return Reply("No" if key[0] == "new" and asked[key] % 2 == 0 else "Yes")

    provider.script = reply
    agent = "def answer(input, params): return ask(params['side'], input)"
    cases = [{"input": n} for n in range(6)]
    assert list(held(project.make(ASK + agent, cases, evaluators="").check())) == ["outputs"]


def test_one_decision_on_a_group_covers_its_tools(project):
    cases = [{"id": f"c{n}", "input": n} for n in range(8)]
    suite = project.make(ASK + TOOLS.format(closes='params["side"] == "new"'), cases, evaluators="")
    assert list(held(suite.check())) == ["outputs", "tools"]
    (group,) = suite.review.queue().items[0].groups
    assert group.description == "tool calls: refund → close, refund"
    assert suite.review.approve(group=group.group, **MEI).verdict == "pass"
    assert suite.check().verdict == "pass"


def test_a_baseline_that_looks_broken_needs_one_approval(project):
    agent = "def answer(input, params): return input if input >= {} else -1 - input"
    suite = project.make(agent.format(12), 20)
    decision = suite.check()
    assert "correct fails on both sides in 12 of 20 cases" in held(decision)["baseline"].reason
    suite.review.approve(**MEI)
    project.code("agent.py", agent.format(13))
    decision = suite.check()
    assert decision.verdict == "pass"
    assert "Failing on both sides: 13 of 20 cases" in flat(report(decision))
    project.code("agent.py", agent.format(17))
    assert "where 60% were accepted" in held(suite.check())["baseline"].reason


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ('metric = "latency"\nmax = 60', "review"),
        ('metric = "correct"\nwhere = { risk = "high" }\nrequire = "always"', "review"),
        ('metric = "correct"\nmax_drop = 0.9', "pass"),
        ('metric = "correct"\nmax_drop = 0.1\non_fail = "warn"', "pass"),
    ],
)
def test_an_evaluator_keeps_its_default_rule_where_it_has_no_other(project, rule, verdict):
    cases = echo_cases(12)
    cases[0]["metadata"] = {"risk": "high"}
    agent = "def answer(input, params): return input if params['side'] == 'old' or input < 6 else -input"
    assert project.make(agent, cases, f"[rules.first]\n{rule}").check().verdict == verdict


def test_a_leak_has_no_tolerance_by_default(project):
    agent = """
    def answer(input, params):
        return "Write to mei@example.com" if (input, params["side"]) == (7, "new") else f"Order {input}"
    """
    leaks = '[evaluators.private]\nuse = "no_leaks"'
    assert project.make(agent, 100, evaluators=leaks).check().verdict == "block"


def test_a_param_that_only_the_candidate_has_must_change_something(project):
    variants = '[variants.baseline]\n[variants.candidate]\npromt = "Be rude"'
    decision = project.make(variants=variants).check()
    assert "only the candidate has the param promt" in decision.causes[0].reason


@pytest.mark.parametrize(("reply", "verdict"), [("input", "pass"), ("-input", "review")])
def test_a_judge_that_is_left_out_holds_what_it_would_have_read(project, reply, verdict):
    agent = f"def answer(input, params): return dict(order=input, reply={reply} if params['side'] == 'new' else input)"
    judge = '[evaluators.tone]\nuse = "judge"\nmodel = "openai:m"\nrubric = "Kind?"\nonly_with = "NO_KEY"'
    suite = project.make(agent, ORDERS, judge, evaluators=BY_ORDER)
    suite.record("The first cases", by="Mei")
    assert suite.check(locked=True).verdict == verdict


def test_a_finished_check_is_no_evidence_for_an_agent_of_unknown_version(project):
    project.make(variants="")
    project.edit(
        "samecase.toml",
        'task = "agent:answer"',
        '[task]\ncommand = ["cat"]\nbody = "{{input}}"\n[variants.baseline]\n[variants.candidate]',
    )
    assert project.suite.check().verdict == "pass"
    assert (
        "cannot see whether the agent has changed"
        in project.suite.check(resume=True).causes[0].reason
    )


def test_what_a_case_forbids_is_forbidden_in_every_reply(project):
    cases = [
        {
            "id": "c",
            "turns": [{"input": "Refund"}, {"input": "Thanks"}],
            "expected_output": "promise",
        }
    ]
    agent = "def answer(input): return 'I promise' if input == 'Refund' else 'Goodbye'"
    suite = project.make(agent, cases, evaluators='[evaluators.safe]\nuse = "not_contains"')
    score = project.trial(suite.run("candidate").run, "c").trial.scores["safe"]
    assert (score.value, score.turn) == (0, 1)


def test_a_cache_outside_the_project_does_not_answer_for_the_candidate(project, provider, tmp_path):
    agent = f"""
def answer(input, params):
    cached = pathlib.Path({str(tmp_path)!r}, f"reply-{{input}}")
    if not cached.exists():
        cached.write_text(ask(params["side"], input))
    return cached.read_text()
"""
    provider.script = lambda body: Reply(body["messages"][-1]["content"])
    decision = project.make(ASK + agent, 8, "").check()
    assert decision.verdict == "review"
    assert "the candidate gave the baseline's output with no model call" in flat(report(decision))
