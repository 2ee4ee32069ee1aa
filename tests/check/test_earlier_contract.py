"""A change is judged by the contract before it too, and its new cases must pass."""

import pytest
from support.project import EQUALS, echo_cases, flat, report
from support.provider import Reply

from samecase.model.runs import FRESH_REPLIES

MEI = {"reason": "It is meant", "by": "Mei"}
WORKING = "def answer(input): return input"
BROKEN = "def answer(input): return input if input % 4 else -1"
RULE = '[rules.most]\nmetric = "correct"\nmax_drop = 0.1'
CHECKS = """
LENIENT = (pathlib.Path(__file__).parent / "lenient.txt").read_text() == "yes"
def fine(output): return LENIENT or output >= 0
"""
FINE = '[evaluators.fine]\nuse = "checks:fine"'
OTHER = '[evaluators.other]\nuse = "regex"\nvalue = "."'


def held(decision):
    return [rule.rule for rule in decision.rules if rule.verdict != "pass"]


def without_cases(project):
    project.cases(case for case in echo_cases(12) if case["input"] % 4)


def relabelled(project):
    project.cases(c | ({} if c["input"] % 4 else {"expected_output": -1}) for c in echo_cases(12))


def looser_rule(project):
    project.edit("samecase.toml", "0.1", "0.5")


def first_rule(project):
    project.edit("samecase.toml", EQUALS, EQUALS + RULE.replace("0.1", "0.5"))


def without_the_evaluator(project):
    project.edit("samecase.toml", FINE, OTHER)
    (project.folder / "checks.py").unlink()


def kinder_evaluator(project):
    project.edit("checks.py", "output >= 0", "output >= -1")


def kinder_data(project):
    project.write("lenient.txt", "yes")


LOOSENINGS = {
    without_cases: EQUALS + RULE,
    relabelled: EQUALS + RULE,
    looser_rule: EQUALS + RULE,
    first_rule: EQUALS,
    without_the_evaluator: FINE,
    kinder_evaluator: FINE,
    kinder_data: FINE,
}


def on_a_branch(project, evaluators):
    project.write("lenient.txt", "no")
    project.make(WORKING, 12, evaluators=evaluators, variants="", checks=CHECKS)
    project.commit()
    project.git("switch", "-c", "change")


@pytest.mark.parametrize("loosen", LOOSENINGS, ids=lambda loosen: loosen.__name__)
@pytest.mark.slow_rows
def test_a_change_that_passes_only_by_loosening_needs_a_person(project, loosen):
    on_a_branch(project, LOOSENINGS[loosen])
    project.code("agent.py", BROKEN)
    loosen(project)
    decision = project.suite.check()
    assert held(decision) == ["contract"], report(decision)
    assert "gives block: 3 of 12 cases got worse" in decision.causes[0].reason
    assert len(project.suite.runs()) == 2
    assert project.suite.review.approve(**MEI).verdict == "pass"


@pytest.mark.parametrize("loosen", [without_cases, without_the_evaluator], ids=lambda f: f.__name__)
def test_loosening_that_hides_nothing_passes(project, loosen):
    on_a_branch(project, LOOSENINGS[loosen])
    project.code("agent.py", "def answer(input): return input + 0")
    loosen(project)
    decision = project.suite.check()
    assert decision.verdict == "pass", report(decision)


def test_a_first_evaluator_does_not_hide_a_changed_output(project):
    on_a_branch(project, "")
    project.code("agent.py", BROKEN)
    project.write("samecase.toml", project.read("samecase.toml") + OTHER)
    decision = project.suite.check()
    assert held(decision) == ["contract"]
    assert "`outputs` and `expected` no longer run" in flat(report(decision))


def test_a_guard_is_off_only_once_that_is_merged(project):
    on_a_branch(project, EQUALS + RULE)
    project.suite.record("The first cases", by="Mei")
    project.write("samecase.toml", project.read("samecase.toml") + "\n[guards]\ncrashes = false")
    (amendment,) = project.suite.record("It may crash", by="Mei").amendments
    assert str(amendment) == "settings guards loosened (crashes switched off)"
    commit = project.commit()
    project.code("agent.py", "def answer(input): return input if input else 1 / 0")
    assert held(project.suite.check()) == ["crashes"]
    assert project.suite.check(f"git:{commit}", "candidate").verdict == "pass"


@pytest.mark.parametrize(
    ("new", "rules"),
    [
        ({"expected_output": 0}, ["new_cases"]),
        ({"expected_output": 0, "metadata": {"known_failure": True}}, []),
        ({"expected_output": 99}, []),
    ],
)
def test_a_new_case_must_pass(project, new, rules):
    on_a_branch(project, EQUALS)
    project.cases([*echo_cases(12), {"id": "incident", "input": 99, **new}])
    decision = project.suite.check()
    assert held(decision) == rules
    assert not rules or decision.causes[0].cases == ["incident"]


def test_a_new_case_gets_other_replies_before_it_counts_as_failing(project, provider):
    provider.play(Reply("wrong"), Reply("right"))
    agent = """
    from openai import OpenAI
    def answer(input):
        messages = [{"role": "user", "content": "?"}]
        is_new = input == "new"
        return OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content if is_new else input
    """
    project.make(agent, 4, variants="")
    project.commit()
    project.cases([*echo_cases(4), {"id": "new", "input": "new", "expected_output": "right"}])
    decision = project.suite.check()
    assert decision.verdict == "pass"
    trials = [each.trial for each in project.suite.details(decision.candidate.run, "new")[0].trials]
    assert {trial.output for trial in trials if trial.number < FRESH_REPLIES} == {"wrong"}
