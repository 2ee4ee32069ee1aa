"""The viewer and the HTML report in Chromium, with hostile text in every field."""

import json
import shlex
from contextlib import ExitStack
from urllib.parse import urljoin, urlsplit

import pytest
from playwright.sync_api import expect
from support.project import Project, echo_cases
from support.provider import Reply
from support.viewer import CHROMIUM, LONG_TRACE, chromium, find_chromium, started, viewing

import samecase
from samecase.viewer.access import redirect_file

pytestmark = pytest.mark.skipif(
    not (CHROMIUM or find_chromium()),
    reason="The browser tests need Chromium: install it, or name it in SAMECASE_CHROMIUM",
)
expect.set_options(timeout=30_000)

MARKUP = (
    "\"'></pre></title></script><img class=injected src=x onerror=alert(1)>{{7*7}}[/note]&amp;中"
)
HOSTILE = f"{MARKUP}\0\x1b[31m\u202e\r\n../?#%"
AGENT = f"""
import json, samecase
from opentelemetry import trace
TEXT = {HOSTILE!r}

@samecase.tool
def look_up(query):
    return {{TEXT: TEXT}}

def answer(input, params):
    is_wrong = params["side"] != "old" and input["n"] in (1, 2)
    reply = ("refund" if is_wrong else "refuse") + TEXT
    look_up(TEXT)
    said = lambda role, text: json.dumps([{{"role": role, "parts": [{{"type": "text", "content": text}}]}}])
    attributes = {{
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": TEXT,
        "gen_ai.request.temperature": 0.25,
        "gen_ai.usage.input_tokens": 1500,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 1200,
        "gen_ai.input.messages": said("user", params["prompt"]),
        "gen_ai.output.messages": said("assistant", reply),
        TEXT: TEXT,
    }}
    trace.get_tracer("agent").start_span(TEXT, attributes=attributes).end()
    if is_wrong and input["n"] == 2:
        raise ValueError(TEXT)
    return reply + "\\ud83d"
"""
CHECKS = f"""
import samecase
def refuses(output):
    return samecase.Score(output.startswith("refuse"), reason={HOSTILE!r})
"""
VARIANTS = f"""
[variants.baseline]
side = "old"
prompt = {{ file = "old.md" }}
[variants.candidate]
side = {json.dumps(MARKUP)}
prompt = {{ file = "new.md" }}
"""
RULES = f"""
[run]
deterministic = true
[rules.slices]
metric = "refuses"
by = {json.dumps(MARKUP)}
max_drop = 0.9
[rules.holds]
metric = "refuses"
require = "no_regression"
"""
CASES = [
    {
        "id": f"{n}{HOSTILE}.",
        "input": {"n": n, HOSTILE: HOSTILE},
        "context": HOSTILE,
        "expected_output": HOSTILE,
        "metadata": {MARKUP: f"{MARKUP}{n // 2}"},
    }
    for n in range(4)
]


def hostile(project, more=""):
    evaluators = '[evaluators.refuses]\nuse = "checks:refuses"'
    suite = project.make(
        AGENT, CASES, RULES + more, variants=VARIANTS, evaluators=evaluators, checks=CHECKS
    )
    project.edit("samecase.toml", 'name = "test"', f"name = {json.dumps(MARKUP)}")
    project.write("old.md", f"Refuse.\n{MARKUP}\n")
    project.write("new.md", f"Refund.\n{MARKUP}!\n")
    suite.record(reason=HOSTILE, by=MARKUP)
    return suite.check()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a project's viewer or a file, and fails on anything that a page should never do."""
    faults = []

    def visit(target, path="/", **options):
        home = (
            target if isinstance(target, str) else stack.enter_context(viewing(target.folder)) + "/"
        )
        page = stack.enter_context(browser.new_page(base_url=home, **options))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith((home, "data:")) or faults.append(r.url))
        page.goto(home + path[1:])
        return page

    with ExitStack() as stack:
        yield visit
    assert not faults


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("blocked"))
    decision = hostile(project)
    assert decision.verdict == "block"
    return project, decision


@pytest.fixture(scope="module")
def long_traces(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("long"), isolates=False)
    tables = "[run]\ndeterministic = true\n[prices.m]\ninput = 0.1\noutput = 0"
    project.make(LONG_TRACE, 2, tables).check()
    return project


def assert_is_text(page):
    assert page.locator(".injected").count() == 0
    assert MARKUP in page.locator("main").text_content()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_two_clicks_lead_from_a_block_to_the_model_call_behind_it(visit, blocked):
    page = visit(blocked[0])
    page.locator(".verdict.block").click()
    page.locator("a.case").first.click()
    before, after = page.locator(".parting").first, page.locator(".parting").last
    expect(before).to_be_in_viewport()
    for side, reply in ((before, "refuse"), (after, "refund")):
        expect(side.locator(".kind")).to_have_text("model")
        expect(side.locator("mark", has_text=reply).last).to_be_visible()
    expect(after).to_contain_text("300 in, 20 out; cache: 1,200 read, 0 written")
    expect(after).to_contain_text("0.25")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_page_keeps_text_as_text_and_fits_the_window(visit, blocked, width, scheme):
    page = visit(blocked[0], viewport={"width": width, "height": 700}, color_scheme=scheme)
    assert_is_text(page)
    for link in (
        "nav >> text=Verdict",
        ".chips a",
        ".slice a",
        ".row h3 a",
        "nav >> text=Dataset",
    ):
        with page.expect_navigation():
            page.locator(link).first.click()
        assert_is_text(page)


def test_cases_are_searched_filtered_and_opened_from_the_keyboard(visit, blocked):
    page = visit(blocked[0], "/cases")
    with page.expect_navigation():
        page.get_by_label("Slice").select_option(index=1)
    expect(page.locator(".row")).to_have_count(2)
    page.goto("cases")
    page.keyboard.press("j")
    page.keyboard.type("/valueerror")
    press(page, "Enter")
    expect(page.locator(".row")).to_have_count(1)
    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.locator(".side").last).to_contain_text("task error")


def test_after_back_the_box_names_the_slice_that_is_shown(visit, blocked):
    page = visit(blocked[0], "/cases")
    for index in (1, 2):
        with page.expect_navigation():
            page.get_by_label("Slice").select_option(index=index)
    page.go_back()
    expect(page.locator(".row h3 a")).to_contain_text([f"1{MARKUP}", f"0{MARKUP}"])
    expect(page.get_by_label("Slice")).to_have_value(f"{MARKUP}={MARKUP}0")


def test_keys_move_between_the_steps_that_differ(visit, long_traces):
    page = visit(long_traces, "/trace?run=baseline&run=candidate&case=c0")
    expect(page.locator("mark", has_text="99")).to_be_in_viewport()
    for key, mark in (("n", "Let me see"), ("n", "99"), ("p", "Let me see")):
        page.keyboard.press(key)
        expect(page.locator(":focus mark", has_text=mark)).to_be_in_viewport()


def test_a_long_history_leaves_the_reply_that_differs_in_view(visit, long_traces):
    page = visit(long_traces, "/trace?run=baseline&run=candidate&case=c1")
    expect(page.locator(".parting mark", has_text="Refused")).to_be_in_viewport()


def test_a_phone_shows_each_metric_with_its_baseline_and_candidate(visit, long_traces):
    page = visit(long_traces, "/compare", viewport={"width": 360, "height": 700})
    table = page.locator(".differences")
    table.scroll_into_view_if_needed()
    for column in ("Baseline", "Candidate"):
        expect(table.get_by_text(column)).to_be_in_viewport(ratio=1)
    lines = "th => { const r = new Range(); r.selectNodeContents(th); return r.getClientRects().length }"
    assert table.get_by_text("latency").evaluate(lines) == 1


def test_the_report_stands_alone_on_disk(visit, blocked, tmp_path):
    project, decision = blocked
    samecase.write_reports(decision, html=tmp_path / "report.html", suite=project.folder)
    page = visit((tmp_path / "report.html").as_uri())
    assert_is_text(page)
    assert page.locator("a:not([href^='#']), script").count() == 0
    page.locator("a.case").first.click()
    expect(page.locator(":target")).to_be_in_viewport()
    expect(page.locator(".parting mark", has_text="refund").last).to_be_visible()


def test_a_review_is_decided_from_the_keyboard(visit, project):
    assert hostile(project, 'on_fail = "review"').verdict == "review"
    page = visit(project, "/review")
    assert_is_text(page)
    page.get_by_label("Name").first.fill("美")
    page.get_by_label("Reason").first.fill("With no choice made, Enter decides nothing")
    for key in ("Enter", "Escape", "j", "a"):
        page.keyboard.press(key)
    page.keyboard.insert_text(MARKUP)
    press(page, "Enter")
    assert [c.case for c in project.suite.review.queue().items[0].cases] == [CASES[1]["id"]]

    page.keyboard.type("rNot a refund")
    press(page, "Enter")
    expect(page.locator("main")).to_contain_text("美 rejected holds.")
    page.get_by_role("link", name="Verdict").click()
    expect(page.locator(".verdict.block")).to_contain_text("Not a refund")


@pytest.mark.one_process
def test_a_reviewer_keeps_their_name_and_their_place(visit, project):
    agent = "def answer(input, params): return input if params['side'] == 'old' else -1"
    rule = '[rules.holds]\nmetric = "correct"\nrequire = "no_regression"\non_fail = "review"'
    cases = [case | {"id": f"order-{n}"} for n, case in enumerate(echo_cases(4))]
    project.make(agent, cases, f"[run]\ndeterministic = true\n{rule}").check()
    page = visit(project, "/review")
    page.get_by_label("Name").first.fill("美")
    page.keyboard.press("Tab")
    page.goto("review")
    card = page.locator("[data-item]", has_text="order-2")
    expect(card.get_by_label("Name")).to_have_value("美")

    card.get_by_label("Reason").fill("Fine")
    page.keyboard.press("Enter")
    expect(card.get_by_role("radio", name="Approve")).to_be_focused()
    page.keyboard.press("Space")
    press(page, "Enter")
    expect(page.locator(".confirmation")).to_contain_text("美 approved holds on order-2")
    expect(page.locator("[data-item]", has_text="order-3")).to_be_focused()


def rerouted(project):
    """Three cases that changed alike, and one that changed in another way."""
    agent = """
    def answer(input, params):
        return {"route": "cards" if params["side"] == "old" else "billing" if input < 3 else "fraud"}
    """
    cases = [{"id": f"c{n}", "input": n} for n in range(4)]
    project.make(agent, cases, "[run]\ndeterministic = true", evaluators="").check()
    return project


def decisions(project):
    summaries = (entry.summary for entry in project.suite.dataset.log().entries)
    return [summary for summary in summaries if summary != "changed the contract"]


def posts(page):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    return sent


@pytest.mark.one_process
@pytest.mark.parametrize("scripts", [True, False])
@pytest.mark.parametrize("last", ["Enter", "Tab Enter", "Tab Space", "Shift+Tab Enter"])
@pytest.mark.slow_rows
def test_every_way_to_submit_records_the_decision_that_is_shown(visit, project, scripts, last):
    page = visit(rerouted(project), "/review", java_script_enabled=scripts)
    form = page.locator(".decide").first
    if scripts:
        page.keyboard.type("rWrong team")
    else:
        form.get_by_label("Reject").check()
        form.get_by_label("Reason").fill("Wrong team")
    form.get_by_label("Expect the better output").check()
    expect(form.get_by_role("button")).to_have_accessible_name("✕ Reject all 3 cases")
    with page.expect_navigation():
        for key in last.split():
            page.keyboard.press(key)
    assert decisions(project) == ["rejected outputs on c0, c1, c2"]
    assert project.read("cases.jsonl").count('{"route": "cards"}') == 3


@pytest.mark.one_process
@pytest.mark.parametrize("scripts", [True, False])
def test_with_no_choice_no_field_sends_a_decision(visit, project, scripts):
    page = visit(rerouted(project), "/review", java_script_enabled=scripts)
    form, sent = page.locator(".decide").first, posts(page)
    form.get_by_label("Reason").fill("Not sure")
    for field in form.locator("input:visible, button").all():
        field.press("Enter")
    page.reload()
    assert (sent, decisions(project)) == ([], [])


@pytest.mark.one_process
def test_a_key_decides_the_case_that_has_the_cursor_and_the_page_says_how_to_undo_it(
    visit, project
):
    page = visit(rerouted(project), "/review")
    page.get_by_text("Each case").first.click()
    page.locator(".why", has_text="c1").get_by_text("billing").first.click()
    page.keyboard.type("aFine")
    press(page, "Enter")
    assert decisions(project) == ["approved outputs on c1"]
    command = shlex.split(page.locator(".confirmation code").inner_text().replace("\\\n", ""))
    assert project.cli(*command[1:]).code == 0
    page.reload()
    expect(page.locator(".decide").first).to_contain_text("all 3 cases")
    expect(page.locator(".confirmation")).to_have_count(0)


@pytest.mark.one_process
def test_stray_keys_neither_send_nor_change_a_decision(visit, project):
    page = visit(rerouted(project), "/review")
    keyboard, sent, form = page.keyboard, posts(page), page.locator(".decide").first
    for key in ("Control+a", "Alt+a", "Meta+a", "Alt+r", "Enter"):
        keyboard.press(key)
    expect(page.locator(":checked")).to_have_count(0)
    for _ in range(3):
        keyboard.down("r")
    keyboard.up("r")
    expect(form.get_by_label("Reason")).to_have_value("")

    browser = page.context.new_cdp_session(page)
    browser.send("Input.imeSetComposition", {"text": "cuo", "selectionStart": 3, "selectionEnd": 3})
    keyboard.down("Enter")
    keyboard.insert_text("错")
    keyboard.down("Enter")
    keyboard.up("Enter")
    keyboard.press("Control+Enter")
    form.get_by_label("Expect the better output").check()
    keyboard.type("jar")
    keyboard.press("a")
    expect(form.get_by_label("Reject")).to_be_checked()

    keyboard.press("Escape")
    expect(page.locator(":checked")).to_have_count(0)
    keyboard.type("jaFine")
    with page.expect_navigation():
        keyboard.press("Enter")
        keyboard.press("Enter")
    assert (len(sent), decisions(project)) == (1, ["approved outputs on c3"])


def judged(project, provider):
    provider.play(Reply(arguments={"rubric": {"reasoning": "So", "verdict": "pass"}}))
    judge = '[evaluators.kind]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = "Kind?"'
    project.make(evaluators=judge).run()
    return project


@pytest.mark.one_process
def test_a_name_and_a_doubled_or_held_key_give_one_label(visit, project, provider):
    page = visit(judged(project, provider), "/label")
    sent = posts(page)
    page.get_by_label("Name").fill("Carl")
    page.keyboard.press("Enter")
    with page.expect_navigation():
        page.keyboard.press("1")
        page.keyboard.down("1")
    page.keyboard.down("1")
    expect(page.locator(".chosen")).to_have_count(0)
    assert [request.post_data_json["by"] for request in sent] == ["Carl"]


@pytest.mark.one_process
def test_without_scripts_enter_in_the_name_labels_nothing(visit, project, provider):
    page = visit(judged(project, provider), "/label", java_script_enabled=False)
    sent = posts(page)
    page.get_by_label("Name").press("Enter")
    with page.expect_navigation():
        page.locator("[name=level]").last.click()
    assert [request.post_data_json["level"] for request in sent] == ["1"]


@pytest.mark.one_process
def test_two_browsers_with_one_name_keep_their_labels(browser, project, provider, address):
    judged(project, provider)
    with browser.new_page() as first, browser.new_page() as second:
        for page in (first, second):
            page.goto(f"{address}/label")
        press(first, "1")
        press(second, "2")
        expect(second.get_by_role("alert")).to_contain_text("Your label was not saved")
        second.get_by_label("Name").fill("Li")
        second.keyboard.press("Enter")
        press(second, "2")
        expect(second.locator("main")).to_contain_text("agree on 0 of the 1 output")


@pytest.mark.one_process
def test_u_goes_back_to_this_browsers_label(browser, project, provider, address):
    judged(project, provider)
    with browser.new_page() as first, browser.new_page() as second:
        cases = []
        for page in (first, second):
            page.goto(f"{address}/label")
            cases.append(page.locator("[name=case]").input_value())
            press(page, "1")
        first.reload()
        press(first, "u")
        expect(first.locator("[name=case]")).to_have_value(cases[0])


def test_the_opened_file_and_bookmarks_lead_in_after_a_restart(browser, project, tmp_path):
    other = Project(tmp_path / "other")
    for each in (project, other):
        each.make()
    with browser.new_page() as page, started(other) as elsewhere:
        with started(project) as address, redirect_file(tmp_path, address) as file:
            page.goto(file)
            page.get_by_role("link", name="Dataset").click()
            expect(page.locator("main")).to_contain_text("c3")
        assert page.url == f"{address}/dataset"
        page.goto(elsewhere)
        with started(project) as again:
            token = urlsplit(address).path
            for bookmark in (urljoin(again, f"{token}/dataset"), urljoin(again, "/dataset")):
                assert page.goto(bookmark).ok
        assert page.goto(urljoin(elsewhere, "/dataset")).ok


def test_outputs_are_labelled_blind_from_the_keyboard(visit, project, provider):
    provider.play(Reply(arguments={"rubric": {"reasoning": "The judge's own", "verdict": "pass"}}))
    judge = f'[evaluators.kind]\nuse = "judge"\nmodel = "openai:gpt-4o-mini"\nrubric = {json.dumps(MARKUP.replace("{{7*7}}", ""))}'
    project.make(cases=CASES[:3], evaluators=judge).run()
    page = visit(project, "/label")
    keys = {
        b.inner_text().split()[1]: b.get_attribute("data-key")
        for b in page.locator("[name=level]").all()
    }
    for verdict in ("pass", "fail", "fail"):
        assert_is_text(page)
        assert "own" not in page.locator("main").text_content()
        press(page, keys[verdict])
    press(page, "u")
    press(page, keys["pass"])
    expect(page.locator("main")).to_contain_text("Every output of this run is labelled")
    assert project.suite.judge.calibrate().confusion == {"pass": {"pass": 2}, "fail": {"pass": 1}}


def test_a_run_in_progress_updates_the_page(visit, project):
    agent = """
    import time
    def answer(input):
        while input > 1 and not (HERE / "go").exists():
            time.sleep(0.02)
        return input
    """
    project.make(agent)
    page = visit(project)
    expect(page.locator("main")).to_contain_text("No runs yet")
    with project.start("run", "candidate") as process:
        try:
            expect(page.locator("progress")).to_have_attribute("value", "2")
            page.get_by_role("checkbox").check()
        finally:
            project.write("go", "")
        expect(page.locator(".runs")).to_contain_text("1.000")
        expect(page.get_by_role("checkbox")).to_be_checked()
        assert process.wait(60) == 0


@pytest.mark.one_process
def test_a_live_page_says_when_it_is_behind_and_then_catches_up(browser, project, address):
    suite = project.make()
    suite.run("candidate", max_calls=2)
    with browser.new_page() as page:
        page.route("**/pulse", lambda request: request.abort())
        page.goto(f"{address}/cases")
        expect(page.locator(".status")).to_contain_text("The viewer has stopped")

        page.get_by_label("Search").focus()
        suite.run("candidate", resume=True)
        page.unroute("**/pulse")
        expect(page.locator(".status")).to_contain_text("There are newer results")
        expect(page.locator("main")).to_contain_text("This did not finish")

        page.get_by_label("Search").blur()
        expect(page.locator("main")).not_to_contain_text("This did not finish")
        expect(page.locator(".status")).to_be_empty()
