"""A file that is not in `sources` still counts."""

import sqlite3
from contextlib import closing

import pytest
from support.project import flat, report

from samecase import UsageError

ONE_VARIANT = ""
READERS = {
    "at import": "TEXT = (FOLDER / 'prompt.txt').read_text()\ndef text(): return TEXT",
    "in each call": "def text(): return (FOLDER / 'prompt.txt').read_text()",
    "on a thread": """
def text():
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor() as pool:
        return pool.submit((FOLDER / 'prompt.txt').read_text).result()""",
    "by a program": """
def text():
    import subprocess
    return subprocess.check_output(['cat', 'prompt.txt'], cwd=FOLDER, text=True)""",
}
IN_C = """
def text():
    import ctypes
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(9)
    file = libc.open(bytes(FOLDER / 'prompt.txt'), 0)
    libc.read(file, buffer, 8), libc.close(file)
    return buffer.value.decode()"""
BANNED = """
def clean(output):
    return str(output) not in (HERE / "banned.txt").read_text().split()
"""
CLEAN = '[evaluators.clean]\nuse = "checks:clean"'


def make(project, reader=READERS["at import"], **options):
    project.write("prompt.txt", "good")
    agent = f"""FOLDER = pathlib.Path(__file__).parent
{reader}
def answer(input):
    called(input)
    return input if text() == "good" else "wrong"
"""
    return project.make(agent, 6, **options)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_an_edit_voids_a_stored_run_even_without_git(project, reader):
    suite = make(project, reader)
    first = suite.check()
    assert suite.check(reuse_baseline=True).baseline.run == first.baseline.run

    project.write("prompt.txt", "bad")
    with pytest.raises(UsageError, match="prompt.txt changed since run"):
        suite.check(resume=True)
    assert suite.check(reuse_baseline=True).baseline.run != first.baseline.run


def test_a_run_in_the_callers_process_sees_the_edit_and_names_it(project):
    suite = make(project)
    before = suite.run()
    project.write("prompt.txt", "bad")
    comparison = suite.compare(before.run, suite.run().run)
    assert comparison.differences == ["prompt.txt"]
    assert comparison.metrics[0].candidate == 0
    assert not any("identical" in note for note in comparison.notes)


def test_git_covers_what_python_cannot_see(project):
    suite = make(project, IN_C, variants=ONE_VARIANT)
    project.commit()
    assert project.cli("baseline", "approve", suite.run().run, "--reason", "good").code == 0
    project.commit()
    project.write("README.md", "Only people read this")
    project.commit()
    assert "Both sides are identical" in flat(report(suite.check("approved", "candidate")))

    project.write("prompt.txt", "bad")
    decision = suite.check("approved", "candidate")
    assert (decision.verdict, decision.drifted) == ("block", [])
    assert "other files that the agent may use: prompt.txt" in flat(report(decision))


def test_what_changed_since_a_commit(project):
    suite = make(project, variants=ONE_VARIANT)
    project.write("deploy/chart.yaml", "1")
    project.commit()
    project.write("prompt.txt", "bad")
    project.write("deploy/chart.yaml", "2")
    decision = suite.check()
    assert (decision.differences, decision.other_files) == (["prompt.txt"], ["deploy/chart.yaml"])


def test_a_large_repository_is_listed_by_folder(project):
    suite = make(project, IN_C, variants=ONE_VARIANT)
    for number in range(400):
        project.write(f"pages/{number}.txt", "text")
    project.commit()
    project.write("pages/7.txt", "edited")
    assert suite.check().other_files == ["pages/"]


def test_a_module_that_is_imported_by_name(project):
    project.write("plugins/tone.py", "TEXT = 'good'")
    reader = "import importlib\ndef text(): return importlib.import_module('plugins.tone').TEXT"
    suite = make(project, reader)
    before = suite.check().candidate.run
    project.write("plugins/tone.py", "TEXT = 'bad'")
    assert suite.check(before, "candidate").differences == ["plugins/tone.py"]


def test_a_new_file_in_a_folder_that_the_agent_lists(project):
    project.write("notes/a.txt", "")
    reader = "def text(): return 'good' if len(list((FOLDER / 'notes').glob('*'))) < 2 else ''"
    suite = make(project, reader)
    before = suite.check().candidate.run
    project.write("notes/b.txt", "")
    assert suite.check(before, "candidate").differences == ["notes/"]


@pytest.mark.parametrize("statement", ["SELECT 1", "INSERT INTO notes VALUES (1)"])
def test_a_database_counts_unless_the_agent_writes_to_it(project, statement):
    def execute(sql):
        with closing(sqlite3.connect(project.folder / "shop.db", isolation_level=None)) as db:
            db.execute(sql)

    execute("CREATE TABLE notes (n)")
    reader = f"""
def text():
    import sqlite3
    sqlite3.connect(FOLDER / 'shop.db', isolation_level=None).execute({statement!r})
    return 'good'"""
    suite = make(project, reader)
    first = suite.check()
    assert suite.check(resume=True).check == first.check
    execute("INSERT INTO notes VALUES (2)")
    is_reused = suite.check(reuse_baseline=True).baseline.run == first.baseline.run
    assert is_reused == statement.startswith("INSERT")


def test_a_commits_agent_may_not_read_todays_file(project):
    suite = make(project, "def text(): return (HERE / 'prompt.txt').read_text()", variants="")
    project.commit()
    assert suite.check().verdict == "pass"
    project.write("prompt.txt", "bad")
    with pytest.raises(UsageError, match=r"read today's .*prompt.txt, and not that commit's"):
        suite.check()


def test_an_approval_of_a_finding_ends_with_other_behaviour(project):
    rule = '[rules.all]\nmetric = "correct"\nmin = 0.9\non_fail = "review"'
    suite = make(project, tables=f"{rule}\n[guards]\nbaseline = false")
    project.write("prompt.txt", "bad")
    suite.check()
    assert (
        project.cli("review", "approve", "--rule", "all", "--by", "me", "--reason", "ok").code == 0
    )
    assert suite.check().verdict == "pass"
    project.write("prompt.txt", "worse")
    assert suite.check().verdict == "pass"
    project.edit("agent.py", '"wrong"', '"rude"')
    assert suite.check().verdict == "review"


@pytest.mark.parametrize("in_git", [False, True])
def test_a_file_that_an_evaluator_reads_is_part_of_the_contract(project, in_git):
    agent = "def answer(input, params): return 'refund' if params['side'] == 'new' else 'ok'"
    suite = project.make(agent, 10, evaluators=CLEAN, checks=BANNED)
    project.write("banned.txt", "refund")
    suite.record(reason="first", by="me")
    if in_git:
        project.commit()
    blocked = suite.check(locked=True)
    assert blocked.verdict == "block"
    assert any("An evaluator reads banned.txt" in note for note in blocked.notes)

    project.write("banned.txt", "")
    decision = suite.check(locked=True)
    assert decision.verdict == "review"
    assert "banned.txt, which changed after the contract was recorded" in flat(report(decision))

    project.write("banned.txt", "refund")
    suite.record(reason="the list", by="me")
    project.write("banned.txt", "other")
    with pytest.raises(UsageError, match="evaluator data banned.txt changed"):
        suite.check(locked=True)


def test_scores_do_not_outlive_the_evaluators_file(project):
    suite = project.make(evaluators=CLEAN, checks=BANNED)
    project.write("banned.txt", "refund")
    before = suite.check()
    project.write("banned.txt", "0 1 2")
    with pytest.raises(UsageError, match="scored before banned.txt changed"):
        suite.check(before.baseline.run, "candidate")
    with pytest.raises(UsageError, match="banned.txt changed in between"):
        suite.compare(before.baseline.run, suite.run().run)
    assert suite.check(resume=True).metrics[0].candidate == 0.25


def test_the_agents_prompt_is_no_evaluator_data(project):
    checks = "import agent\ndef clean(output): return output != 'wrong'"
    suite = make(project, evaluators=CLEAN, checks=checks)
    suite.run()
    suite.record(reason="first", by="me")
    project.write("prompt.txt", "good ")
    assert "evaluator reads" not in flat(report(suite.check(locked=True)))
