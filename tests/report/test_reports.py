"""`--html`, `--markdown` and `--junit`."""

import os
import re
from html import unescape
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from support.project import Project, flat, report, wait_until
from support.verdicts import CODES, RUN, make_suite

import samecase
from samecase.cli import app
from samecase.model import Amendment, Concern
from samecase.model.rules import Guards
from samecase.report import junit, markdown

pytestmark = pytest.mark.one_process

FILES = {"html": "r.html", "markdown": "r.md", "junit": "r.xml"}
FLAGS = [word for kind, name in FILES.items() for word in (f"--{kind}", name)]
TAGS = {"pass": "system-out", "block": "failure", "review": "skipped", "invalid": "error"}
OUR_TAGS = {"h2", "h3", "p", "ul", "li", "strong", "table", "thead", "tbody", "tr", "th", "td"}
PIECES = [
    *("@octocat", "#12", "GH-12", "https://example.com", "www.example.com", "a@example.com"),
    *("[a](b)", "![a](b)", "<img src=x>", "<!--", "]]>", "&amp;", ":smile:", "$x$", "客服"),
    *(
        "*a*",
        "_a_",
        "~~a~~",
        "`a`",
        "```",
        "\n# a",
        "\n- a",
        "1. a",
        "---",
        "\n\n",
        "\r",
        "|",
        "\\",
        " ",
    ),
    *("\0", "\x1b[31m", "\ud83d", "\uffff", "\u202e", "\u2028"),
]


def outcomes(xml):
    root = ElementTree.fromstring(xml.encode())
    tags = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        assert root.get(total) == root[0].get(total) == str(list(tags.values()).count(tag))
    return tags


def rendered(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


def leave_passing_reports(project):
    for name in FILES.values():
        project.write(name, "PASS")


def assert_nothing_judged(project, status, reason):
    assert project.read("r.md").startswith(f"## ⚠️ {status}: nothing was judged")
    assert outcomes(project.read("r.xml")) == {"verdict": "error"}
    for name in FILES.values():
        assert reason in project.read(name)
        assert "PASS" not in project.read(name)


@pytest.fixture
def command(project, monkeypatch):
    """The command line in this process, which saves starting one."""
    monkeypatch.chdir(project.folder)
    for module in ("options", "commands"):
        monkeypatch.setattr(f"samecase.cli.{module}.own_stdout", lambda: None)
    return lambda *words: app(words, standalone_mode=False)


@pytest.fixture(scope="module")
def decision(tmp_path_factory):
    return make_suite(Project(tmp_path_factory.mktemp("all")), *CODES).check()


def filled(decision, text, times=1):
    """With `text` wherever a user's can be."""
    amendment = Amendment(part="case", name=text, how="removed", detail=text)
    failure = decision.candidate.failures[0]
    scores = {f"{text}{n}": decision.candidate.metrics["correct"] for n in range(times)}
    failures = [replace(failure, message=f"{text}{n}") for n in range(times)]
    side = replace(decision.candidate, failures=failures, metrics=scores)
    rule = replace(decision.causes[0], rule=text, slice={text: text}, reason=text, cases=[text])
    return replace(
        decision,
        baseline=side,
        candidate=side,
        conditions=f"On {text}",
        metrics=[replace(decision.metrics[0], metric=name) for name in scores],
        rules=[replace(rule, rule=name) for name in scores],
        departures=[replace(decision.departures[0], case=text, reason=text, step=text)] * times,
        amendments=[replace(amendment, detail=name) for name in scores],
        notes=[text] * times,
    )


@pytest.mark.parametrize("verdict", CODES)
def test_check_and_gate_write_each_report_for_every_verdict(project, command, verdict):
    make_suite(project, verdict)
    for words in (["check"], ["gate", "baseline", "candidate"]):
        assert command(*words, *FLAGS) == CODES[verdict]
        assert re.match(rf"## \S+ {verdict.upper()}: ", project.read("r.md"))
        assert next(iter(outcomes(project.read("r.xml")).values())) == TAGS[verdict]
        assert f"the verdict is {verdict}" in project.read("r.html")
        for name in FILES.values():
            (project.folder / name).unlink()


def test_results_files_need_no_suite_and_a_report_may_go_to_a_pipe(project, command):
    project.write("a.csv", "case_id,score\nx,1\ny,1\n")
    project.write("b.csv", "case_id,score\nx,0\ny,0\n")
    read, write = os.pipe()
    flags = ["--html", "new/r.html", "--junit", f"/dev/fd/{write}"]
    code = command("gate", "a.csv", "b.csv", "--deterministic", *flags)
    os.close(write)
    with os.fdopen(read) as pipe:
        assert (code, outcomes(pipe.read())) == (1, {"score": "failure"})
    assert "the verdict is block" in project.read("new/r.html")


def test_junit_keeps_the_product_and_the_evaluation_apart(decision):
    expected = {"holds": "system-out", "fails": "failure", "asks": "skipped", "breaks": "error"}
    guards = dict.fromkeys(Guards.model_fields, "system-out")
    assert outcomes(junit.junit(decision, "test")) == expected | guards


def test_the_comment_says_what_broke_and_how_much_was_scored(decision):
    comment = markdown.markdown(decision)
    assert "4 evaluator errors in the candidate: broken: RuntimeError: the evaluator" in comment
    assert "broken: 0 of 4 scored on each side" in comment
    assert "Case c0: the output is different" in comment


def test_a_mistake_replaces_the_earlier_reports_and_shows_no_secret(project, command):
    project.make("import os\nraise ValueError(os.environ['AGENT_TOKEN'] + ' is refused')")
    leave_passing_reports(project)
    assert project.cli("check", *FLAGS, env={"AGENT_TOKEN": "not-a-real-token"}).code == 2
    assert_nothing_judged(project, "ERROR", "[secret:AGENT_TOKEN] is refused")
    leave_passing_reports(project)
    with pytest.raises(samecase.UsageError):
        command("gate", "a.csv", "b.csv", *FLAGS)
    assert_nothing_judged(project, "ERROR", "a.csv")


@pytest.mark.parametrize(
    "faulty", ["samecase.check.verdict.decide", "samecase.report.pages.render"]
)
def test_an_internal_error_is_reported_as_invalid(project, command, monkeypatch, faulty):
    make_suite(project, "pass")
    leave_passing_reports(project)
    monkeypatch.setattr(faulty, lambda *arguments, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command("check", *FLAGS)
    assert_nothing_judged(project, "INVALID", "ZeroDivisionError")


def test_a_kill_leaves_no_earlier_report(project):
    project.make("import time\ndef answer(input): called(input); time.sleep(60)")
    leave_passing_reports(project)
    with project.start("check", *FLAGS) as process:
        wait_until(lambda: project.calls)
        process.kill()
    assert_nothing_judged(project, "INVALID", "did not finish")


def test_a_report_that_cannot_be_written_is_refused_before_any_call(project, command):
    make_suite(project, "pass")
    leave_passing_reports(project)
    with pytest.raises(samecase.UsageError, match="agent.py/r.xml cannot be written"):
        command("check", "--markdown", "r.md", "--junit", "agent.py/r.xml")
    assert project.calls == []
    assert "PASS" not in project.read("r.md")


def test_control_characters_and_markup_in_an_output_and_its_reason(project):
    odd = "a\0b \x1b[31m [/note] \ud83d <script>"
    suite = project.make(
        f"def answer(input, params): return {odd!a} if params['side'] == 'new' else input",
        tables=f'{RUN}\n[rules.r]\nmetric = "same"\nrequire = "no_regression"',
        evaluators='[evaluators.same]\nuse = "checks:same"',
        checks=f"from samecase import Score\ndef same(input, output): return Score(input == output, reason={odd!a})",
    )
    decision = suite.check()
    assert decision.verdict == suite.gate("baseline", "candidate").verdict == "block"
    assert project.trial("candidate", "c0").trial.output.startswith("a\0b \x1b[31m [/note]")
    files = {kind: project.folder / name for kind, name in FILES.items()}
    samecase.write_reports(decision, suite=suite.path, **files)
    assert outcomes(project.read("r.xml"))["r"] == "failure"
    terminal = report(decision), report(suite.details("candidate", "c0")[0])
    pages = project.read("r.html"), rendered(project.read("r.md"))
    for shown in (*terminal, *pages):
        assert r"a\x00b \x1b[31m [/note]" in flat(shown)
        assert not {"\0", "\x1b"} & set(shown)
    assert not any("<script" in page for page in pages)


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join))
def test_users_text_stays_text(decision, text):
    hostile = filled(decision, text)
    assert list(outcomes(junit.junit(hostile, text)).values()) == ["failure"]
    assert outcomes(junit.failure("error", text)) == {"verdict": "error"}
    page, plain = (rendered(markdown.markdown(filled(decision, t))) for t in (text, "x"))
    assert re.findall("<[^>]*>", page) == re.findall("<[^>]*>", plain)
    assert set(re.findall(r"<(\w+)", page)) == OUR_TAGS | {"code"}
    assert not re.search(r"@\w|#\d|GH-\d|://|www\.\w|:smile:", unescape(page))
    tags = re.findall(r"<(\w+)", rendered(markdown.failure("error", f"x{text}")))
    assert tags == ["h2", "pre", "code"]


@pytest.mark.parametrize("piece", PIECES[:20])
def test_escaped_text_reads_as_it_was_written(decision, piece):
    page = rendered(markdown.markdown(replace(decision, concerns=[Concern("any", "note", piece)])))
    assert f"<li>{piece}.</li>" in unescape(page).replace("\u200b", "")


@pytest.mark.parametrize("character", "x*@\0😀")
def test_the_comment_fits_at_any_size(decision, character):
    comment = markdown.markdown(filled(decision, character * 1500, times=30))
    assert len(comment) < 40_000  # GitHub takes 65,536 characters.
    assert comment.count("and 20 more") >= 3
    assert len(markdown.failure("error", f"{character}\n" * 40_000)) < 40_000


def test_a_full_disk_is_no_mistake_and_leaves_no_earlier_report(project):
    project.make()
    project.write("junit.xml", "an earlier pass")
    done = project.cli("check", "--junit", "junit.xml", room=10)
    assert (done.code, (project.folder / "junit.xml").exists()) == (4, False)
    assert project.cli("check", "--junit", "junit.xml", room=1000).code == 4


def test_a_snapshot_has_a_report(project):
    project.write("prompt.md", "Be brief")
    suite = project.make(variants='[params]\nprompt = { file = "prompt.md" }')
    assert "The prompt prompt is v1 (prompt.md)." in report(suite.snapshot())


def test_a_check_against_a_commit_shows_the_edit_and_the_input(project):
    agent = (
        'def answer(input): return input + int(pathlib.Path(__file__).with_name("add").read_text())'
    )
    suite = project.make(agent, variants="")
    project.write("add", "0\n")
    project.commit()
    project.write("add", "1\n")
    said = flat(report(suite.check()))
    assert "-0 +1" in said
    assert "c1: the output is different input 1 baseline 1 candidate 2" in said


@pytest.mark.parametrize(
    "agent", ['def answer(params): return params["modle"]', 'def answer(): return "?"']
)
def test_if_both_sides_fail_the_next_step_is_to_look_at_a_trial(project, agent):
    said = flat(report(project.make(agent, tables="[run]\ndeterministic = true").check()))
    assert re.search(r"Fix the cause, and check again. `samecase show \w+ c0`", said)
    assert "--resume" not in said
    assert "samecase review" not in said


def test_a_block_on_many_small_losses_says_that_they_add_up(project):
    agent = 'def answer(input, params): return -1 if params["side"] == "new" and called(input) % 3 == 0 else input'
    rule = project.make(agent, 12).check().rules[0]
    assert rule.verdict == "block"
    assert rule.reason.startswith("12 of 12 cases fail more often. That adds up to a loss of")
