"""Verdict, Cases, Trace and the HTML report show where two versions differ."""

import html
import re

import pytest
from support.project import VARIANTS, Project, echo_cases, report
from support.viewer import LONG_TRACE, Page, get, viewing

import samecase

pytestmark = pytest.mark.one_process

BOTH = ["baseline", "candidate"]
HOLDS = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\n'
EXACT = f"[run]\ndeterministic = true\n{HOLDS}"
PRICES = "[prices.m]\ninput = 1\noutput = 0\n"
THIRD = '[variants.third]\nside = "old"\nx = 1'
POLICY = "The policy says so. " * 60
OUTPUTS = f"""
def answer(input, params):
    word = {{"old": "granted", "new": "refused"}}[params["side"]]
    long, markdown = {POLICY!r} + word, "# Refund\\n- " + word
    return [long, {{"code": word, "text": long}}, {{"text": markdown}}, ["Hi", {{"text": markdown}}]][input]
"""
GRANTS = 'def grants(output): return "granted" in str(output)'
TWO_METRICS = """
def answer(input, params):
    if (input, params["side"]) != (0, "new"):
        return "good"
    return "rude" if called("trial") == 1 else "wrong"
"""
TWO_CHECKS = """
def polite(output): return output != "rude"
def correct(output): return output != "wrong"
"""
TWO_EVALUATORS = """
[evaluators.polite]
use = "checks:polite"
[evaluators.correct]
use = "checks:correct"
"""


def html_report(project, decision):
    samecase.write_reports(decision, html=project.folder / "r.html", suite=project.folder)
    return Page(200, {}, project.read("r.html"))


def quoted(page, case):
    """The values that "Why" shows for the case, the baseline's first."""
    parts = page.html.partition("<h2>Why</h2>")[2].partition("<h2>")[0].split('class="why"')
    (why,) = (part for part in parts if f">{case}</a>" in part)
    return [html.unescape(value) for value in re.findall("<pre>(.*?)</pre>", why, re.DOTALL)]


def marked_steps(page):
    """Each step that is marked as different, in words."""
    steps = re.findall(r"data-difference>(.*?)(?=<div class=\"step|$)", page.html, re.DOTALL)
    return [Page(200, {}, step).text for step in steps]


@pytest.fixture(scope="module")
def refusing(tmp_path_factory):
    """The viewer's address, and the HTML report."""
    project = Project(tmp_path_factory.mktemp("refusing"), isolates=False)
    evaluators = '[evaluators.correct]\nuse = "checks:grants"'
    decision = project.make(OUTPUTS, 4, EXACT, evaluators=evaluators, checks=GRANTS).check()
    with viewing(project.folder) as address:
        yield address, html_report(project, decision)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """The viewer's address, and the verdict. The third run is like the baseline."""
    project = Project(tmp_path_factory.mktemp("traced"), isolates=False)
    suite = project.make(LONG_TRACE, 2, EXACT + PRICES, variants=VARIANTS + THIRD)
    suite.run("third")
    decision = suite.check()
    with viewing(project.folder) as address:
        yield address, decision


@pytest.mark.parametrize("case", ["c0", "c1"], ids=["text", "object"])
def test_why_quotes_the_part_of_two_long_replies_that_differs(refusing, case):
    address, standalone = refusing
    for page in (get(address, "/compare"), standalone):
        endings = re.findall(r"says so\. <mark>(\w+)</mark>", "".join(quoted(page, case)))
        assert endings == ["granted", "refused"]


def test_cases_shows_the_part_of_two_long_replies_that_differs(refusing):
    page = get(refusing[0], "/cases", run=BOTH, q="c0")
    assert re.findall("<mark>(.*?)</mark>", page.html) == ["granted", "refused"]


@pytest.mark.parametrize("case", ["c2", "c3"], ids=["in an object", "in a list of objects"])
def test_why_keeps_the_lines_of_markdown(refusing, case):
    assert quoted(get(refusing[0], "/compare"), case) == [
        "# Refund\n- <mark>granted</mark>",
        "# Refund\n- <mark>refused</mark>",
    ]


def test_every_page_shows_the_trial_on_which_the_blocking_metric_failed(project, address):
    tables = f"[run]\nrepeats = 2\nconcurrency = 1\n{HOLDS}"
    suite = project.make(TWO_METRICS, 2, tables, evaluators=TWO_EVALUATORS, checks=TWO_CHECKS)
    decision = suite.check()
    assert (decision.verdict, decision.departures[0].candidate) == ("block", "wrong")
    for page in (get(address, "/trace", case="c0", run=BOTH), html_report(project, decision)):
        assert f"{decision.candidate.run} · trial 2 " in page.text
    assert f"{decision.candidate.run} wrong " in get(address, "/cases").text


def test_every_step_that_differs_is_marked_and_tools_show_their_arguments(traced):
    page = get(traced[0], "/trace", case="c0", run=BOTH)
    reworded, other_page = marked_steps(page)
    assert reworded.startswith("model chat differs")
    assert other_page.startswith('tool look_up {"page": 15}')
    assert 'tool look_up {"page": 99}' in other_page
    assert "The traces part here" in other_page


def test_of_three_traces_the_middle_one_alone_may_part(traced):
    page = get(traced[0], "/trace", case="c0", run=[*BOTH, "third"])
    _, other_page = marked_steps(page)
    assert '{"page": 99}' in other_page
    assert "The traces part here" in other_page


def test_small_costs_keep_their_digits(project, address):
    agent = LONG_TRACE + "def answer(input, params): chat([], 'Hi', params['side']); return input"
    decision = project.make(agent, 2, EXACT + PRICES).check()
    pages = [get(address, path) for path in ("/", "/compare")]
    pages += [get(address, "/trace", case="c0", run=BOTH), html_report(project, decision)]
    for shown in (report(decision), *(page.text for page in pages)):
        assert "$0.000025" in shown
        assert "$0.000036" in shown


def test_a_long_list_of_cases_opens_in_place_and_the_report_names_those_without_traces(
    project, address
):
    agent = (
        "def answer(input, params): return -1 if params['side'] == 'new' and input < 25 else input"
    )
    standalone = html_report(project, project.make(agent, echo_cases(30), EXACT).check())
    regressed = {f"c{n}" for n in range(25)}
    for page in (get(address, "/compare"), standalone):
        rule = re.search("<h2>Rules</h2>.*?</li>", page.html, re.DOTALL)[0]
        assert set(re.findall(r'class="case"[^>]*>(\w+)<', rule)) == regressed
        assert "<details><summary>and 13 more cases</summary>" in rule

    traced = set(re.findall(r">Case (\w+)</h2>", standalone.html))
    left_out = re.search(r"has the traces of 20 cases\. .*? those of: (.*?)\.", standalone.text)[1]
    assert set(left_out.split(", ")) == regressed - traced
