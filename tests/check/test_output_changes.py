"""Comparing the two sides' outputs, in suites with no labels."""

import json
from collections import Counter

import pytest
from support.project import flat, report

from samecase import UsageError

pytestmark = pytest.mark.one_process

ROUTER = """
import random, uuid
def answer(input, params):
    is_new = params["side"] == "new"
    rng = random.Random(f"{input} {is_new} {called((input, is_new))}")
    route = ["lost_card", "refund", "hours"][input % 3]
    reply = f"We have your request number {input} here."
    {change}
    return {"route": route, "reply": reply}
"""
SAME_ROUTE = '[evaluators.same_route]\nuse = "same_as_baseline"\nfield = "route"'
REROUTED = 'route = {"lost_card": "card_arrival", "refund": "billing"}.get(route, route) if is_new else route'
PROSE = "' '.join(random.choices(['so', 'very', 'glad', 'to', 'help', 'you', 'today'], k=20))"
CHATTY = f'reply += " Your ticket is open, " + {PROSE}'
TICKET = 'reply += f" Your ticket is {uuid.uuid4()}."'
DECIDER = {"reason": "Seen", "by": "Mei"}


def router(project, change="pass", cases=12, evaluators="", **options):
    cases = [{"id": f"c{n}", "input": n} for n in range(cases)]
    agent = ROUTER.replace("{change}", change)
    return project.make(agent, cases, evaluators=evaluators, **options)


def test_a_suite_with_no_evaluators_passes_only_unchanged_outputs(project):
    decision = router(project).check()
    assert (decision.verdict, decision.calls, decision.outputs.changed) == ("pass", 24, 0)
    decision = router(project, REROUTED).check()
    assert (decision.verdict, len(decision.rules[0].cases)) == ("review", 8)
    assert "route: lost_card → card_arrival, 4 cases" in report(decision)
    assert project.suite.gate().verdict == "review"


def test_every_comparison_groups_the_changes_with_no_extra_trials(project):
    schema = '[evaluators.shape]\nuse = "json_schema"\nvalue = { type = "object" }'
    rule = '[rules.shape]\nmetric = "shape"\nrequire = "always"'
    suite = router(project, f"{REROUTED}; {CHATTY}", evaluators=schema, tables=rule)
    decision = suite.check()
    groups = {group.description: len(group.cases) for group in decision.outputs.groups}
    assert groups == {
        "route: lost_card → card_arrival": 4,
        "route: refund → billing": 4,
        "reply: reworded": 12,
    }
    assert (decision.calls, decision.outputs.fields) == (24, {"reply": 12, "route": 8})
    assert "Your ticket" in decision.outputs.groups[-1].samples[0].candidate
    assert suite.compare("baseline", "candidate").outputs == decision.outputs


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ('route = rng.choice("ab") if input < 4 else route', "pass"),
        ('route = "other" if is_new and input == 5 else route', "review"),
        ('route = "other" if is_new and rng.random() < 0.4 else route', "review"),
        ('route = rng.choice("ab") if input == 5 else route; route = "c" if is_new and input == 5 else route', "review"),
        ('route = True if is_new else 1', "review"),
        ('assert not (is_new and input == 5)', "review"),
        ('assert input != 5', "review"),
        ('route = reply = "Sorry"', "review"),
        (CHATTY, "pass"),
        (f'{CHATTY}; route = "ok"', "review"),
        (f'{TICKET}; route = "ok"', "pass"),
        (f'{TICKET}; reply = reply.replace("We", "I") if is_new and input == 5 else reply', "review"),
        (f'{CHATTY}; reply = "" if is_new and input == 5 else reply', "review"),
    ],
)  # fmt: skip
def test_reruns_tell_a_change_from_noise(project, change, verdict):
    assert router(project, change, cases=40).check().verdict == verdict


@pytest.mark.parametrize(("changed", "verdict"), [(5, "review"), (None, "pass")])
def test_text_with_a_few_wordings_is_compared(project, changed, verdict):
    change = (
        f"reply = 'Ya lo tenemos.' if is_new and input == {changed} else reply; "
        "reply = rng.choice(['Hello! ', 'Hi there. ', 'Thanks. ']) + reply"
    )
    decision = router(project, change).check()
    assert decision.verdict == verdict
    assert not changed or decision.rules[0].cases == ["c5"]
    assert not changed or decision.outputs.groups[0].samples[0].case == "c5"


def test_a_time_that_has_moved_is_shown_with_its_real_values(project):
    agent = """
import time
def answer(input, params):
    days = 30 if params["side"] == "old" else 3
    return {"id": input, "expires": 1_000_000_000 + days * 86_400 + time.time() % 100}
"""
    cases = [{"id": f"c{n}", "input": n} for n in range(4)]
    suite = project.make(agent, cases, evaluators="")
    decision = suite.check()
    assert decision.verdict == "review"
    assert "1002592" in report(decision)
    assert suite.review.queue().items[0].cases[0].baseline.reason.startswith("expires = 100259")


def test_free_text_alone_cannot_be_told_and_the_report_shows_a_judge(project):
    agent = f"import random\ndef answer(input): return {PROSE}"
    decision = project.make(agent, [{"input": n} for n in range(6)], evaluators="").check()
    assert decision.verdict == "review"
    assert "cannot tell" in flat(report(decision))
    assert '[evaluators.better]\nuse = "pairwise"' in report(decision)


def test_a_pass_names_the_field_that_it_could_not_compare(project):
    assert "reply in 12 cases" in flat(report(router(project, CHATTY).check()))


def test_same_as_baseline_keeps_its_default_rule_beside_other_rules(project):
    rule = '[rules.quick]\nmetric = "latency"\nmax = 60'
    assert router(project, REROUTED, evaluators=SAME_ROUTE, tables=rule).check().verdict == "review"


@pytest.mark.parametrize(("rule", "verdict"), [("max_drop = 0.7", "pass"), ("max_drop = 0.5", "block"), ("min = 0.5", "block"), ('require = "always"', "block")])  # fmt: skip
def test_rules_on_the_share_of_changed_outputs(project, rule, verdict):
    rule = f'[rules.steady]\nmetric = "same_route"\n{rule}'
    assert router(project, REROUTED, evaluators=SAME_ROUTE, tables=rule).check().verdict == verdict


def test_a_field_that_no_output_has_is_not_unchanged(project):
    decision = router(project, REROUTED, evaluators=SAME_ROUTE.replace('"route"', '"rout"')).check()
    assert (decision.verdict, decision.rules[0].reason) == ("invalid", "no output has rout")


def test_groups_are_decided_together_and_hold_in_the_next_check(project):
    suite = router(project, REROUTED)
    suite.check()
    first, second = suite.review.queue().items[0].groups
    queue = suite.review.approve(group=first.group, **DECIDER)
    assert (queue.verdict, queue.items[0].groups) == ("review", [second])
    assert suite.check().verdict == "review"
    assert suite.review.approve(group=second.group, **DECIDER).verdict == "pass"
    assert suite.check().verdict == "pass"
    with pytest.raises(UsageError, match="no longer awaits a decision.*Mei approved"):
        suite.review.reject(group=second.group, **DECIDER)


def test_kept_outputs_grow_a_labelled_suite(project):
    suite = router(project, REROUTED)
    suite.check()
    groups = {group.description: group.group for group in suite.review.queue().items[0].groups}
    wrong, right = groups["route: lost_card → card_arrival"], groups["route: refund → billing"]
    queue = suite.review.reject(group=wrong, keep=True, **DECIDER)
    assert (queue.verdict, len(queue.entries), len(queue.items[0].cases)) == ("block", 2, 4)
    suite.review.approve(group=right, keep=True, **DECIDER)
    cases = [json.loads(line) for line in project.read("cases.jsonl").splitlines()]
    assert [case.get("expected_output") for case in cases[:3]] == [
        {"route": "lost_card"},
        {"route": "billing"},
        None,
    ]
    assert not suite.dataset.diff().amendments
    project.edit("agent.py", '"card_arrival"', '"lost_card"')
    assert suite.check().verdict == "pass"
    project.edit("agent.py", '"lost_card": "lost_card", "refund": "billing"', '"lost_card": "x"')
    assert suite.check().verdict == "block"


@pytest.mark.parametrize(("now", "before"), [('"new"', "route + str(input)"), (100, "500 + input")])
def test_a_stored_baseline_that_drifted_is_not_noise(project, now, before):
    suite = router(project, f'route = {now} if (HERE.parent / "drift").exists() else {before}')
    suite.run("baseline")
    (project.folder.parent / "drift").touch()
    decision = suite.check(reuse_baseline=True, max_calls=1000)
    assert decision.verdict == "review"
    assert "the baseline itself has changed" in decision.rules[0].reason


def test_a_baseline_without_outputs_is_refused_before_any_attempt(project):
    suite = router(project, REROUTED, evaluators=f'{SAME_ROUTE}\n[evaluators.t]\nuse = "no_leaks"')
    suite.export(file := project.folder / "old.csv", run=suite.run("baseline").run)
    calls = len(project.calls)
    with pytest.raises(UsageError, match="has only scores"):
        suite.check(str(file), "candidate")
    assert len(project.calls) == calls
    suite.run("candidate")
    assert suite.gate(str(file), "candidate").verdict == "invalid"


def test_a_function_may_name_the_baselines_output(project):
    checks = "def brief(output, baseline_output): return len(output['reply']) < 2 * len(baseline_output['reply'])"
    table = '[evaluators.brief]\nuse = "checks:brief"'
    for change, verdict in (("pass", "pass"), ("reply *= 1 + 2 * is_new", "block")):
        suite = router(project, change, evaluators=table, checks=checks)
        assert (suite.check().verdict, suite.gate().verdict) == (verdict, verdict)
    assert suite.run().finished


def test_conversations_are_compared_turn_by_turn(project):
    agent = (
        "def answer(input, params): return 'no' if (input, params['side']) == (2, 'new') else input"
    )
    cases = [{"turns": [{"input": n}, {"input": 2}, {"input": 9}]} for n in range(3, 6)]
    decision = project.make(agent, cases, evaluators="").check()
    assert decision.verdict == "review"
    assert [group.description for group in decision.outputs.groups] == ["turn 2: 2 → no"]


def test_a_log_is_merged_counted_redacted_and_sampled(project):
    rows = [
        {"id": n, "time": n, "channel": "app", "message": f"Write to a{n}@example.com about {n % 4}", "answer": n}
        for n in range(20)
    ]  # fmt: skip
    project.write("log.jsonl", "\n".join(map(json.dumps, [*rows, {"id": 99, "message": ""}])))
    options = "dataset", "import", "log.jsonl", "--log", "--redact", "--json", "--out"
    assert project.cli(*options, "all.jsonl").json["cases"] == 4
    case = json.loads(project.read("all.jsonl").splitlines()[0])
    assert case["input"] == "Write to [EMAIL_1] about 0"
    assert (case["metadata"], "expected_output" in case) == ({"channel": "app", "count": 5}, False)
    project.cli(*options, "some.jsonl", "--sample", 2)
    assert set(project.read("some.jsonl").splitlines()) < set(
        project.read("all.jsonl").splitlines()
    )


@pytest.mark.slow
def test_clinc150_without_labels(project, public_data):
    import intents

    intents.write_suite("clinc150", project.folder, unlabelled=300)
    decision = project.suite.check()
    before, after = (project.suite.rows(side) for side in ("baseline", "candidate"))
    pairs = ((old["output"], new["output"]) for old, new in zip(before, after, strict=True))
    counted = Counter(pair for pair in pairs if pair[0] != pair[1])
    assert decision.verdict == "review"
    assert {(g.baseline, g.candidate): len(g.cases) for g in decision.outputs.groups} == counted
    groups = project.suite.review.queue().items[0].groups
    assert sorted(len(group.cases) for group in groups) == sorted(counted.values())


@pytest.mark.parametrize(("odd_sides", "verdict"), [("new new", "review"), ("old new", "pass")])
def test_rare_changes_in_many_cases_count_only_if_they_are_on_one_side(project, odd_sides, verdict):
    agent = f"""
    def answer(input, params):
        is_first = called((input, params["side"])) == 1
        is_odd = is_first and input < 14 and params["side"] == {odd_sides.split()}[input % 2]
        return "other" if is_odd else f"route {{input % 5}}"
    """
    decision = project.make(agent, [{"input": n} for n in range(40)], evaluators="").check()
    assert decision.verdict == verdict
    assert ("now and then" in decision.rules[0].reason) == (verdict == "review")


def unlabelled(project, agent, cases=12):
    cases = [{"id": f"c{n}", "input": f"question {n}"} for n in range(cases)]
    return project.make(f"import random, uuid\n{agent}", cases, evaluators="")


def test_a_field_that_only_repeats_the_input_is_nothing_to_compare(project):
    agent = f"def answer(input): return dict(question=input, reply={PROSE})"
    rule = unlabelled(project, agent).check().rules[0]
    assert (rule.verdict, "cannot tell" in rule.reason) == ("review", True)


def test_the_cases_that_have_only_free_text_do_not_pass_on_the_others(project):
    agent = f'def answer(input): return {PROSE} if input[-1] in "123" else input[-1]'
    rule = unlabelled(project, agent, cases=10).check().rules[0]
    assert (rule.verdict, "anything changed in 3 cases" in rule.reason) == ("review", True)


def test_an_object_that_is_keyed_by_new_ids_cannot_be_compared(project):
    agent = 'def answer(input, params): return {"order": input[-1], "refunds": {uuid.uuid4().hex: len(params["side"])}}'
    rule = unlabelled(project, agent).check().rules[0]
    assert (rule.verdict, "keys that no other has" in rule.reason) == ("review", True)


@pytest.mark.parametrize("failure", ['raise KeyError("API_KEY")', 'route = "sorry"'])
@pytest.mark.parametrize("good_trials", [1, 2])
def test_reruns_that_fail_on_both_sides_do_not_turn_a_change_into_noise(
    project, failure, good_trials
):
    change = f"""route = "other" if is_new and input == 5 else route
    if called((input, is_new, "key")) > {good_trials}: {failure}"""
    assert router(project, change).check().verdict == "review"


def test_keep_leaves_out_free_text_that_changed_with_a_value(project):
    suite = router(project, f'{REROUTED}; reply = f"This goes to the team for {{route}}."')
    suite.check()
    group = suite.review.queue().items[0].groups[0]
    suite.review.reject(group=group.group, keep=True, **DECIDER)
    cases = map(json.loads, project.read("cases.jsonl").splitlines())
    kept = [case["expected_output"] for case in cases if "expected_output" in case]
    assert [list(expected) for expected in kept] == [["route"]] * 4


def test_a_choice_among_the_inputs_is_an_answer_to_compare(project):
    cases = [{"id": f"c{n}", "input": {"n": n, "teams": ["a", "b", "c"]}} for n in range(6)]
    agent = 'import uuid\ndef answer(input): return {"team": input["teams"][input["n"] % 3], "why": f"It is like {uuid.uuid4()} was"}'
    assert project.make(agent, cases, evaluators="").check().verdict == "pass"


@pytest.mark.parametrize(
    ("old", "new", "settings", "group"),
    [
        ("0.3", "0.1 + 0.2", "", None),
        ("""'{"a": 1, "b": 2}'""", """'{"b": 2,"a": 1.0}'""", "", None),
        ("""'{"a": "x"}'""", """'{"a": "y"}'""", "", "value.a: x → y"),
        ("[1, 2]", "[2, 1]", "", "value: [1, 2] → [2, 1]"),
        ("[1, 2]", "[2, 1]", "ignore_order = true", None),
        ("{'a': 1}", "{'a': 2}", 'ignore = ["value.a"]', None),
        ("{'a': 1}", "{'a': 1, 'id': uuid.uuid4().hex}", "", "value.id: a new field"),
        ("input / 20 + 0.01", "input / 20 + 0.02", "", "value: another number"),
    ],
)
def test_equal_values_are_equal_and_like_changes_are_one_group(project, old, new, settings, group):
    agent = f"""
    import uuid
    def answer(input, params):
        return {{"case": input, "value": {old} if params["side"] == "old" else {new}}}
    """
    cases = [{"id": f"c{n}", "input": n} for n in range(12)]
    table = f'[evaluators.outputs]\nuse = "same_as_baseline"\n{settings}'
    decision = project.make(agent, cases, evaluators=table).check()
    assert (decision.verdict, decision.stopped) == ("review" if group else "pass", None)
    assert [each.description for each in decision.outputs.groups] == ([group] if group else [])
    groups = [each for item in project.suite.review.queue().items for each in item.groups]
    assert [each.description for each in groups] == ([group] if group else [])


def test_an_error_text_in_place_of_prose_is_seen_although_no_model_call_is(project):
    agent = """
    import random
    WORDS = "sure well here then fine dear done see please today order soon".split()
    def answer(input, params):
        prose = " ".join(random.choices(WORDS, k=12))
        sorry = f"Sorry, something went wrong. Reference {random.choice(WORDS)}{random.random()}"
        return {"route": input % 3, "reply": prose if params["side"] == "old" else sorry}
    """
    cases = [{"id": f"c{n}", "input": n + 10} for n in range(12)]
    decision = project.make(agent, cases, evaluators="").check()
    assert "each side's texts are more like each other" in decision.causes[0].reason
