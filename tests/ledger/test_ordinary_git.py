"""Merges, line ends and partial clones do not stop a check."""

import pytest
from support.project import Project

from samecase import UsageError

HELPERS = ("left", "middle", "right")
CHECKS = "".join(f"def {name}(value):\n    return value  # {name}\n\n\n" for name in HELPERS)
CHECKS += "def same(output, expected_output):\n    return left(output) == right(expected_output)\n"
TABLES = """
[evaluators.correct]
use = "checks:same"
[rules.holds]
metric = "correct"
max_drop = 0.2
where = {}
on_fail = "block"
[run]
deterministic = true
"""


@pytest.fixture
def recorded(project):
    project.make(evaluators=TABLES, checks=CHECKS, variants="")
    project.commit()
    record(project)
    return project


def record(project):
    project.suite.record(reason="Why", by="me")
    project.commit()


def edit_helper(project, name):
    project.edit("checks.py", f"value  # {name}", f"value + 0  # {name}")


def branches(project, **edits):
    """Each edit is committed before its record, on a branch of its own."""
    for name, edit in edits.items():
        project.git("switch", "-qc", name, "main")
        edit()
        project.commit()
        record(project)
    project.git("switch", "-q", "main")


def join(project, how, *names):
    for name in names:
        if how == "merge":
            project.git("merge", "--no-edit", name)
        elif how == "squash":
            project.git("merge", "--squash", name)
            project.commit()
        else:
            project.git("rebase", "main", name)
            project.git("switch", "-q", "main")
            project.git("merge", name)


def is_refused(project):
    """With no attempt allowed, an accepted check ends at once."""
    try:
        project.suite.check("candidate", "candidate", locked=True, max_calls=1)
    except UsageError as error:
        return "unrecorded change" in str(error)
    return False


@pytest.mark.parametrize("how", ["merge", "squash", "rebase"])
def test_a_clean_merge_of_recorded_edits_is_recorded_and_a_further_edit_is_not(recorded, how):
    branches(recorded, **{name: lambda name=name: edit_helper(recorded, name) for name in HELPERS})
    join(recorded, how, "right", "left", "middle")
    recorded.git("switch", "-qc", "readme")
    recorded.write("README.md", "A typo")
    recorded.commit()
    assert recorded.suite.check(locked=True).verdict == "pass"
    recorded.edit("checks.py", " == ", " >= ")
    assert is_refused(recorded)
    recorded.commit()
    assert is_refused(recorded)


def test_an_edit_that_is_hidden_in_the_merge_is_refused(recorded):
    branches(
        recorded, a=lambda: edit_helper(recorded, "left"), b=lambda: edit_helper(recorded, "right")
    )
    recorded.git("merge", "a")
    recorded.git("merge", "--no-commit", "b")
    assert not is_refused(recorded)
    edit_helper(recorded, "middle")
    recorded.commit()
    assert is_refused(recorded)


def test_two_edits_of_one_rule_merge_but_a_step_back_is_refused(recorded):
    branches(
        recorded,
        a=lambda: recorded.edit("samecase.toml", "0.2", "0.5"),
        b=lambda: recorded.edit("samecase.toml", '"block"', '"review"'),
    )
    join(recorded, "merge", "a", "b")
    assert not is_refused(recorded)
    recorded.edit("samecase.toml", "0.5", "0.1")
    record(recorded)
    recorded.edit("samecase.toml", "0.1", "0.5")
    assert is_refused(recorded)


@pytest.mark.parametrize(("then", "now"), [(b"\n", b"\r\n"), (b"\r\n", b"\n")])
def test_line_ends_of_a_cases_text_file_are_no_change(project, then, now):
    cases = [{"id": "c", "input": {"$file": "table.csv"}, "expected_output": 1}]
    tables = "[run]\ndeterministic = true"
    project.make("def answer(): return 1", cases, tables, keys="files = true", variants="")
    table = project.folder / "table.csv"
    table.write_bytes(b"a,b" + then + b"1,2" + then)
    project.write(".gitattributes", "* text=auto")
    project.commit()
    project.suite.run()
    project.suite.approve_baseline("candidate", reason="Good", by="me")
    record(project)

    table.write_bytes(b"a,b" + now + b"1,2" + now)
    decision = project.suite.check(locked=True)
    assert (decision.verdict, decision.amendments) == ("pass", [])
    assert project.suite.record(reason="Nothing", by="me").entry is None
    project.code("agent.py", "def answer(): return 2")
    assert project.suite.check("approved", "candidate", locked=True).verdict == "block"
    table.write_bytes(b"a,b" + now + b"1,3" + now)
    assert is_refused(project)


def test_line_ends_in_a_binary_file_are_a_change(project):
    cases = [{"id": "c", "input": {"$file": "a.png"}, "expected_output": 1}]
    project.make(cases=cases, keys="files = true")
    (project.folder / "a.png").write_bytes(b"\0\r\n")
    project.suite.record(reason="Why", by="me")
    (project.folder / "a.png").write_bytes(b"\0\n")
    assert is_refused(project)


@pytest.mark.parametrize("filter", ["blob:none", "tree:0"])
def test_a_sparse_partial_clone_fetches_at_once_and_only_its_own_files(project, tmp_path, filter):
    app = Project(project.folder / "app")
    app.make("def answer(input): return int(open('app/0.txt').read()) + input", variants="")
    for version in (0, 1):
        for number in range(12):
            app.write(f"{number}.txt", f"{version}" + " " * number)
            project.write(f"other/{number}.txt", f"other {number}")
        project.commit()
    for setting in ("allowFilter", "allowAnySHA1InWant"):
        project.git("config", f"uploadpack.{setting}", "true")
    clone = Project(tmp_path / "clone")
    clone.git("clone", "-q", f"--filter={filter}", "--sparse", project.folder.as_uri(), ".")
    clone.git("sparse-checkout", "set", "app")

    trace = tmp_path / "trace"
    done = clone.cli(
        "check", "git:HEAD^", "candidate", "--suite", "app", env={"GIT_TRACE": str(trace)}
    )
    assert done.code == 1
    assert 1 <= trace.read_text().count("built-in: git fetch") <= 3
    outside = project.git("rev-parse", "HEAD:other/0.txt")
    assert f"?{outside}" in clone.git("rev-list", "--objects", "--missing=print", "HEAD")
