"""With no sides named, the baseline is the agent as it was before the change."""

import pytest
from support.project import VARIANTS, Project

from samecase import UsageError

QUICK = "[run]\ndeterministic = true"
GOOD = "def answer(input, params):\n    called(params.get('side'))\n    return input"


def make(project, variants=""):
    project.make(GOOD, 2, QUICK, variants=variants)
    return project.commit()


def break_it(project):
    project.edit("agent.py", "return input", "return -1")


def clone_of(project, folder, *options):
    project.git("clone", "-q", *options, project.folder.as_uri(), folder)
    return Project(folder)


def test_a_variant_gets_the_code_of_the_merge_base_and_todays_params(project):
    base = make(project, VARIANTS)
    project.git("switch", "-qc", "change")
    break_it(project)
    project.write("new.md", "from a new file")
    project.edit("samecase.toml", '"old"', '{ file = "new.md" }')
    project.commit()
    assert project.suite.check(max_calls=2).verdict == "invalid"
    decision = project.suite.check(resume=True)
    assert (decision.verdict, decision.baseline.commit) == ("block", base)
    assert set(project.calls) == {"from a new file", "new"}
    assert not any(
        "has changed" in c.text for c in project.suite.gate("baseline", "candidate").concerns
    )
    assert "agent.py" not in project.suite.check("baseline", "candidate").differences


@pytest.mark.parametrize("edit", ["prompt.md", "data.txt", "samecase.toml"])
def test_a_change_of_what_both_variants_use_is_compared(project, edit):
    agent = "def answer(input, params): return input + len(params['prompt'] + params['more'] + open('data.txt').read()) - 3"
    shared = '[params]\nprompt = { file = "prompt.md" }\nmore = "~"'
    project.make(agent, 2, QUICK, variants=f"{shared}\n{VARIANTS}")
    project.write("prompt.md", "~")
    project.write("data.txt", "~")
    project.commit()
    project.edit(edit, "~", "~~")
    assert project.cli("check").code == 1


def test_variants_run_in_the_work_tree_if_there_is_no_earlier_code(project, tmp_path):
    def ran_here(project):
        decision = project.suite.check()
        assert decision.verdict == "pass"
        return not any("ran with the code of" in note for note in decision.notes)

    project.write("other.txt", "A repository with no agent")
    project.commit()
    make(project, VARIANTS)
    assert ran_here(project)
    project.edit("samecase.toml", '"new"', '"newer"')
    project.write("README.md", "Words")
    project.commit()
    assert ran_here(project)
    shallow = clone_of(project, tmp_path / "shallow", "--depth", 1).suite.check()
    assert (shallow.verdict, "fetch-depth: 0" in shallow.causes[0].reason) == ("review", True)


@pytest.mark.parametrize("variants", ["", VARIANTS])
def test_a_break_that_is_merged_is_compared_with_the_first_parent(project, variants):
    make(project, variants)
    project.git("switch", "-qc", "change")
    break_it(project)
    project.commit()
    project.git("switch", "-q", "main")
    project.write("notes.txt", "Main has moved on")
    before = project.commit()
    project.git("merge", "--no-edit", "change")
    project.write("report.html", "A new file is no edit")
    decision = project.suite.check()
    assert (decision.verdict, decision.baseline.commit) == ("block", before)


def test_only_a_clean_default_branch_is_compared_with_the_commit_before(project, tmp_path):
    def baseline(project):
        return project.suite.check(cases=["c0"]).baseline.commit

    before = make(project)
    break_it(project)
    head = project.commit()
    clone = clone_of(project, tmp_path / "clone")
    assert baseline(clone) == before
    clone.git("switch", "-q", "--detach")
    assert baseline(clone) == before
    clone.git("switch", "-qc", "new-branch")
    assert baseline(clone) == head
    project.edit("agent.py", "-1", "-2")
    assert baseline(project) == head
    with pytest.raises(UsageError, match="commit before.*fetch-depth: 0"):
        baseline(clone_of(project, tmp_path / "shallow", "--depth", 1))


def test_the_commit_that_adds_the_agent_is_compared_with_itself(project):
    project.write("other.txt", "A repository with no agent")
    project.commit()
    head = make(project)
    decision = project.suite.check()
    assert (decision.verdict, decision.baseline.commit) == ("pass", head)
