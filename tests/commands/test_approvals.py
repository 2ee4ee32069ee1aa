"""An approval covers the cases, the content and the kind of finding that its author saw."""

import json
import shutil

import pytest
from support.project import echo_cases, flat, report

from samecase.content import digest

pytestmark = pytest.mark.one_process

# The variable stands for the provider: it changes the outputs, and not the fingerprint.
AGENT = """
import json, os, random, samecase
def answer(input, params):
    reply = json.loads(os.environ["REPLIES"]).get(str(input)) if params["side"] == "new" else None
    if reply == "down":
        raise samecase.Unavailable("down")
    if reply == "flaky":
        return "flaky" if called(f"flaky {input}") == 1 else input
    return f"reworded {random.random()}" if reply == "varies" else reply or input
"""
RULES = {
    "tolerance": "max_drop = 0.0",
    "no_regression": 'require = "no_regression"',
    "always": 'require = "always"',
    "limit": "min = 0.95",
}
WHO = {"reason": "It means the same", "by": "Mei"}


@pytest.fixture
def replies(monkeypatch):
    def set_replies(**by_case):
        monkeypatch.setenv("REPLIES", json.dumps({id[1:]: reply for id, reply in by_case.items()}))

    set_replies(c1="other")
    return set_replies


def make(project, rule, on_fail="review", more="", cases=8):
    tables = (
        f'[run]\nretries = 0\n[rules.r]\nmetric = "correct"\non_fail = "{on_fail}"\n{rule}\n{more}'
    )
    return project.make(AGENT, cases, tables)


def in_ci(project, **options):
    shutil.rmtree(project.folder / ".samecase")
    return project.suite.check(**options)


@pytest.mark.parametrize("on_fail", ["review", "block"])
@pytest.mark.parametrize("rule", RULES)
def test_it_holds_for_what_was_seen_and_for_nothing_more(project, replies, rule, on_fail):
    suite = make(project, RULES[rule], on_fail)
    assert suite.check().verdict == on_fail
    assert suite.review.approve(rule="r", **WHO).verdict == "pass"
    assert in_ci(project).verdict == "pass"

    replies(c1="another output")
    assert "was for another output of c1" in in_ci(project).rules[0].reason
    replies(c1="other", c2="other")
    assert in_ci(project).verdict == on_fail
    replies(c1="other", c99="other")
    cases = echo_cases(8)
    project.cases([*cases, {"id": "later", "input": 99, "expected_output": 99}])
    assert in_ci(project).verdict == on_fail
    cases[1] |= {"input": 99, "expected_output": 99}
    project.cases(cases)
    assert in_ci(project).verdict == on_fail


@pytest.mark.parametrize("rule", RULES)
def test_it_does_not_cover_a_larger_selection(project, replies, rule):
    replies(**{f"c{n}": "other" for n in range(8)})
    suite = make(project, RULES[rule])
    suite.check(cases=["c1"])
    assert suite.review.approve(**WHO).verdict == "pass"
    assert suite.check().verdict == "review"


def test_it_does_not_cover_another_slice(project, replies):
    cases = [case | {"metadata": {"team": case["input"] % 2}} for case in echo_cases(8)]
    suite = make(project, 'max_drop = 0.2\nby = "team"', cases=cases)
    suite.check()
    assert suite.review.approve(**WHO).verdict == "pass"
    replies(c2="other")
    assert [rule.slice for rule in in_ci(project).causes] == [{"team": 0}]


def test_it_does_not_cover_an_outage(project, replies):
    suite = make(project, RULES["always"], more='on_error = "review"')
    replies(c1="down")
    suite.check()
    assert suite.review.approve(**WHO).verdict == "pass"
    replies(**{f"c{n}": "down" for n in range(8)})
    assert in_ci(project).verdict == "review"
    replies(c1="other")
    assert in_ci(project).verdict == "review"


def test_an_override_does_not_hide_a_missing_score(project, replies):
    suite = make(project, RULES["always"], "block")
    replies(c1="other", c2="down")
    assert suite.check().verdict == "block"
    assert suite.review.approve(rule="r", **WHO).verdict == "invalid"


def test_a_case_that_only_flips_by_chance_needs_no_second_approval(project, replies):
    suite = make(project, RULES["tolerance"], "block")
    suite.check()
    suite.review.approve(rule="r", **WHO)
    replies(c1="other", c2="flaky")
    assert in_ci(project).verdict == "pass"


@pytest.mark.parametrize("rule", ["no_regression", "always"])
@pytest.mark.sample
def test_an_output_that_varies_stays_approved_and_the_report_shows_both(project, replies, rule):
    replies(c1="varies")
    suite = make(project, RULES[rule])
    approved = project.trial(suite.check().candidate.run, "c1").trial.output
    suite.review.approve("c1", **WHO)
    decision = in_ci(project)
    now = project.trial(decision.candidate.run, "c1").trial.output
    assert decision.verdict == "pass"
    assert f'"{approved}" was approved, and now it is "{now}"' in flat(report(decision))
    replies(c1="Sorry, something went wrong")
    assert in_ci(project).verdict == "review"


def test_the_ledger_gets_no_steady_output_and_no_personal_data(project, replies):
    suite = make(
        project,
        RULES["no_regression"],
        more='[rules.floor]\nmetric = "correct"\nrequire = "always"',
    )
    replies(c1="Write to mei.lin@example.com")
    suite.check()
    suite.review.approve(rule="floor", **WHO)
    (entry,) = (project.folder / "samecase-ledger").iterdir()
    assert "mei.lin" not in entry.read_text()


def as_released(project):
    """Writes the review again as format 1, which has nothing of what was seen."""
    (path,) = (project.folder / "samecase-ledger").glob("*-review-*")
    fields = json.loads(path.read_text()) | {"format": 1}
    del fields["seen"]
    path.unlink()
    path.with_name(f"{path.name[:-17]}{digest(fields)[:12]}.json").write_text(json.dumps(fields))


@pytest.mark.parametrize("rule", RULES)
def test_a_released_approval_holds_for_the_cases_as_recorded_before_it(project, replies, rule):
    suite = make(project, RULES[rule])
    suite.record("first")
    suite.check()
    suite.review.approve(**WHO)
    as_released(project)
    assert in_ci(project).verdict == "pass"
    replies(c1="other", c99="other")
    project.cases([*echo_cases(8), {"id": "later", "input": 99, "expected_output": 99}])
    suite.record("one more")
    assert in_ci(project).verdict == "review"
