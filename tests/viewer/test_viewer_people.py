"""Several people, tabs and checks at once: nobody's work is lost, and no page is out of date."""

import html
import json
import re
import shutil

import pytest
from support.project import echo_cases
from support.provider import Reply
from support.viewer import get

pytestmark = pytest.mark.one_process

AGENT = "def answer(input, params): return 'no' if params['side'] == 'new' and input < 4 else input"
ASKS = """
[run]
deterministic = true
[rules.holds]
metric = "correct"
on_fail = "review"
"""
EACH_CASE = f'{ASKS}require = "no_regression"'
EACH_SLICE = f'{ASKS}by = "kind"\nmax_drop = 0.1'
CASES = [c | {"metadata": {"kind": ["偶", "odd"][c["input"] % 2]}} for c in echo_cases(8)]
JUDGE = '[evaluators.correct]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = "Is it kind?"'


def forms(page):
    """The hidden fields of each form that writes."""
    field = re.compile(r'type="hidden" name="(\w+)" value="([^"]*)"')
    parts = page.html.split('method="post"')[1:]
    return [{name: html.unescape(value) for name, value in field.findall(p)} for p in parts]


def decide(address, form, decision, by="Mei"):
    answer = {"decision": decision, "reason": "Seen", "by": by}
    return get(address, "/review", {"Origin": address}, form | answer)


def label(address, by, verdict):
    """Labels the next output as that person. Gives its case, or None when none is left."""
    if not forms(page := get(address, "/label", by=by)):
        return None
    level = re.search(rf'value="(\d)" [^>]*><kbd>\d</kbd> {verdict}', page.html)[1]
    form = forms(page)[0] | {"level": level, "by": by}
    assert get(address, "/label", {"Origin": address}, form).status == 200
    return json.loads(form["case"])


def label_all(address, by, verdict):
    return list(iter(lambda: label(address, by, verdict), None))


@pytest.fixture
def judged(project, provider):
    def judge(body):
        verdict = "fail" if '"no"' in body["messages"][-1]["content"] else "pass"
        return Reply(arguments={"rubric": {"reasoning": "So.", "verdict": verdict}})

    provider.script = judge
    suite = project.make(AGENT, CASES, EACH_CASE, evaluators=JUDGE)
    assert suite.check().verdict == "review"
    return suite


def test_each_persons_labels_are_kept_and_their_agreement_is_reported(judged, address):
    meis, lis = (
        label_all(address, "美", "pass"),
        [label(address, "Li", v) for v in ("pass", "fail")],
    )
    assert len(set(meis)) == len(meis) == 8
    page = get(address, "/label", by="美")
    assert "agree on 1 of the 2 outputs" in page.text
    assert f"{lis[1]} 美: pass, Li: fail" in page.text
    people = judged.judge.calibrate().people
    assert (people.agreed, people.outputs) == (1, 2)
    assert json.loads(forms(get(address, "/label", by="美", again=1))[0]["case"]) == meis[-1]


def test_only_the_page_that_showed_a_label_replaces_it(judged, address):
    def send(form, level):
        return get(address, "/label", {"Origin": address}, form | {"level": level, "by": "Mei"})

    fresh = forms(get(address, "/label", by="Mei"))[0]
    assert [send(fresh, level).status for level in (0, 0, 1)] == [200, 200, 409]
    correction = forms(get(address, "/label", by="Mei", again=1))[0]
    assert [send(correction, level).status for level in (1, 0)] == [200, 409]


def test_a_group_that_grew_since_it_was_shown_is_not_decided(project, address):
    agent = "def answer(params): return {'route': params['side']}"
    suite = project.make(
        agent, [{"input": n} for n in range(3)], "[run]\ndeterministic = true", evaluators=""
    )
    suite.check()
    suite.review.approve(suite.review.queue().items[0].cases[0].case, reason="Fine", by="Li")
    group = forms(get(address, "/review"))[0]
    suite.review.undo()
    assert "more cases than the page showed" in decide(address, group, "approve").text


def test_going_back_shows_each_earlier_label_in_turn(judged, address):
    first, second = label(address, "Mei", "fail"), label(address, "Mei", "pass")
    as_mei = {"Cookie": "samecase-name=Mei"}
    page = get(address, "/label", as_mei)
    for case, verdict in ((second, "pass"), (first, "fail")):
        page = get(address, page.link("u Correct"), as_mei)
        assert json.loads(forms(page)[0]["case"]) == case
        assert f"{verdict} (your label)" in page.text


def test_neither_an_approval_nor_a_second_check_changes_the_labels(judged, address):
    label_all(address, "Mei", "fail")
    before = judged.judge.calibrate().confusion
    assert before == {"fail": {"pass": 4, "fail": 4}}
    judged.review.approve("c0", reason="Fine", by="Mei")
    judged.check()
    assert label_all(address, "Mei", "pass") == []
    assert judged.judge.calibrate().confusion == before


def test_calibration_takes_the_labels_of_todays_rubric(judged, project, address):
    label_all(address, "Mei", "fail")
    project.edit("samecase.toml", "Is it kind?", "Is it polite?")
    judged.check()
    assert len(label_all(address, "Mei", "pass")) == 8
    assert judged.judge.calibrate().confusion == {"pass": {"pass": 4, "fail": 4}}


def test_after_every_case_of_a_judge_that_failed_calibration_the_page_says_what_is_left(
    judged, address
):
    label_all(address, "Mei", "fail")
    assert not judged.judge.calibrate().accepted
    page = get(address, "/review")
    while cases := [form for form in forms(page) if form["case"] != '""']:
        page = decide(address, cases[0], "approve")
    assert (page.verdict, "No single case is left to decide" in page.text) == ("review", True)
    for form in forms(page):
        decide(address, form, "approve")
    assert judged.gate().verdict == "pass"


def test_the_second_decision_on_a_case_is_told_of_the_first(project, address):
    project.make(AGENT, CASES, EACH_CASE).check()
    form = forms(get(address, "/review"))[0]
    first = decide(address, form, "approve")
    assert "Mei approved" in first.text
    assert [json.loads(left["case"]) for left in forms(first)] == ["c1", "c2", "c3", ""]
    second = decide(address, form, "reject", by="Li")
    assert (second.status, "Mei approved holds on c0: Seen" in second.text) == (400, True)
    assert len(list((project.folder / "samecase-ledger").glob("*.json"))) == 1


def test_a_blank_reason_is_explained_without_command_line_flags(project, address):
    project.make(AGENT, CASES, EACH_CASE).check()
    form = forms(get(address, "/review"))[0] | {"decision": "approve", "reason": " ", "by": "Mei"}
    page = get(address, "/review", {"Origin": address}, form)
    assert "A decision needs a reason and your name" in page.text
    assert "--reason" not in page.text


def test_a_rejection_names_its_case_and_keeps_the_others_in_view(project, address):
    project.make(AGENT, CASES, EACH_CASE).check()
    page = decide(address, forms(get(address, "/review"))[0], "reject")
    assert (page.verdict, bool(re.search("Mei rejected .*c0", page.text))) == ("block", True)
    assert {"c1", "c2", "c3"} <= {json.loads(form["case"]) for form in forms(page)}


def test_approving_a_slice_leaves_the_other(project, address):
    suite = project.make(AGENT, CASES, EACH_SLICE)
    suite.check()
    every = forms(get(address, "/review"))
    cases = [form["case"] for form in every if form["case"] != '""']
    assert len(cases) == len(set(cases)) == 4
    decide(address, next(form for form in every if "odd" in form["slice"]), "approve")
    verdicts = {rule.slice["kind"]: rule.verdict for rule in suite.gate().rules if rule.slice}
    assert verdicts == {"odd": "pass", "偶": "review"}


def test_the_pages_follow_the_ledger_and_the_rules(project, address, tmp_path):
    def verdicts():
        return {get(address, path).verdict for path in ("/", "/compare", "/review")}

    suite = project.make(AGENT, CASES, EACH_CASE)
    suite.check()
    suite.review.approve(reason="Fine", by="Mei")
    assert verdicts() == {"pass"}
    shutil.move(project.folder / "samecase-ledger", tmp_path / "away")
    assert verdicts() == {"review"}
    project.edit("samecase.toml", 'on_fail = "review"', "")
    assert verdicts() == {"block"} == {suite.gate().verdict}


def test_a_decision_in_an_old_tab_leaves_the_newer_check_the_latest(project, address):
    suite = project.make(AGENT, CASES, EACH_CASE)
    old, whole_rule = suite.check().check, forms(get(address, "/review"))[-1]
    project.edit("agent.py", "input < 4", "input < 5")
    new = suite.check().check
    page = decide(address, whole_rule, "approve")
    assert f"This is check {old}. There is a newer one: check {new}" in page.text
    assert (get(address, "/").verdict, suite.gate().check) == ("review", new)


def test_each_page_names_its_check_and_leads_to_a_newer_one(project, address):
    suite = project.make(AGENT, CASES, EACH_CASE)
    old, verdict = suite.check().check, get(address, "/compare")
    tabs = [verdict.link(words) for words in ("Decide", "Every case", "c0")]
    tabs.append(get(address, tabs[0]).link("← Comparison"))
    for tab in tabs:
        assert f"Check {old}" in get(address, tab).text, tab
        assert "newer" not in get(address, tab).text, tab
    new = suite.check().check
    for tab in tabs:
        assert f"There is a newer one: check {new}" in get(address, tab).text, tab


def test_a_cases_history_has_its_old_and_new_values(project, address):
    suite = project.make(AGENT, CASES, EACH_CASE)
    suite.record("The first cases", by="Mei")
    project.commit()
    project.cases([CASES[0] | {"expected_output": "零"}, *CASES[2:]])
    suite.record("Corrected", by="Li")
    dataset = get(address, "/dataset")
    changed = get(address, dataset.link("c0")).text
    assert re.search(
        'Corrected.*"expected_output": "零".*first cases.*"expected_output": 0', changed
    )
    assert re.search('removed.*"input": 1', get(address, dataset.link("c1")).text)
