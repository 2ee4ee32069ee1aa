"""The viewer over HTTP. `test_browser.py` has what needs a browser."""

import html
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import url2pathname

import pytest
from support.project import Project, echo_cases, wait_until
from support.viewer import get, started, viewing

from samecase.model import Span, Trace
from samecase.report.pages.graphs import graph
from samecase.report.pages.marks import marked, pretty

pytestmark = pytest.mark.one_process

AGENT = """
import samecase
def answer(input, params):
    side = params["side"]
    if (side, input) == ("new", 4):
        raise ValueError("burst" + ", at length" * 100)
    if (side, input) == ("third", 7):
        raise samecase.Unavailable("down")
    wrong = {"old": (7, 8), "new": (3, 8), "third": (1,)}[side]
    return f"Größe 错 {side}" if input in wrong else input
"""
TABLES = """
[variants.third]
side = "third"
[run]
deterministic = true
retries = 0
[rules.holds]
metric = "correct"
require = "no_regression"
"""
ASKS = f'{TABLES}on_fail = "review"'
CASES = [c | {"metadata": {"kind": ["偶", "odd"][c["input"] % 2]}} for c in echo_cases(30)]
BOTH = ["baseline", "candidate"]


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("blocked"))
    project.make(AGENT, CASES, TABLES).run("third")
    assert project.suite.check().verdict == "block"
    with viewing(project.folder) as address:
        yield address


@pytest.mark.sample
def test_the_command_says_where_it_listens_and_stops_on_ctrl_c(project):
    project.make()
    with project.start("view", "--port", "0", "--json") as process:
        try:
            said = ""
            while not said.rstrip().endswith("}"):
                said += process.stdout.readline() or pytest.fail(process.stderr.read())
            assert (address := json.loads(said)["url"]).startswith("http://127.0.0.1:")
            assert "No runs yet" in get(address, "/").text
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
        finally:
            process.kill()


def test_only_the_token_or_its_cookie_lets_anyone_in(project, address, monkeypatch):
    project.make(AGENT, CASES[:5], ASKS).check()
    bare = address.rpartition("/")[0]
    form = {"rule": '"holds"', "decision": "approve", "reason": "Fine", "by": "QA"}
    cookie = get(address, "/").headers["set-cookie"].partition(";")[0]
    for headers in ({}, {"Cookie": cookie + "0"}, {"Cookie": cookie.replace("=", "=9")}):
        for path in ("/", "/pulse", "/review", "/nowhere", f"/{'0' * 32}/", "/%E4%B8%AD/"):
            assert get(bare, path, headers).status == 403
        assert get(bare, "/review", headers | {"Origin": bare}, form).status == 403
    assert not (project.folder / "samecase-ledger").exists()

    page = get(bare, "/review", {"Cookie": cookie})
    assert "All of holds" in page.text
    assert address.rpartition("/")[2] not in f"{cookie} {page}"
    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert get(bare, "/review", {"Cookie": cookie}).status == 403


def test_a_forwarded_port_can_read_and_write(project, address):
    project.make(AGENT, CASES[:5], ASKS).check()
    form = {"rule": '"holds"', "decision": "approve", "reason": "Fine", "by": "QA"}
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert "QA approved holds" in get(address, "/review", headers, form).text


def test_the_store_and_the_token_are_private_and_a_token_that_was_not_is_replaced(project):
    def token():
        with started(project) as address:
            return address.rpartition("/")[2]

    project.make()
    first, store = token(), project.folder / ".samecase"
    (file,) = store.glob("*.token")
    assert [path.stat().st_mode & 0o777 for path in (store, file)] == [0o700, 0o600]
    file.chmod(0o644)
    assert token() != first


def test_the_browsers_command_line_has_no_token(project):
    project.make()
    browser = project.write("browser", '#!/bin/sh\necho "$@" > draft && mv draft opened')
    browser.chmod(0o755)
    terminal, device = os.openpty()
    command = [sys.executable, "-m", "samecase", "view", "--port", "0"]
    env = os.environ | {"BROWSER": str(browser)}
    with (
        os.fdopen(terminal) as printed,
        subprocess.Popen(command, cwd=project.folder, env=env, stdout=device) as process,
    ):
        os.close(device)
        try:
            address = printed.readline().split()[0]
            wait_until((project.folder / "opened").exists)
            file = Path(url2pathname(project.read("opened").strip().removeprefix("file://")))
            assert (address in file.read_text(), file.stat().st_mode & 0o777) == (True, 0o600)
            assert address.rpartition("/")[2] not in project.read("opened")
        finally:
            process.kill()


def test_a_port_in_use_is_a_usage_error(project):
    project.make()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("view", "--port", taken.getsockname()[1])
    assert (done.code, "cannot be used" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("other.example", 400), ("127.0.0.1.other.example", 400)],
)
def test_only_loopback_names_are_served(blocked, host, status):
    reply = get(blocked, "/", {"Host": host})
    assert (reply.status, "holds" in reply.html) == (status, status == 200)


def test_pages_load_nothing_from_elsewhere_and_cannot_be_framed(blocked):
    policy = get(blocked, "/").headers["content-security-policy"]
    assert ("default-src 'self'" in policy, "frame-ancestors 'none'" in policy) == (True, True)


def test_only_its_own_pages_decide_and_only_on_what_awaits_a_decision(project, address):
    project.make(AGENT, CASES[:5], ASKS).check()
    form = {"rule": '"holds"', "decision": "reject", "reason": "No", "by": "QA"}
    for origin in (None, "null", "http://other.example", "http://127.0.0.1:1"):
        assert get(address, "/review", {"Origin": origin} if origin else {}, form).status == 403
    own = {"Origin": address}
    for wrong in ({"reason": " "}, {"by": ""}, {"decision": ""}, {"case": '"c0"'}, {"rule": "{"}):
        assert get(address, "/review", own, form | wrong).status == 400
    assert not (project.folder / "samecase-ledger").exists()

    assert "QA rejected holds: No" in get(address, "/review", own, form).text
    stale = get(address, "/review", own, form | {"decision": "approve"})
    assert "no longer awaits" in stale.text
    assert project.suite.gate(*BOTH).verdict == "block"


def test_an_approval_on_a_page_from_before_overrides_no_block(project, address):
    project.make(AGENT, CASES[:5], ASKS).check()
    project.edit("samecase.toml", 'on_fail = "review"', "")
    form = {"rule": '"holds"', "decision": "approve", "reason": "Fine", "by": "QA"}
    assert get(address, "/review", {"Origin": address}, form).status == 400
    assert project.suite.gate(*BOTH).verdict == "block"


def test_looking_at_an_old_queue_leaves_the_latest_verdict(project, address):
    old = project.make(AGENT, CASES[:5], ASKS).check()
    project.make(cases=CASES[:5], tables=ASKS).check()
    assert "All of holds" in get(address, "/review", run=old.candidate.run).text
    assert re.search(r'class="verdict (\w+)', get(address, "/").html)[1] == "pass"


def test_regressions_come_first_and_the_rest_on_further_pages(blocked):
    rows = list(get(blocked, "/cases").rows.items())
    first = {"c3": "blocking", "c4": "blocking", "c8": "failing", "c7": "fixed", "c0": None}
    assert (rows[:5], len(rows)) == (list(first.items()), 25)
    for page in (2, 99):
        assert list(get(blocked, "/cases", run=BOTH, page=page).rows) == [
            f"c{n}" for n in range(25, 30)
        ]


@pytest.mark.parametrize(
    ("filters", "cases"),
    [
        ({"label": "blocking"}, "c3 c4"),
        ({"label": "blocking", "slice": "kind=偶"}, "c4"),
        ({"error": "task"}, "c4"),
        ({"error": "environment"}, ""),
        ({"q": "GRÖßE 错 new"}, "c3 c8"),
        ({"q": "错 old"}, "c8 c7"),
        ({"q": "Burst"}, "c4"),
        ({"q": "c29"}, "c29"),
        ({"q": "expected 3"}, "c3"),
        ({"q": "status"}, ""),
        ({"slice": "no such"}, ""),
    ],
)
def test_filters_and_search(blocked, filters, cases):
    reply = get(blocked, "/cases", run=BOTH, **filters)
    assert (list(reply.rows), "No case matches" in reply.text) == (cases.split(), not cases)


def test_the_way_back_from_a_trace_keeps_the_filters(blocked):
    filtered = get(blocked, "/cases", run=BOTH, label="blocking", slice="kind=偶")
    trace = get(blocked, filtered.link("c4"))
    assert list(get(blocked, trace.link("Every case")).rows) == ["c4"]


def test_one_filter_has_the_cases_of_a_slice_that_got_worse_and_no_flaky_one(project, address):
    agent = """
    def answer(input, params):
        is_new = params["side"] == "new"
        is_unlucky = input == 5 and is_new and called("luck") == 1
        if is_unlucky or (is_new and input in (1, 2)):
            return "no"
        return 3.0 if is_new and input == 3 else input
    """
    whole = '[evaluators.whole]\nuse = "checks:whole"\n'
    rule = '[run]\nrepeats = 3\n[rules.holds]\nmetric = "correct"\nrequire = "no_regression"'
    checks = "def whole(output): return type(output) is not float"
    assert project.make(agent, CASES[:8], whole + rule, checks=checks).check().verdict == "block"
    odd = get(address, "/cases", run=BOTH, slice="kind=odd")
    assert odd.rows == {"c1": "blocking", "c3": "regressed", "c5": "flaky", "c7": None}
    assert list(get(address, odd.link("regressed 2")).rows) == ["c1", "c3"]
    assert list(get(address, odd.link("flaky 1")).rows) == ["c5"]


@pytest.mark.sample
def test_three_runs_side_by_side_where_a_missing_score_is_no_improvement(blocked):
    runs = [*BOTH, "third"]
    reply = get(blocked, "/cases", run=runs)
    labels = {"c1": "worse", "c7": "unscored", "c3": "failing", "c4": "failing", "c8": "failing"}
    assert list(reply.rows.items())[:5] == list(labels.items())
    assert all(f"错 {side}" in reply.text for side in ("old", "new", "third"))
    assert list(get(blocked, "/cases", run=runs, error="environment").rows) == ["c7"]
    assert get(blocked, "/trace", run=runs, case="c7").html.count('class="card side"') == 3


def test_any_two_runs_compare_by_any_key(blocked):
    assert (
        "For a verdict: samecase gate" in get(blocked, "/compare", run=["third", "candidate"]).text
    )
    assert "kind=偶" in get(blocked, "/compare", run=BOTH, by="kind").text
    ticked = get(blocked, "/compare", run=BOTH[::-1], ticked=1)
    assert "block holds" in ticked.text


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/nowhere", 404, "no such page"),
        ("/compare?run=baseline", 400, "takes two runs"),
        ("/compare?run=baseline&run=cases.jsonl", 400, "no run 'cases.jsonl'"),
        ("/cases?run=git:HEAD", 400, "no run 'git:HEAD'"),
        ("/cases?run=%00%ff", 400, "no run"),
        ("/trace?case=c1", 400, "Choose one"),
        ("/trace?run=baseline&case=zz", 400, "'zz' has not been run"),
        ("/review?run=third", 400, "no verdict"),
        ("/trace?run=baseline&case=c1&trial=9", 200, "trial 1"),
        ("/cases?run=baseline&page=-x&metric=x&label=x&error=x", 200, "No case matches"),
        ("/compare?run=baseline&run=candidate&by=x", 200, "block holds"),
    ],
)
def test_a_bad_address_is_explained(blocked, path, status, said):
    reply = get(blocked, path)
    assert (reply.status, said in reply.text) == (status, True), reply.text


def test_empty_pages_say_what_to_do(project, address):
    project.make()
    hints = dict.fromkeys(["/", "/compare", "/cases", "/review"], "samecase check")
    for path, hint in (hints | {"/label": 'use = "judge"', "/dataset": "samecase record"}).items():
        reply = get(address, path)
        assert (reply.status, hint in reply.text) == (200, True), path
    project.edit("samecase.toml", "dataset", "datset")
    assert "datset" in get(address, "/").text


def test_a_broken_case_file_needs_fixing(project, address):
    project.make()
    project.write("cases.jsonl", '{"id": "c0", "input": ')
    assert re.search("This needs fixing .*cases.jsonl", get(address, "/dataset").text)


def test_a_check_keeps_its_address_when_its_candidate_is_checked_again(project, address):
    suite = project.make(AGENT, CASES[:5], TABLES)
    for variant in ("baseline", "candidate", "third"):
        suite.run(variant)
    first = suite.gate("baseline", "candidate").check
    bookmark = get(address, "/").link("✕ block")
    suite.gate("third", "candidate")
    project.edit("samecase.toml", "[rules.holds]", "[rules.renamed]")
    suite.gate("baseline", "candidate")
    assert f"Check {first}: baseline" in get(address, bookmark).text
    assert get(address, "/").table("runs")[2][3] == "✕ block ✕ block ✕ block"


@pytest.mark.parametrize(
    "scoring", ["True", "input < 3 or output == 7"], ids=["another mean", "the same mean"]
)
def test_runs_marks_a_verdict_as_outdated_once_another_evaluator_has_scored(
    project, address, scoring
):
    evaluators = '[evaluators.correct]\nuse = "checks:correct"'
    checks = "def correct(input, output): return output == input"
    agent = (
        "def answer(input, params): return -1 if params['side'] == 'new' and input > 2 else input"
    )
    suite = project.make(agent, 5, TABLES, evaluators=evaluators, checks=checks)
    suite.check()
    assert "outdated" not in get(address, "/").text
    project.edit("checks.py", "output == input", scoring)
    suite.score("candidate")
    page = get(address, "/")
    assert "This verdict is outdated" in page.text
    assert "block, outdated" in page.text


def test_a_changed_dataset_shows_in_the_trend_the_history_and_an_old_verdict(project, address):
    suite = project.make(AGENT, CASES[:5], TABLES)
    suite.record(reason="The first cases", by="QA")
    decision = suite.check()
    runs = [decision.baseline.run, decision.candidate.run]
    assert "This verdict is outdated" not in get(address, "/compare").text

    project.edit("cases.jsonl", '"expected_output": 3', '"expected_output": "Größe 错 new"')
    assert "Not recorded yet" in get(address, "/dataset").text
    suite.record(reason="三是错的", by="QA")
    assert "三是错的" in get(address, "/dataset").text
    assert list(get(address, "/dataset", q="错").rows) == ["c3"]
    suite.score(runs[1])
    assert "The cases changed" in get(address, "/").text
    assert "This verdict is outdated" in get(address, "/compare").text
    assert get(address, "/cases", run=runs).rows["c3"] is None


def test_a_verdict_against_a_results_file_has_its_pages(project, address, monkeypatch):
    project.make(AGENT, CASES[:4], TABLES).run("candidate")
    project.write("old.csv", "case_id,score.correct\nc0,1\nc1,1\nc2,1\nc3,1\n")
    monkeypatch.chdir(project.folder)
    assert project.suite.gate("old.csv", "candidate").verdict == "block"
    for link in re.findall(
        r'href="(\./[ctr][^"]*)"', get(address, "/compare").html + get(address, "/review").html
    ):
        assert get(address, html.unescape(link)).status == 200, link


def test_differences_are_marked_by_word_by_character_in_chinese_and_by_line_in_long_texts():
    def marks(text, other):
        parts = marked(text, other)
        assert "".join(part for part, _ in parts) == text
        return [part for part, differs in parts if differs]

    assert marks("costs 0.92 in all", "costs 0.7 in all") == ["0.92"]
    assert marks("华东区的净收入很高", "华东区的消耗很高") == ["净收入"]
    rules = "".join(f"Rule {n} holds.\n" for n in range(1000))
    edited = f"Hi\n{rules}Be brief.\n{rules}Bye"
    assert marks(edited, f"Hello\n{rules}{rules}End") == ["Hi\n", "Be brief.\n", "Bye"]


@pytest.mark.parametrize("lines", [20, 100, 400])
def test_repeated_lines_that_both_texts_have_are_not_marked(lines):
    same = "Same line here.\n" * lines
    parts = marked(f"{same}Yes\n{same}Bye", f"{same}No\n{same}End")
    assert [part.strip() for part, differs in parts if differs] == ["Yes", "Bye"]


def test_a_value_laid_out_is_the_same_json():
    value = {"a": [{"b": "长" * 70, "c": None}, [], 'x\n"'], "d": {"e": 1}}
    assert json.loads(pretty(value)) == value


def test_a_route_is_drawn_among_the_branches_that_other_traces_took():
    def trace(*steps):
        nodes = [(at, name) for at, step in enumerate(steps, 1) for name in step.split()]
        spans = [
            Span(f"{at}{n}", None, n, "node", 0, attributes={"graph.step": at}) for at, n in nodes
        ]
        return Trace("t", spans)

    drawn = graph(trace("plan", "left right", "plan"), [trace("plan", "refuse")])
    visits = {node.name: node.visits for node in drawn.nodes}
    assert visits == {"plan": [1, 3], "left": [2], "right": [2], "refuse": []}
    assert [edge.is_taken for edge in drawn.edges] == [False, True, True, True, True]
