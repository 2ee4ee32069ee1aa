"""A suite's rules as tests, in a real pytest process."""

import os
import subprocess
import sys

from support.verdicts import CODES, RUN, make_suite

WARNS = '\n[rules.warns]\nmetric = "correct"\nrequire = "always"\non_fail = "warn"'


def run_pytest(project, *arguments):
    """Without the other installed plugins, or rewriting asserts: each takes seconds."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-p", "samecase", "--assert=plain", *arguments],
        cwd=project.folder,
        env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=180,
    )


def test_the_four_outcomes_stay_apart_and_the_suite_runs_once_under_xdist(project):
    make_suite(project, *CODES)
    project.write("samecase.toml", project.read("samecase.toml") + WARNS)
    done = run_pytest(project, ".", "samecase.toml", "-rA", "-p", "xdist", "-n", "2")
    assert "1 failed, 2 passed, 1 warning, 1 error, 1 review" in done.stdout, done.stdout
    lines = {"PASSED": "holds", "FAILED": "fails", "ERROR": "breaks", "REVIEW": "asks"}
    for status, rule in lines.items():
        assert f"\n{status} samecase.toml::{rule}" in done.stdout
    assert "REVIEW samecase.toml::asks - review asks: " in done.stdout
    assert "block fails: 1 case got worse: c0" in done.stdout
    assert "PytestWarning: warn warns: " in done.stdout
    assert (done.returncode, len(project.calls)) == (1, 8)


def test_a_review_alone_fails_the_run(project):
    make_suite(project, "review", "block", "pass")
    done = run_pytest(project, "samecase.toml::asks", "samecase.toml::holds")
    assert (done.returncode, len(project.calls)) == (1, 8)
    assert "= 1 passed, 1 review in" in done.stdout


def test_a_mistake_is_an_error_of_each_rule_and_no_failure(project):
    project.make(tables=RUN)
    project.write("pytest.ini", "[pytest]\ntestpaths = samecase.toml")
    done = run_pytest(project, "--samecase-locked")
    assert "ERROR samecase.toml::correct" in done.stdout
    assert "--locked: nothing is recorded yet" in done.stdout
    assert done.returncode == 1


def test_an_unrelated_run_checks_nothing_and_imports_next_to_nothing(project):
    make_suite(project, "block")
    project.write(
        "test_other.py",
        """
        import sys
        def test_imports():
            ours = {name for name in sys.modules if name.startswith("samecase")}
            assert ours == {"samecase", "samecase.errors", "samecase.pytest_plugin"}
            assert not {"msgspec", "pydantic", "numpy", "rich", "filelock"} & sys.modules.keys()
        """,
    )
    done = run_pytest(project)
    assert (done.returncode, "= 1 passed in" in done.stdout) == (0, True), done.stdout
    assert not (project.folder / ".samecase").exists()
