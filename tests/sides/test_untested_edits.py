"""An edit that the trials cannot show is a review, and an edit beside it is not."""

import sqlite3
from contextlib import closing

import pytest
from support.project import flat, report

WITHIN = '[evaluators.within]\nuse = "checks:within"'
EXACT = "[run]\ndeterministic = true\n"
AGENT = """
import json, pathlib, tempfile, time
HERE = pathlib.Path(__file__).parent
STARTED = time.time_ns()
KINDS = {"refund", "credit", "gift"}
LIMIT = {}
LIMIT["refund"] = 250
if True:
    MOST = 350
SETTINGS = json.loads((HERE / "settings.json").read_text())
class Rules:
    most = 550
    greeting = "Hello"
def highest():
    return 650
def unrelated():
    return "Goodbye"
def answer(input):
    assert HERE and STARTED and KINDS and unrelated() and Rules.greeting
    return min(input, LIMIT["refund"], MOST, SETTINGS["most"], Rules.most, highest())
"""
CHECKS = """
import agent
from agent import MOST as CEILING
TWICE = 2 * agent.Rules.most
def within(output):
    assert agent.HERE and agent.STARTED and agent.KINDS
    return output <= min(agent.LIMIT["refund"], CEILING, agent.SETTINGS["most"], TWICE, agent.highest())
"""


def limited(project, tables=""):
    suite = project.make(evaluators=WITHIN, tables=EXACT + tables, variants="")
    project.write("agent.py", AGENT)
    project.write("checks.py", CHECKS)
    project.write("settings.json", '{"most": 450}')
    project.commit()
    return suite


@pytest.mark.parametrize(
    ("file", "old", "name"),
    [
        ("agent.py", "250", "LIMIT"),
        ("agent.py", "350", "MOST"),
        ("settings.json", "450", "SETTINGS"),
        ("agent.py", "550", "Rules.most"),
        ("agent.py", "650", "highest"),
    ],
)
@pytest.mark.slow_rows
def test_a_raised_limit_that_the_evaluator_shares(project, file, old, name):
    suite = limited(project)
    project.edit(file, old, f"{old}00")
    decision = suite.check()
    assert decision.verdict == "review"
    assert f"agent.{name} changed, and an evaluator uses it too" in flat(report(decision))
    assert suite.gate().verdict == "review"


def test_edits_beside_it_pass_although_some_values_differ_in_each_process(project):
    suite = limited(project)
    project.edit(
        "agent.py", "def highest():", '# A comment.\ndef highest() -> int:\n    """Why."""'
    )
    project.edit("agent.py", "Goodbye", "Bye")
    project.edit("agent.py", "Hello", "Hi")
    decision = suite.check()
    assert decision.verdict == "pass", report(decision)


@pytest.mark.parametrize("options", [{}, {"dask": "local"}])
def test_the_limit_is_noticed_wherever_the_task_runs(project, options):
    suite = limited(project, "" if options else "isolate = false")
    project.edit("agent.py", "250", "25000")
    assert "agent.LIMIT" in flat(report(suite.check(**options)))


def test_what_an_earlier_run_left_in_this_process_is_no_edit(project):
    agent = "SEEN = []\ndef answer(input):\n    SEEN.append(input)\n    return input"
    checks = "import agent\ndef within(input): return input in agent.SEEN"
    suite = project.make(
        agent, 4, f"{EXACT}isolate = false", evaluators=WITHIN, variants="", checks=checks
    )
    project.commit()
    project.edit("agent.py", "SEEN = []", "SEEN = []  # A comment.")
    suite.run()
    assert suite.check().verdict == "pass"


def test_an_evaluator_in_the_tasks_file_may_be_edited_with_its_helpers(project):
    agent = "def answer(input): return input\ndef top(): return 9\ndef within(output): return output < top()"
    evaluators = WITHIN.replace("checks", "agent")
    suite = project.make(agent, tables=EXACT, evaluators=evaluators, variants="")
    project.commit()
    project.edit("agent.py", "return 9", "return 8")
    project.edit("agent.py", "output <", "output <=")
    assert suite.check().verdict == "pass"


TOOLS = """
import os, samecase
TOOLS = {}
def register(function):
    TOOLS[function.__name__] = function
    return function
FEES = {"process": os.getpid()}
FEES["refund"] = 11
@register
def greet(): return "Hello"
@register
@samecase.tool
def fee(input):
    from rates import rate
    return FEES["refund"] * rate()
def make(extra):
    @samecase.tool
    def stock(input): return extra + 33
    return stock
def answer(input):
    return input if greet() and fee(input) and make(1)(input) else None
"""


def test_a_replayed_tool_and_what_it_uses(project):
    suite = project.make(TOOLS, 2, f'{EXACT}[replay]\ntools = ["fee", "stock"]', variants="")
    project.write("rates.py", "def rate(): return 22")
    assert project.cli("replay", "record").code == 0
    project.commit()
    project.edit("agent.py", "Hello", "Hi")
    project.edit("rates.py", "22", "22  # A comment.")
    assert suite.check().verdict == "pass"
    project.edit("agent.py", "= 11", "= 12")
    project.edit("agent.py", "+ 33", "+ 34")
    project.edit("rates.py", "22", "23")
    decision = suite.check()
    assert decision.verdict == "review"
    for name in ("agent.FEES", "agent.make", "rates changed, and did not run"):
        assert name in flat(report(decision))


def test_a_run_with_the_earlier_kind_of_hashes_is_compared_by_its_files(project, monkeypatch):
    monkeypatch.setattr("samecase.store.packing._WORTH_PACKING", 10**9)  # So that SQL can edit it.
    suite = project.make(TOOLS, 2, f'{EXACT}[replay]\ntools = ["fee", "stock"]', variants="")
    project.write("rates.py", "def rate(): return 22")
    assert project.cli("replay", "record").code == 0
    old = suite.run().run
    with closing(sqlite3.connect(project.folder / ".samecase/store.sqlite")) as db, db:
        hashes = """json('{"agent.fee": "ac5951869bc0"}')"""
        as_before = f"json_set(CAST(manifest AS TEXT), '$.replayed_code', {hashes})"
        db.execute(f"UPDATE runs SET manifest = CAST({as_before} AS BLOB) WHERE id = ?", [old])
    assert suite.gate(old, suite.run().run).verdict == "pass"
    project.edit("agent.py", "= 11", "= 12")
    assert "agent.py changed, and did not run" in flat(report(suite.gate(old, suite.run().run)))
