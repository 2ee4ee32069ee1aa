import shutil

import pytest
from support.project import flat, report

from samecase import UsageError

pytestmark = pytest.mark.one_process

AGENT = 'def answer(input, params): return "错" if params["side"] == "new" and input in (1, 2) else input'
ASKS = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\non_fail = "review"'
FLOOR = '[rules.floor]\nmetric = "correct"\nrequire = "always"'
WHO = {"reason": "措辞不同，意思一样", "by": "QA"}


@pytest.mark.sample
def test_each_case_needs_its_own_approval_which_holds_in_ci_until_the_agent_changes(project):
    suite = project.make(AGENT, tables=ASKS)
    assert suite.check().verdict == "review"
    listed = project.cli("review").out
    assert (
        "c1: 1" in listed,
        "1" in (line := listed.split("candidate\n")[1].splitlines()[0]),
        "错" in line,
    ) == (True,) * 3
    assert project.cli("review", "approve", "c1", "--reason", "ok").code == 2
    queue = suite.review.approve("c1", **WHO)
    assert (queue.verdict, [c.case for c in queue.items[0].cases]) == ("review", ["c2"])
    assert (
        project.cli("review", "--json", "approve", "c2", "--reason", "ok", "--by", "QA").json[
            "verdict"
        ]
        == "pass"
    )

    shutil.rmtree(project.folder / ".samecase")
    decision = suite.check()
    assert report(decision).startswith("PASS  This change may ship.\nwhy  holds: approved by QA")
    project.edit("agent.py", '"错"', '"误"')
    assert suite.check().verdict == "review"


def test_a_rejection_blocks_and_can_be_taken_back(project):
    suite = project.make(AGENT, tables=ASKS)
    suite.check()
    assert suite.review.reject("c1", **WHO).verdict == "block"
    assert suite.check().verdict == "block"
    assert suite.review.approve("c1", **WHO).verdict == "review"
    assert suite.review.approve(**WHO).verdict == "pass"


def test_a_floor_is_overridden_only_by_name_and_the_report_says_so(project):
    suite = project.make(AGENT, tables=FLOOR)
    assert suite.check().verdict == "block"
    for case in (None, "c1"):
        with pytest.raises(UsageError, match="--rule floor"):
            suite.review.approve(case, **WHO)
    assert suite.review.approve("c1", rule="floor", **WHO).verdict == "block"
    suite.review.approve(rule="floor", **WHO)
    decision = suite.check()
    assert (decision.verdict, "floor overridden" in decision.conditions) == ("pass", True)
    assert report(decision).startswith("PASS  This change may ship.\nwhy  floor: OVERRIDDEN by QA")


def test_an_override_lifts_no_other_rule(project):
    suite = project.make(AGENT, tables=f'{FLOOR}\n[rules.mean]\nmetric = "correct"\nmax_drop = 0.0')
    suite.check()
    suite.review.approve(rule="floor", **WHO)
    assert [rule.verdict for rule in suite.check().rules[:2]] == ["pass", "block"]


def test_an_invalid_evaluation_cannot_be_approved(project):
    agent = "import samecase\ndef answer(): raise samecase.Unavailable('down')"
    suite = project.make(agent, tables=f"[run]\nretries = 0\n{FLOOR}")
    assert suite.check().verdict == "invalid"
    with pytest.raises(UsageError, match="cannot be approved"):
        suite.review.approve(rule="floor", **WHO)


def test_the_queue_does_not_pass_off_an_approved_baselines_missing_output_as_null(project):
    suite = project.make(AGENT, tables=ASKS)
    suite.run("baseline")
    suite.approve_baseline("baseline", reason="it shipped")
    shutil.rmtree(project.folder / ".samecase")
    suite.check("approved", "candidate")
    assert "no output 错 score 1: as approved" in flat(report(suite.review.queue()))
