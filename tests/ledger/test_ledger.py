import json
import shutil

import pytest
from support.project import echo_cases, flat, report

from samecase import UsageError

pytestmark = pytest.mark.one_process

BREAKS_C1 = """
def answer(input, params):
    called(params["side"])
    return "wrong" if params["side"] == "new" and input == 1 else input
"""
RULE = """
[rules.accuracy]
metric = "correct"
max_drop = 0.0
"""


def relabel(project):
    project.edit("cases.jsonl", '"expected_output": 1', '"expected_output": "wrong"')


def delete(project):
    project.cases([case for case in echo_cases(4) if case["id"] != "c1"])


def loosen(project):
    project.edit("samecase.toml", "max_drop = 0.0", "max_drop = 0.5")


def ledger(project):
    return sorted((project.folder / "samecase-ledger").iterdir())


@pytest.mark.parametrize(
    ("cheat", "named"),
    [
        (delete, "case c1 removed"),
        (relabel, "case c1 relabelled (expectation)"),
        (loosen, "rule accuracy loosened (max_drop 0.0 → 0.5)"),
    ],
)
def test_editing_the_exam_takes_a_reason_that_the_report_then_shows(project, cheat, named):
    suite = project.make(BREAKS_C1, tables=RULE)
    suite.record("the first cases", by="A")
    assert suite.check(locked=True).verdict == "block"
    cheat(project)
    calls = len(project.calls)
    refused = project.cli("check", "--locked")
    assert (refused.code, named in refused.err, len(project.calls)) == (2, True, calls)

    assert project.cli("record", "--reason", "政策已变更", "--by", "B").code == 0
    decision = suite.check(locked=True)
    assert decision.verdict == "pass"
    assert [(str(a), a.reason, a.by) for a in decision.amendments] == [(named, "政策已变更", "B")]
    assert "政策已变更" in report(decision)


def test_locked_needs_a_ledger(project):
    with pytest.raises(UsageError, match="nothing is recorded"):
        project.make().check(locked=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("checks.py", "output == expected_output", "True", "evaluator code own changed"),
        ("samecase.toml", "[run]", "[run]\ndeterministic = true", "settings run changed"),
        ("samecase.toml", "max_drop = 0.0", 'max_drop = 0.0\non_fail = "warn"', "loosened"),
        ("samecase.toml", "max_drop = 0.0", "max_drop = 0.0\nmin = 0.1", "tightened"),
        ("samecase.toml", RULE, "", "rule accuracy removed"),
        ("cases.jsonl", '"id": "c1"', '"id": "c1", "metadata": {"a": 1}', r"relabelled \(metadata"),
    ],
)
def test_every_other_way_to_an_easier_exam_is_named(project, file, old, new, named):
    suite = project.make(
        tables=f'[run]\n[evaluators.own]\nuse = "checks:own"\n{RULE}',
        checks="def own(output, expected_output): return output == expected_output",
    )
    suite.record("begin")
    project.edit(file, old, new)
    with pytest.raises(UsageError, match=named):
        suite.check(locked=True)


def test_order_and_transport_settings_are_no_change(project):
    suite = project.make(tables="[run]")
    suite.record("begin")
    project.cases(echo_cases(4)[::-1])
    project.edit("samecase.toml", "[run]", "[run]\nconcurrency = 2")
    assert suite.record("nothing").entry is None


def test_what_eases_the_exam_comes_first_and_no_text_is_kept(project):
    suite = project.make(tables=RULE)
    suite.record("begin")
    project.cases([*echo_cases(3), {"id": "a", "input": "机密问题", "expected_output": "机密答案"}])
    loosen(project)
    assert [a.how for a in suite.record("more").amendments] == ["loosened", "removed", "added"]
    assert not any("机密" in path.read_text() for path in ledger(project))
    assert [entry.reason for entry in suite.dataset.log("c3").entries] == ["more", "begin"]
    first = suite.dataset.log().entries[-1].entry
    assert len(suite.dataset.diff(first).amendments) == 3
    assert suite.dataset.diff().amendments == []


def test_an_edited_or_newer_entry_is_refused(project):
    suite = project.make()
    suite.record("begin")
    (entry,) = ledger(project)
    text = entry.read_text()
    entry.write_bytes(json.dumps(json.loads(text), indent=4).replace("\n", "\r\n").encode())
    assert suite.check(locked=True).verdict == "pass"
    entry.write_text(text.replace("begin", "other"))
    with pytest.raises(UsageError, match="does not match its name"):
        suite.check(locked=True)
    entry.write_text(text.replace('"format": 1', '"format": 99'))
    with pytest.raises(UsageError, match="Upgrade samecase"):
        suite.check(locked=True)


@pytest.mark.sample
def test_two_branches_that_both_record_merge(project):
    suite = project.make(cases=12, tables=RULE)
    suite.record("begin")
    project.commit()
    project.git("checkout", "-b", "other")
    delete_last = project.read("cases.jsonl").splitlines(keepends=True)[:-1]
    project.write("cases.jsonl", "".join(delete_last))
    suite.record("obsolete")
    project.commit()
    project.git("checkout", "main")
    loosen(project)
    suite.record("too strict")
    project.commit()
    project.git("merge", "other", "-m", "Merge")
    assert [a.reason for a in suite.check(locked=True).amendments] == ["too strict", "obsolete"]


def test_against_a_commit_changes_show_with_or_without_a_ledger(project):
    suite = project.make(variants="")
    project.commit()
    delete(project)
    decision = suite.check()
    assert [(str(a), a.reason) for a in decision.amendments] == [("case c1 removed", None)]
    assert "no reason is recorded" in report(decision)


@pytest.mark.parametrize("options", [{"variants": ""}, {}])
def test_starting_the_ledger_afresh_does_not_wipe_the_slate(project, options):
    suite = project.make(**options)
    suite.record("begin")
    project.commit()
    project.git("checkout", "-q", "-b", "change")
    shutil.rmtree(project.folder / "samecase-ledger")
    delete(project)
    suite.record("begin again")
    project.commit()
    with pytest.raises(UsageError, match="lacks entries that commit"):
        suite.check(locked=True)


def test_an_approval_hides_no_change_until_it_is_merged(project):
    suite = project.make(BREAKS_C1, tables=RULE)
    suite.record("begin")
    project.commit()
    delete(project)
    suite.record("too hard")
    suite.run("candidate")
    suite.approve_baseline("candidate", reason="fine")
    assert "too hard" in report(suite.check(locked=True))
    project.commit()
    assert "too hard" not in report(suite.check(locked=True))


def test_settings_that_share_a_line_are_counted(project):
    suite = project.make(tables='[replay]\ntools = ["find"]')
    assert "2 settings: replay, run" in report(suite.record("begin"))


GOOD = 'def answer(input):\n    called("good")\n    return input'
BAD = 'def answer(input):\n    called("bad")\n    return -1 if input == 1 else input'


def approved(project, **options):
    suite = project.make(GOOD, variants="", tables=RULE, **options)
    suite.run()
    suite.approve_baseline("candidate", reason="it shipped", by="A")
    return suite


def in_ci(project):
    shutil.rmtree(project.folder / ".samecase")
    (project.folder / "calls.log").unlink()


def test_an_approval_holds_with_an_empty_store_and_reruns_from_its_commit(project):
    suite = approved(project)
    project.commit()
    in_ci(project)
    project.code("agent.py", BAD)
    decision = suite.check("approved", "candidate")
    assert (decision.verdict, decision.baseline.variant) == ("block", "approved")
    assert project.calls.count("good") == decision.baseline.reruns > 0
    assert "approved by A" in flat(report(decision))
    assert suite.gate("approved", "candidate").verdict == "block"


def test_without_its_commit_the_approved_scores_stand(project):
    suite = approved(project)
    in_ci(project)
    project.code("agent.py", BAD)
    decision = suite.check("approved", "candidate")
    assert decision.verdict in ("block", "review")
    assert (
        "good" in project.calls,
        "it cannot be rerun, and its stored scores" in flat(report(decision)),
    ) == (
        False,
        True,
    )
    assert decision.metrics[0].worse == ["c1"]
    assert "as approved" in report(suite.details("approved", "c1")[0])

    project.cases(echo_cases(5))
    with pytest.raises(UsageError, match="no score for 1 new or changed case: c4"):
        suite.check("approved", "candidate")
    assert suite.check("approved", "candidate", common=True).candidate.cases == 4


def test_a_new_case_is_run_on_the_approved_agent(project):
    suite = approved(project)
    in_ci(project)
    project.cases(echo_cases(5))
    decision = suite.check("approved", "candidate", max_calls=6)
    assert (decision.verdict, decision.calls) == ("pass", 6)
    assert [str(a) for a in decision.amendments] == ["case c4 added"]


def test_a_prompt_edited_in_place_is_found_again_in_git(project):
    project.write("prompt.md", "be right")
    agent = 'def answer(input, params): return input if "right" in params["prompt"] else -1'
    suite = project.make(agent, variants='[params]\nprompt = { file = "prompt.md" }')
    project.commit()
    suite.run()
    entry = suite.approve_baseline("candidate").entry
    assert "be right" not in project.read(entry)
    shutil.rmtree(project.folder / ".samecase")
    project.write("prompt.md", "be wrong")
    decision = suite.check("approved", "candidate")
    assert (decision.verdict, decision.differences) == ("block", ["prompt"])
    assert "be right" in report(decision)


def test_only_a_whole_and_current_run_is_approved(project):
    suite = project.make(variants="")
    with pytest.raises(UsageError, match="No run is approved yet"):
        suite.check("approved", "candidate")
    suite.run(max_calls=2)
    with pytest.raises(UsageError, match="trials without scores"):
        suite.approve_baseline("candidate")
    suite.run()
    relabel(project)
    with pytest.raises(UsageError, match="changed since: c1"):
        suite.approve_baseline("candidate")
