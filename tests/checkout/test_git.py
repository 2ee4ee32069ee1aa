"""The baseline from git."""

import pytest
from support.project import Project, echo_cases, wait_until

from samecase import UsageError

AGENT = """
import os
def answer(input, params):
    from helpers.rules import LIMIT
    called(os.getpid())
    return input if input < LIMIT and params["prompt"] == "right" else None
"""


@pytest.fixture
def repository(project, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    project.write("prompt.md", "right")
    project.write("helpers/rules.py", "LIMIT = 99")
    project.make(AGENT, 4, variants='[params]\nprompt = { file = "prompt.md" }')
    project.commit()
    return project


@pytest.mark.sample
def test_the_work_tree_is_compared_with_its_merge_base_on_todays_cases(repository, tmp_path):
    base = repository.git("rev-parse", "HEAD")
    repository.write("prompt.md", "main has moved on")
    repository.commit()
    repository.git("checkout", "-qb", "feature", base)
    repository.write("helpers/rules.py", "LIMIT = 3")
    repository.commit()
    repository.cases(echo_cases(6))
    status = repository.git("status", "--porcelain")

    done = repository.cli("check", "--json")
    assert (done.code, done.json["differences"]) == (1, ["helpers/rules.py"])
    assert (done.json["baseline"]["commit"], done.json["metrics"][0]["worse"]) == (
        base,
        ["c3", "c4", "c5"],
    )
    assert len(set(repository.calls)) == 2
    assert repository.git("status", "--porcelain") == status
    assert len(repository.git("worktree", "list").splitlines()) == 1
    assert not list((tmp_path / "tmp").iterdir())
    assert repository.suite.gate(f"git:{base}", "candidate").verdict == "block"


def test_identical_sides_are_called_identical(repository):
    decision = repository.suite.check()
    assert (decision.verdict, decision.differences) == ("pass", [])
    assert "Both sides are identical" in decision.notes[0]


def test_a_named_commit_has_its_own_prompt_and_can_be_resumed(repository):
    repository.git("tag", "v1")
    repository.write("prompt.md", "wrong")
    repository.commit()
    assert repository.suite.check("git:v1", "candidate", max_calls=3).verdict == "invalid"
    decision = repository.suite.check(resume=True)
    assert (decision.verdict, decision.differences) == ("block", ["prompt"])


def test_files_are_the_commits_own_unless_git_ignores_them(project):
    project.make(
        "def answer(): return open('data.txt').read() + open('.env').read()", 1, variants=""
    )
    project.write("data.txt", "old ")
    project.commit()
    project.write("data.txt", "new ")
    project.write(".env", "shared")
    project.cli("check")
    outputs = [project.trial(side, "c0").trial.output for side in ("baseline", "candidate")]
    assert outputs == ["old shared", "new shared"]


def test_remedies(repository, tmp_path):
    with pytest.raises(UsageError, match="no such commit. Check the name"):
        repository.suite.check("git:nowhere", "candidate")
    with pytest.raises(UsageError, match="no such commit"):
        repository.suite.check("git:--output=x", "candidate")

    repository.git("checkout", "-qb", "feature")
    repository.edit("agent.py", "import os", "import os, a_removed_library")
    repository.commit()
    repository.edit("agent.py", ", a_removed_library", "")
    with pytest.raises(UsageError, match=r"No module named 'a_removed_library'. Install what"):
        repository.suite.check("git:HEAD", "candidate")

    repository.git("clone", "-q", "--depth", 1, repository.folder.as_uri(), tmp_path / "shallow")
    shallow = Project(tmp_path / "shallow")
    shallow.git("remote", "set-head", "origin", "--delete")
    with pytest.raises(UsageError, match="shallow.*fetch-depth: 0"):
        shallow.suite.check()
    assert repository.calls == []


def test_outside_a_repository(project):
    with pytest.raises(UsageError, match=r"no repository.*\[variants.baseline\]"):
        project.make(variants="").check()


def library(project, answer):
    project.write("libs/shop/src/shop/__init__.py", f"ANSWER = {answer}")


def test_an_editable_install_runs_each_sides_own_code(project):
    project.make("import shop\ndef answer(): return shop.ANSWER", 1, variants="")
    library(project, 0)
    project.commit()
    library(project, 1)
    done = project.cli("check", "--json", env={"PYTHONPATH": str(project.folder / "libs/shop/src")})
    assert (done.code, done.json["differences"]) == (1, ["shop/__init__.py"])


def test_an_installed_copy_is_never_run_on_both_sides(project, tmp_path):
    project.make("import shop\ndef answer(): return shop.ANSWER", 1, variants="")
    library(project, 0)
    project.commit()
    site = Project(tmp_path / "site-packages")
    site.write("shop/__init__.py", "ANSWER = 0")
    site.write("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shop\nVersion: 1\n")
    site.write("shop-1.dist-info/RECORD", "shop/__init__.py,,\n")
    origin = (project.folder / "libs/shop").as_uri()
    site.write("shop-1.dist-info/direct_url.json", f'{{"url": "{origin}", "dir_info": {{}}}}')
    done = project.cli("check", env={"PYTHONPATH": str(site.folder)})
    assert (done.code, "both sides would run the same code" in done.err) == (2, True)


def test_a_kill_leaves_no_process_and_the_next_command_removes_the_checkout(repository, tmp_path):
    users_own = Project(tmp_path / "tmp/samecase-notes").folder
    repository.edit(
        "agent.py", "    return input", "    __import__('time').sleep(999)\n    return input"
    )
    repository.commit()
    with repository.start("check") as process:
        wait_until(lambda: len(set(repository.calls)) == 2)
        repository.cli("runs")
        copies = list(tmp_path.glob(f"tmp/*{repository.folder}/agent.py"))
        process.kill()
        process.communicate(timeout=60)  # Returns once the worker, too, has let go of the pipe.
    assert len(copies) == 4, "the originals and copies of a running command must stay"
    assert repository.cli("runs").code == 0
    assert list((tmp_path / "tmp").iterdir()) == [users_own]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_edit_of_a_module_is_shown(repository, end):
    (repository.folder / "helpers/rules.py").write_bytes(f"# 上限{end}LIMIT = 99{end}".encode())
    repository.commit()
    (repository.folder / "helpers/rules.py").write_bytes(f"# 上限{end}LIMIT = 0{end}".encode())
    (change,) = repository.suite.check().changes
    assert change.diff == "@@ -1,2 +1,2 @@\n # 上限\n-LIMIT = 99\n+LIMIT = 0"


def test_an_ignored_package_is_a_review(project):
    project.make("from built import answer", variants="")
    project.commit()
    project.write(".gitignore", "built\ncalls.log\n")
    project.write("built/__init__.py", "def answer(input): return input")
    project.edit("agent.py", "import answer", "import *")
    assert "reads built/__init__.py, which git ignores" in project.suite.check().causes[0].reason


def test_a_commits_process_that_ends_is_started_again(project):
    agent = "import os\ndef answer(input): return os._exit(1) if called(input) == 1 and input == 0 else input"
    project.make(agent, variants="")
    project.commit()
    assert project.suite.run("git:HEAD").finished
