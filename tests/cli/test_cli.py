import json
import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest
from rich.cells import cell_len
from support.project import flat, report

HOSTILE = "nul\0 \x1b[31mred [/note] [bold]x \ud83d"


@pytest.mark.sample
def test_the_starter_suite_reaches_a_verdict_and_its_last_line_shows_more(project):
    assert project.cli("init", "示範 demo").code == 0
    assert project.cli("init", "示範 demo").code == 2
    done = project.cli("check", "--suite", "示範 demo")
    assert (done.code, done.out.split()[0]) == (1, "BLOCK")
    _, *arguments = shlex.split(done.out.splitlines()[-1])
    shown = project.cli(*arguments).out
    assert "My card was stolen." in shown
    assert 'expected "security", got "billing"' in shown


def test_json_is_alone_on_standard_output_whatever_the_task_prints(project):
    agent = """
    import os, sys
    print("on import")
    def answer(input):
        print("python", file=sys.__stdout__)
        os.system("echo child")
        return input
    """
    project.make(agent)
    done = project.cli("check", "--json")
    assert all(noise in done.err for noise in ("on import", "python", "child"))
    decision = done.json
    assert decision.keys() >= {
        "baseline",
        "candidate",
        "differences",
        "metrics",
        "verdict",
        "calls",
        "conditions",
        "rules",
    }
    assert decision["candidate"].keys() >= {
        "run",
        "variant",
        "dataset",
        "cases",
        "trials",
        "errors",
        "metrics",
    }
    assert decision["candidate"]["metrics"]["correct"].keys() >= {"mean", "scored", "planned"}
    assert decision["metrics"][0].keys() >= {
        "metric",
        "slice",
        "cases",
        "baseline",
        "candidate",
        "delta",
        "low",
        "high",
        "worse",
        "better",
    }
    assert decision["rules"][0].keys() >= {"rule", "slice", "verdict", "cases", "reason"}
    run = decision["candidate"]["run"]
    assert project.cli("runs", "--json").json[0]["run"] == run
    assert project.cli("show", run[:5], "c1", "--json").json["trials"][0]["trial"]["output"] == 1


@pytest.mark.parametrize(
    "arguments", [["check", "--nope"], ["gate", "a"], ["check"], ["run", "--where", "x"]]
)
def test_wrong_usage_is_exit_2_with_one_json_value(project, arguments):
    done = project.cli(*arguments, "--json")
    assert (done.code, list(done.json)) == (2, ["error"])


def test_reports_fit_80_columns_with_chinese_text(project):
    agent = "def answer(input, params): return input if params['side'] == 'old' else '錯' * 99"
    cases = [
        {
            "id": f"很長的案例名稱{'很長' * n}",
            "input": "請問" * 70,
            "expected_output": "請問" * 70,
            "metadata": {"類別": "退款與換貨" * n},
        }
        for n in range(1, 9)
    ]
    rules = '[rules."正確率不得下降"]\nmetric = "correct"\nby = "類別"\nmax_drop = 0'
    suite = project.make(agent, cases, rules)
    decision = suite.check()
    results = [
        decision,
        decision.candidate,
        suite.runs(),
        suite.plan(),
        suite.details("candidate")[0],
    ]
    for result in results:
        assert max(map(cell_len, report(result).splitlines())) <= 80
    rows = [line for line in report(decision).splitlines() if "-1.000 " in line]
    assert len(rows) == 9
    assert len({cell_len(line[: line.index("-1.000")]) for line in rows}) == 1


def test_users_text_stays_text_in_the_terminal(project):
    agent = f"def answer(input, params): return input if params['side'] == 'old' else {HOSTILE!r}"
    checks = "from samecase import Score\ndef judge(input, output): return Score(input == output, str(output))"
    project.make(agent, 1, evaluators='[evaluators.j]\nuse = "checks:judge"', checks=checks)
    checked, shown = project.cli("check"), project.cli("show", "candidate", "c0", "--full")
    assert checked.code == 1
    for done in (checked, shown):
        assert r"nul\x00 \x1b[31mred [/note] [bold]x \ud83d" in flat(done.out)


def test_a_terminal_gets_a_progress_bar(project):
    project.make("import time\ndef answer(input): time.sleep(0.2); return 1 // input", 4)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "samecase", "run", "--json", "--concurrency", "1"]
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(
        command, cwd=project.folder, stdout=subprocess.PIPE, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                drawn += chunk
        assert json.load(process.stdout)["trials"] == 4
    os.close(ours)
    assert b"1 error, $0.00" in drawn
    assert b"/4" in drawn


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"pydantic", "rich", "opentelemetry", "msgspec"}),
        (["run"], {"numpy", "scipy", "genai_prices", "packaging", "httpx"}),
        (["run"], {"opentelemetry.sdk", "rich.progress", "samecase.evaluators.numbers"}),
    ],
)
def test_heavy_imports_stay_off_the_quick_paths(project, arguments, unneeded):
    project.make()
    # An installed plugin of pydantic's, such as Logfire's, imports what it likes.
    env = {"PYTHONPROFILEIMPORTTIME": "1", "PYDANTIC_DISABLE_PLUGINS": "1"}
    lines = project.cli(*arguments, env=env).err.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & unneeded


def test_a_reader_that_stops_early_does_not_turn_a_pass_into_a_block(project):
    project.make()
    with project.start("check") as process:
        process.stdout.close()
        process.stderr.read()
    assert process.returncode == 0


@pytest.mark.parametrize(
    "start", ["start_span('step').end()", "start_as_current_span('step').__enter__().end()"]
)
def test_an_agent_that_has_only_opentelemetrys_api_is_traced_from_its_first_trial(project, start):
    agent = f"""
from opentelemetry import trace
tracer = trace.get_tracer("agent")
def answer(input):
    tracer.{start}
    return input
"""
    project.make(agent, 16)
    details = project.suite.details(project.cli("run", "--json").json["run"])
    assert {detail.trials[0].traces[0].spans[-1].name for detail in details} == {"step"}
