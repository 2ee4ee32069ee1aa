"""Each page says what the command line's JSON says, in whatever state the runs are."""

import re
import signal

import pytest
from support.project import echo_cases, wait_until
from support.viewer import get

pytestmark = pytest.mark.one_process

AGENT = """
import samecase, time
def answer(input, params):
    side = params["side"]
    while input == 6 and (HERE / "hold").exists() and called(f"held {side}"):
        time.sleep(0.05)
    if (side, input) == ("old", 5) and (HERE / "outage").exists():
        raise samecase.Unavailable("down")
    return "wrong" if input in {"old": (0, 1), "new": (0, 2, 3)}[side] else input
"""
TABLES = """
[run]
repeats = 3
retries = 0
concurrency = 1
[rules.holds]
metric = "correct"
by = "kind"
max_drop = 0.1
"""
CASES = [c | {"metadata": {"kind": ["偶", "odd"][c["input"] % 2]}} for c in echo_cases(12)]


def shown(value, sign=""):
    return "–" if value is None else f"{value:{sign if value else ''}.3f}"


def assert_lists_the_runs(page, project):
    heading, *rows = page.table("runs")
    listed = {row[1]: dict(zip(heading, row, strict=False)) for row in rows}
    for run in project.cli("runs", "--json").json:
        row = listed.pop(run["run"])
        assert row["Trials"] == str(run["trials"])
        verdicts = [check["verdict"] for check in run["checks"] if check["verdict"]]
        assert re.findall("pass|block|review|invalid", row["Verdict"]) == verdicts
        summary = project.cli("show", run["run"], "--json").json
        if summary["errors"]["environment"] or run["finished"]:
            assert row["correct"] == shown(summary["metrics"]["correct"]["mean"])
        else:
            assert "of 36 planned" in " ".join(row.values())
    assert not listed


@pytest.mark.parametrize("has_outage", [False, True], ids=["finished", "partly unscored"])
def test_a_check_that_has_ended(project, address, has_outage):
    project.make(AGENT, CASES, TABLES)
    if has_outage:
        project.write("outage", "")
    said = project.cli("check", "--json").json
    pages = {path: get(address, path) for path in ("/", "/compare", "/cases", "/review")}
    assert all(said["check"] in page.text for page in pages.values())
    assert {pages[path].verdict for path in ("/", "/compare", "/review")} == {said["verdict"]}
    assert all(rule["reason"] in pages["/compare"].text for rule in said["rules"])
    assert_lists_the_runs(pages["/"], project)
    baseline = said["baseline"]
    point = f"<title>baseline {baseline['run']}: {shown(baseline['metrics']['correct']['mean'])}<"
    assert point in pages["/"].html
    assert ("3 unscored" in pages["/"].text) == has_outage

    table = {row[0]: row[1:] for row in pages["/compare"].table("differences")[::-1]}
    rows = [row for row in said["metrics"] if row["metric"] == "correct"]
    assert len(rows) == 3
    for row in rows:
        name = f"kind={row['slice']['kind']}" if row["slice"] else "correct"
        assert table[name] == [
            f"{row['cases']} ({row['missing']} unscored)" if row["missing"] else str(row["cases"]),
            shown(row["baseline"]),
            shown(row["candidate"]),
            shown(row["delta"], "+"),
            f"{shown(row['low'], '+')} to {shown(row['high'], '+')}",
            "",
            str(len(row["worse"])),
            str(len(row["better"])),
        ]

    runs, labels = [said[side]["run"] for side in ("baseline", "candidate")], pages["/cases"].rows
    assert list(get(address, "/cases", run=runs, label="regressed").rows) == rows[0]["worse"]
    assert [id for id in labels if labels[id] in ("fixed", "better")] == rows[0]["better"]
    assert (rows[0]["worse"], rows[0]["better"]) == (["c2", "c3"], ["c1"])
    assert (labels["c0"], labels["c5"]) == ("failing", "unscored" if has_outage else None)

    trace = get(address, "/trace", case="c2", run=runs)
    assert project.trial(runs[1], "c2").trial.scores["correct"].reason in trace.text


def test_a_check_in_progress_and_then_interrupted(project, address):
    earlier = project.make(AGENT, CASES, TABLES).check().check
    project.write("hold", "")
    with project.start("check", "--reuse-baseline") as process:
        try:
            wait_until(lambda: "held new" in project.calls)
            wait_until(lambda: project.suite.runs()[0].trials >= 6)
            assert_is_unfinished(project, address, earlier, "is running", "still running")
        finally:
            process.send_signal(signal.SIGKILL)
    resume = "samecase check --resume"
    assert_is_unfinished(project, address, earlier, "was interrupted", resume)


def test_a_check_is_still_followed_during_its_reruns(project, address):
    agent = """
    import time
    def answer(input, params):
        while input == 0 and params["side"] == "new" and called("trial") > 1:
            time.sleep(0.05)
        return -1 if input == 0 and params["side"] == "new" else input
    """
    project.make(agent, tables='[rules.holds]\nmetric = "correct"\nrequire = "no_regression"')
    with project.start("check") as process:
        try:
            wait_until(lambda: project.calls.count("trial") > 1)
            cases = get(address, "/cases")
            assert "This is still running" in cases.text
            assert "data-live" in cases.html
        finally:
            process.kill()
    assert "samecase check --resume" in get(address, "/cases").text


def test_a_run_that_stopped_has_the_command_to_go_on(project, address):
    run = project.make().run("candidate", max_calls=2).run
    for path in ("/", "/cases"):
        assert f"samecase run {run} --resume" in get(address, path).text, path


def test_a_check_that_ran_out_of_budget_has_the_command_to_go_on(project, address):
    suite = project.make(cases=10)
    suite.check(max_calls=3)
    assert get(address, "/").text.count("samecase check --resume") == 1
    assert "This check did not finish" in get(address, "/compare").text
    suite.check(resume=True)
    assert "--resume" not in get(address, "/").text


def assert_is_unfinished(project, address, earlier, state, notice):
    runs, cases = get(address, "/"), get(address, "/cases")
    (check,) = project.cli("runs", "--json").json[0]["checks"]
    assert f"Check {check['check']} {state}" in runs.text
    assert earlier not in runs.text
    assert_lists_the_runs(runs, project)
    assert notice in cases.text
    labels = [cases.rows[id] for id in ("c0", "c1", "c2", "c4", "c9")]
    assert labels == ["failing", "better", "worse", None, "not run"]
    assert notice in get(address, "/compare").text
    assert f"a newer one: check {check['check']}" in get(address, "/compare", check=earlier).text


def test_a_sweep(project, address):
    project.make(AGENT, CASES, TABLES + '[matrix]\nside = ["old", "new"]')
    said = project.cli("sweep", "--prefer", "correct", "--json").json
    page = get(address, "/sweep")
    rows = {row[0]: row for row in page.table("variants")}
    assert said["best"] in re.search("<h1>.*?</h1>", page.html)[0]
    for variant in said["variants"]:
        row = rows[variant["variant"]]
        assert row[1].split()[1] == (
            "best" if variant["variant"] == said["best"] else variant["verdict"]
        )
        assert shown(variant["means"]["correct"]) in row
