"""A mistake is found before any call, and the message gives the file, the place and the fix."""

import json

import pytest
from support.project import ROOT

from samecase import UsageError
from samecase.suite import json_schema

AGENT = "def answer(input): called(input)"


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            "[run]\nconcurency = 2",
            r"samecase.toml, line 18: run.concurency: unknown key. Did you mean 'concurrency'",
        ),
        ("[rule.a]", "line 17: rule: unknown key. Did you mean 'rules'"),
        ("[run]\nrepeats = 0", "run.repeats: it should be greater than or equal to 1, not 0"),
        ('[run]\nrepeats = "3"', 'run.repeats: it should be a whole number, not "3"'),
        ("[run]\nrepeats = three", "not TOML.*line 18"),
        (
            '[evaluators.x]\nuse = "equal"',
            "evaluators.x: there is no built-in 'equal'. Did you mean 'equals'",
        ),
        (
            '[evaluators.x]\nuse = "equals"\nfeild = "a"',
            "line 19: evaluators.x.feild: unknown key. Did you mean 'field'",
        ),
        (
            '[evaluators.x]\nuse = "equals"\nfield = "a"',
            "evaluators.x: no case has expected_output.a",
        ),
        ('[evaluators.x]\nuse = "agent:anser"', "agent has no 'anser'. Did you mean 'answer'"),
        ('[evaluators.x]\nuse = "agnt:answer"', "no module 'agnt'.*Did you mean 'agent'"),
        ('[evaluators.cost]\nuse = "equals"', "cost is a built-in metric"),
        (
            '[rules.a]\nmetric = "corect"\nmin = 1',
            "rules.a.metric: there is no metric 'corect'. Did you mean 'correct'",
        ),
        ('[rules.a]\nmetric = "correct"', "rules.a: add a condition"),
        (
            '[rules.a]\nmetric = "correct"\nmin = 1\nwhere = { risk = "high" }',
            "no case has the metadata key 'risk'",
        ),
        (
            '[rules.a]\nmetric = "correct"\nmax_drop = 5',
            'could never be exceeded. For a percentage, write "5%"',
        ),
        ('[rules.a]\nmetric = "latency"\nmax_drop = "5%"', "Use max_rise"),
        ('[params]\nprompt = { file = "gone.md" }', "gone.md: No such file"),
    ],
)
def test_in_the_suite(project, tables, message):
    with pytest.raises(UsageError, match=message):
        project.make(AGENT, tables=tables).check()
    assert project.calls == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": "a", "input": 1,}', "this is not JSON: .* column 2[34]"),
        ('{"id": "ok", "input": 2}', "an earlier case has the id 'ok'"),
        ('{"input": {"case_id": "ok"}}', "an earlier case has the id 'ok'"),
        ('{"input": 1, "expected": 1}', "unknown key 'expected'. Did you mean 'expected_output'"),
        ('{"id": "a"}', "the case has no `input`"),
        ('{"input": NaN}', "this is not JSON: NaN"),
        ('{"input": 1, "metadata": []}', "`metadata` must be an object"),
        ("[1]", "each line must hold one whole JSON object"),
        ('{"input": ' + "[" * 70 + "]" * 70 + "}", "values may be nested 64 deep"),
        ('{"input": ' + "[" * 100_000, "values may be nested 64 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_in_the_cases(project, line, message):
    suite = project.make(AGENT)
    project.write("cases.jsonl", '{"id": "ok", "input": 1, "expected_output": 1}\n\n' + line)
    with pytest.raises(UsageError, match=f"cases.jsonl, line 3: {message}"):
        suite.check()


def test_cases_as_windows_saves_them_keep_their_version(project):
    suite = project.make(
        cases=[{"input": "退款\u2028", "expected_output": 9007199254740993}, {"input": 2}]
    )
    version, path = suite.snapshot().dataset, project.folder / "cases.jsonl"
    text = path.read_text(encoding="utf-8")
    path.write_bytes(("\ufeff" + "\r\n".join(text.split("\n")[::-1])).encode())
    assert suite.snapshot().dataset == version
    path.write_bytes(text.replace("\u2028", "").encode("big5"))
    with pytest.raises(UsageError, match="line 1: this is not utf-8 text. Save it as UTF-8"):
        suite.snapshot()


def test_a_module_that_fails_on_import(project):
    project.make("import os\nKEY = os.environ['SHOP_URL']\ndef answer(): pass")
    done = project.cli("check", "--json")
    assert done.code == 2
    assert (
        "importing the module agent failed (agent.py, line 10): KeyError: 'SHOP_URL'"
        in done.json["error"]
    )
    assert "Traceback" not in done.err


def test_a_module_named_like_one_of_pythons(project):
    suite = project.make()
    project.write("random.py", "def answer(): pass")
    project.edit("samecase.toml", "agent:", "random:")
    with pytest.raises(UsageError, match="another module named random.*Rename"):
        suite.run()


def test_the_published_schema_is_current():
    published = ROOT / "docs/samecase.schema.json"
    assert json.loads(published.read_text()) == json_schema(), "run `samecase schema` again"


def test_a_misnamed_argument_gets_the_choices_and_no_far_fetched_guess(project):
    with pytest.raises(
        UsageError, match="'question'. Give it a default, or one of these names: input"
    ):
        project.make("def answer(question): ...").run()
