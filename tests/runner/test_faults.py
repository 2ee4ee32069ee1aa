"""No fault may lose a finished trial, damage the store, or give a false pass.

SAMECASE_KILLS=50 kills each of the four commands at fifty moments instead of one.
"""

import json
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from urllib.request import urlopen

import pytest
from support.langfuse import StandIn
from support.project import Project, flat, wait_until

from samecase import UsageError, import_bundle

MOMENTS = range(int(os.environ.get("SAMECASE_KILLS", 1)))
CASES, CONCURRENCY = 60, 4
RUN = f"[run]\nconcurrency = {CONCURRENCY}\n"
REGRESSED = """
import time
def answer(input, params):
    called(input)
    time.sleep(0.005)
    return -1 if params["side"] == "new" and input >= 54 else input
"""
HELD = """
import time
def answer(input):
    called(input)
    while not (HERE / "go").exists():
        time.sleep(0.01)
    return input
"""


def kill_at_random(project, arguments, has_begun, seconds, moment):
    """Start-up writes nothing, so the moment is drawn from the time after it."""
    with project.start(*arguments) as process:
        wait_until(lambda: has_begun() or process.poll() is not None, pause=0.001)
        time.sleep(random.Random(f"{arguments[0]}{moment}").uniform(0, seconds))
        process.kill()
    print("was cut short" if process.returncode < 0 else "had ended")


def store_of(project):
    return project.folder / ".samecase/store.sqlite"


def stored_trials(project):
    verified = project.suite.store.verify()
    assert verified.problems == []
    return verified.trials


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(("command", "seconds"), [("run", 0.2), ("check", 0.5)])
def test_kill_9_of_a_run_or_a_check(project, command, seconds, moment):
    suite = project.make(REGRESSED, CASES, RUN)
    kill_at_random(project, [command], store_of(project).exists, seconds, moment)
    stored, called = stored_trials(project), len(project.calls)
    assert stored >= called - CONCURRENCY
    if command == "check" and suite.runs():
        assert suite.gate("baseline", "candidate").verdict != "pass"

    result = getattr(suite, command)(resume=True)
    assert result.verdict == "block" if command == "check" else result.finished
    assert stored_trials(project) == stored + len(project.calls) - called


@pytest.mark.parametrize("moment", MOMENTS)
def test_kill_9_of_an_import(project, tmp_path, moment):
    decision = project.make(REGRESSED, CASES).check()
    project.suite.export(bundle := tmp_path / "all.zip")
    copy = Project(tmp_path / "copy")
    kill_at_random(copy, ["import", bundle], lambda: any(copy.folder.iterdir()), 0.03, moment)
    if store_of(copy).exists():
        stored_trials(copy)
        assert all(run.trials >= CASES for run in copy.suite.runs())

    import_bundle(bundle, copy.folder)
    assert stored_trials(copy) == stored_trials(project)
    assert copy.suite.gate("baseline", "candidate").rules == decision.rules


@pytest.mark.parametrize("moment", MOMENTS)
def test_kill_9_of_a_push(project, monkeypatch, moment):
    suite = project.make(cases=20)
    run = suite.run().run
    project.write("samecase.toml", project.read("samecase.toml") + "\n[langfuse]\n")
    with StandIn() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        kill_at_random(project, ["langfuse", "push"], lambda: server.requests, 0.6, moment)
        assert stored_trials(project) == 20
        assert suite.langfuse.push(run).exit_code == 0
        copies = Counter(span["traceId"] for _, span in server.spans)
        assert list(copies.values()) == [1] * 20


def test_a_full_disk(project, tmp_path):
    agent = (
        REGRESSED
        + "def heavy(input, params): return [answer(input, params), 'x' * 20_000 + str(input)]"
    )
    cases = [{"input": n, "expected_output": [n]} for n in range(CASES)]
    suite = project.make(
        agent, cases, RUN, evaluators='[evaluators.a]\nuse = "equals"\nfield = "0"'
    )
    project.edit("samecase.toml", "agent:answer", "agent:heavy")
    done = project.cli("check", room=600_000)
    assert (done.code, "add --resume" in flat(done.err), "Traceback" in done.err) == (
        4,
        True,
        False,
    )
    assert 0 < len(project.calls) - CONCURRENCY <= stored_trials(project) < 2 * CASES
    assert suite.gate("baseline", "candidate").verdict == "invalid"
    assert suite.check(resume=True).verdict == "block"


def test_two_commands_and_the_viewer_share_a_store(project):
    suite = project.make(HELD, CASES, RUN)
    viewer = project.start("view", "--no-open", "--port", 0, "--json")
    with viewer, project.start("check") as check, project.start("run") as run:
        try:
            said = ""
            while not said.rstrip().endswith("}"):
                said += viewer.stdout.readline()
            wait_until(lambda: len(project.calls) == 2 * CONCURRENCY)
            with pytest.raises(UsageError, match="Another command is adding to run"):
                suite.run(resume=True)
            with pytest.raises(UsageError, match="Prune when it has ended"):
                suite.store.prune(keep=0)
            project.write("go", "")
            while check.poll() is None or run.poll() is None:
                with urlopen(json.loads(said)["url"]) as page:
                    assert page.status == 200
                time.sleep(0.05)
        finally:
            project.write("go", "")
            viewer.kill()
    assert (run.returncode, check.returncode in (0, 3)) == (0, True)
    assert stored_trials(project) == len(project.calls) >= 3 * CASES


def test_a_task_that_floods_its_output(project):
    agent = """
    import os
    def answer(input):
        print("flood " * 1_000_000)
        os.write(1, b"\\xff" * 1_000_000)
        return input
    """
    project.make(agent)
    with project.start("run", "--json", stderr=subprocess.DEVNULL) as process:
        assert json.load(process.stdout)["metrics"]["correct"]["mean"] == 1


@pytest.mark.slow
def test_a_task_that_returns_50_mb(project):
    agent = (
        'def answer(input, params): return "雪" * 17_000_000 if params["side"] == "new" else input'
    )
    project.make(agent, 1, "[run]\ndeterministic = true")
    done = project.cli("check", "--html", "report.html", "--markdown", "report.md")
    assert done.code == 1
    assert len(done.out + project.read("report.html") + project.read("report.md")) < 1_000_000
    assert len(project.trial("candidate", "c0").trial.output) == 17_000_000
    assert stored_trials(project) == 2
    shutil.rmtree(project.folder)
