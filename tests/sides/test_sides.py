"""Each side of a check has a process of its own."""

import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from support.project import flat, report, wait_until

from samecase import UsageError

EXACT = "[run]\ndeterministic = true\n"
ALWAYS = '[rules.always]\nmetric = "correct"\nrequire = "always"\n'
LENIENT = '[rules.mean]\nmetric = "correct"\nmax_drop = 0.5\n'
BUILT_ONCE = """
_built = {}
def answer(input, params):
    return input if _built.setdefault("side", params["side"]) == params["side"] == "old" else -1
"""
NO_CORE = "import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
STAYED = "ran in this command's own process"
SHOP = """
REFUNDS = []
def answer(input, params):
    if params["side"] == "new":
        REFUNDS.append(input)
    return input
"""
NO_REFUND = '[evaluators.correct]\nuse = "checks:no_refund"'
READS_SHOP = """
from agent import REFUNDS
def no_refund(input): return input not in REFUNDS
def refunds(trials): return len(REFUNDS)
"""


def means(decision):
    return decision.metrics[0].baseline, decision.metrics[0].candidate


def pids(project):
    return {int(line) for line in project.calls}


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


@pytest.mark.sample
def test_an_agent_that_is_built_once_is_built_for_each_side_even_after_a_run(project):
    suite = project.make(BUILT_ONCE, tables=EXACT)
    assert means(suite.check()) == (1, 0)
    suite.run("candidate")
    decision = suite.check()
    assert means(decision) == (1, 0)
    assert STAYED not in flat(report(decision))


@pytest.mark.parametrize(("setting", "processes"), [("", 2), ("isolate = false", 0)])
def test_isolate_says_where_the_task_runs(project, setting, processes):
    agent = "import os\ndef answer(input): called(os.getpid()); return input"
    assert project.make(agent, tables=f"[run]\n{setting}").check().verdict == "pass"
    assert len(pids(project) - {os.getpid()}) == processes
    assert not any(map(is_alive, pids(project) - {os.getpid()}))


@pytest.mark.sample
def test_a_side_that_blocks_its_event_loop_does_not_slow_the_other(project):
    agent = """
    import asyncio, time
    async def answer(input, params):
        if params["side"] == "old":
            await asyncio.sleep(0.05)
            called("old")
            return input
        while (HERE / "calls.log").read_text().count("old") < 4:
            time.sleep(0.01)
        return input
    """
    project.write("calls.log", "")
    decision = project.make(agent, tables="[run]\ntimeout = 20\ndeterministic = true").check()
    assert (decision.calls, means(decision)) == (8, (1, 1))


def test_no_attempt_starts_before_both_sides_have_loaded(project):
    agent = """
    import time
    time.sleep(called("loading") / 4)
    called("loaded")
    def answer(input): called("attempt"); return input
    """
    project.make(agent, 1).check()
    assert project.calls.count("loaded") == 2
    assert project.calls[-2:] == ["attempt", "attempt"]


def test_a_commit_gets_no_variable_that_todays_modules_set(project, monkeypatch):
    monkeypatch.setenv("SHOP_MODEL", "")
    monkeypatch.delenv("SHOP_MODEL")
    project.write("config.py", 'import os\nMODEL = os.environ.setdefault("SHOP_MODEL", "good")')
    agent = 'import config\ndef answer(input): return config.MODEL == "good"'
    checks = "import config\ndef right(output): return output"
    evaluators = '[evaluators.right]\nuse = "checks:right"'
    suite = project.make(agent, tables=EXACT, variants="", evaluators=evaluators, checks=checks)
    project.commit()
    project.edit("config.py", '"good"', '"bad"')
    for _ in range(2):  # The second time, this process has the variable from the first.
        assert means(suite.check()) == (1, 0)


def test_evaluators_still_get_the_keys_that_the_task_loads(project):
    agent = 'import os\nos.environ["SHOP_KEY"] = "sk-from-a-dotenv"\ndef answer(input): return 1'
    checks = 'import os\nfrom samecase import Score\ndef right(): return Score(1, os.environ["SHOP_KEY"])'
    project.make(agent, evaluators='[evaluators.right]\nuse = "checks:right"', checks=checks)
    assert project.cli("check").code == 0
    assert b"[secret:SHOP_KEY]" in project.stored_bytes()
    assert b"sk-from-a-dotenv" not in project.stored_bytes()


def test_an_evaluator_sees_the_state_that_its_own_side_left(project):
    tables = f'{EXACT}[run_evaluators.refunds]\nuse = "checks:refunds"'
    decision = project.make(SHOP, tables=tables, evaluators=NO_REFUND, checks=READS_SHOP).check()
    assert means(decision) == (1, 0)
    assert decision.baseline.scores["refunds"].value == 0
    assert decision.candidate.scores["refunds"].value == 4
    assert not decision.caveats


def test_an_evaluator_that_ends_the_process_is_no_fault_of_the_task(project):
    agent = "import os\ndef answer(input): return input\ndef right(input): return input > 0 or os._exit(1)"
    suite = project.make(
        agent, evaluators='[evaluators.correct]\nuse = "agent:right"', tables=ALWAYS
    )
    decision = suite.check()
    assert decision.verdict == "invalid"
    assert decision.candidate.errors == {"task": 0, "environment": 0, "evaluator": 1}


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.abort()", "ctypes.CDLL(None).exit(0)"])
def test_a_crash_fails_its_own_case_and_is_never_a_pass(project, ending):
    agent = f"""import ctypes, time
def answer(input, params):
    time.sleep(0.05)
    return {ending} if (input, params["side"]) == (1, "new") else input"""
    decision = project.make(NO_CORE + agent, tables=EXACT + LENIENT).check()
    assert [(failure.case, failure.kind) for failure in decision.candidate.failures] == [
        ("c1", "task")
    ]
    assert (decision.verdict, decision.rules[0].cases) == ("review", ["c1"])


@pytest.mark.parametrize("options", [{}, {"dask": "local"}])
def test_a_crash_that_never_recurs_is_no_pass_either(project, options):
    agent = """import time
def answer(input, params):
    time.sleep(0.2)
    if (input, params["side"]) == (1, "new") and called("crash") == 1:
        os.abort()
    return input"""
    suite = project.make(NO_CORE + agent, tables=ALWAYS)
    decision = suite.check(**options)
    assert decision.verdict in ("review", "block")
    assert "c1" in decision.rules[0].cases
    assert suite.gate().verdict == decision.verdict


@pytest.mark.parametrize("arguments", [["run"], ["check"]])
def test_exiting_the_commands_own_process_is_no_pass(project, arguments):
    project.make("import os\ndef answer(): os._exit(0)", tables="[run]\nisolate = false")
    done = project.cli(*arguments)
    assert (done.code, "os._exit(0)" in done.err) == (4, True)


def test_a_task_that_ends_its_process_on_import_is_a_clear_error(project):
    with pytest.raises(UsageError, match="importing the task failed: it ended its process"):
        project.make("import os\nos._exit(0)").check()


def test_a_hang_in_c_code_times_out(project):
    agent = """
    import re
    def answer(input, params):
        return re.match("(a+)+$", "a" * 60 + "b") if params["side"] == "new" else input
    """
    decision = project.make(agent, 1, f"{EXACT}timeout = 0.3").check()
    assert decision.verdict == "block"
    assert "timed out after 0.3 s" in decision.candidate.failures[0].message


def test_the_processes_end_when_the_command_is_killed(project):
    project.make("import os, time\ndef answer(): called(os.getpid()); time.sleep(600)", 1)
    with project.start("check", "--fresh") as command:
        wait_until(lambda: len(pids(project)) == 2)
        command.kill()
        wait_until(lambda: not any(map(is_alive, pids(project))))


@pytest.mark.sample
def test_an_agents_exit_handlers_run(project):
    agent = 'import atexit\natexit.register(called, "bye")\ndef answer(input): return input'
    project.make(agent).check()
    assert project.calls == ["bye", "bye"]


@pytest.mark.parametrize("is_run_first", [False, True])
def test_a_task_that_the_caller_patched_stays_with_a_note(project, monkeypatch, is_run_first):
    suite = project.make(
        "REPLIES = {}\ndef answer(input): return REPLIES.get(input)", tables=ALWAYS
    )
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.delitem(sys.modules, "agent", raising=False)
    project.folder.joinpath("agent.py").rename(project.folder / "patched_agent.py")
    project.edit("samecase.toml", "agent:answer", "patched_agent:answer")
    suite.plan()
    if is_run_first:
        suite.run()
    try:
        importlib.import_module("patched_agent").REPLIES.update({n: n for n in range(4)})
        decision = suite.check()
    finally:
        sys.modules.pop("patched_agent")
    assert decision.verdict == "pass"
    assert f"{STAYED}, because the calling program has imported patched_agent" in flat(
        report(decision)
    )


def test_a_task_that_exists_only_in_the_caller_stays(project, monkeypatch):
    suite = project.make()
    monkeypatch.setattr(sys.modules["__main__"], "answer", lambda input: input, raising=False)
    project.edit("samecase.toml", "agent:answer", "__main__:answer")
    decision = suite.check()
    assert (means(decision), STAYED in flat(report(decision))) == ((1, 1), True)


@pytest.mark.parametrize("stand_in", [lambda text: 0, mock.Mock(return_value=0)])
def test_a_task_whose_library_the_caller_patched_stays(project, stand_in):
    suite = project.make("import colorsys\ndef answer(input): return colorsys.rgb_to_hsv('?')", 1)
    with mock.patch("colorsys.rgb_to_hsv", stand_in):
        decision = suite.check()
    assert means(decision) == (1, 1)
    assert "has patched colorsys.rgb_to_hsv" in flat(report(decision))


def test_a_task_that_can_be_loaded_only_once_stays(project):
    agent = """
    import fcntl
    _index = open(HERE / "index.lock", "w")
    fcntl.flock(_index, fcntl.LOCK_EX | fcntl.LOCK_NB)
    def answer(input): return input
    """
    project.make(agent)
    done = project.cli("check", "candidate", "candidate")
    assert (done.code, "could not be loaded in two" in flat(done.out)) == (0, True)
    assert "differs and changes nothing" in flat(project.cli("check").out)


KEEPS_REFUNDS = """
REFUNDS = []
def answer(input, params):
    called(input)
    if params.get("side") == "new":
        REFUNDS.append(input)
    return input
"""
NO_REFUND_TABLE = '[evaluators.no_refund]\nuse = "checks:no_refund"'
READS_REFUNDS = "import agent\ndef no_refund(input): return input not in agent.REFUNDS"


def test_an_evaluator_that_imports_the_task_by_name_sees_its_state(project):
    checks = """
    from importlib import import_module
    def no_refund(input): return input not in import_module("agent").REFUNDS
    """
    suite = project.make(KEEPS_REFUNDS, 8, evaluators=NO_REFUND_TABLE, checks=checks)
    assert suite.check().verdict == "block"


def test_state_that_is_gone_is_not_scored_as_empty(project):
    project.make(KEEPS_REFUNDS, 8, evaluators=NO_REFUND_TABLE, checks=READS_REFUNDS)
    assert project.cli("check").code == 1
    assert project.cli("score", "candidate").code == 0
    assert project.cli("gate").code == 1

    project.edit("checks.py", "import agent", "import agent  # edited")
    assert project.cli("check", "--resume").code == 1
    project.edit("checks.py", "# edited", "# edited again")
    assert "left in memory, which is gone" in flat(project.cli("score", "candidate").out)


def test_a_class_that_the_caller_put_into_a_library_is_a_patch(project, monkeypatch):
    class Scripted:
        reply = "scripted"

    monkeypatch.setattr("textwrap.TextWrapper", Scripted)
    agent = "import textwrap\ndef answer(input): return textwrap.TextWrapper.reply and input"
    assert project.make(agent).check().verdict == "pass"


def test_an_import_that_waits_for_the_other_sides_lock(project, monkeypatch):
    monkeypatch.setattr("samecase.agents.process.agent._LEAST_PATIENCE", 1)
    agent = """
    import fcntl
    LOCK = open(HERE / "index.lock", "w")
    fcntl.flock(LOCK, fcntl.LOCK_EX)
    def answer(input): return input
    """
    decision = project.make(agent).check()
    assert "They may share state" in decision.causes[0].reason
    assert "could not be loaded in two processes" in decision.caveats[0]


def test_the_latest_verdict_says_that_the_candidate_has_changed_since(project):
    suite = project.make()
    suite.check()
    assert suite.gate().caveats == []
    project.edit("agent.py", "return input", "return None")
    assert "this verdict is about an earlier version" in suite.gate().caveats[0]
