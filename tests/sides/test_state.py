"""An evaluator that can reach the task's state scores in the task's process, and nowhere else."""

from contextlib import closing

import pytest
from msgspec.structs import replace
from support.project import flat, report

from samecase.store import Store

EXACT = "[run]\ndeterministic = true\n"
KEPT = '[evaluators.kept]\nuse = "checks:kept"'
SHOP = """
ORDERS = [0, 1, 2, 3]
def answer(input, params):
    if params.get("side") == "new":
        ORDERS.remove(input)
    return input
"""
READS_ORDERS = "from agent import ORDERS\ndef kept(input): return input in ORDERS"


def means(decision):
    return decision.metrics[0].baseline, decision.metrics[0].candidate


def shop(project, start, step, reads):
    """A task that does `step`, and an evaluator that passes while `reads` is true."""
    suite = project.make(evaluators=KEPT, tables=EXACT, variants="")
    project.write("agent.py", f"{start}\ndef answer(input):\n    {step}\n    return input\n")
    project.write("checks.py", f"import agent\ndef kept(input): return {reads}\n")
    return suite


@pytest.mark.parametrize(
    ("start", "step", "reads"),
    [
        ("ORDERS = [0, 1, 2, 3]", "ORDERS.remove(input)", "input in agent.ORDERS"),
        ("ORDERS = {0, 1, 2, 3}", "mine = ORDERS; mine.clear()", "input in agent.ORDERS"),
        ("DB = {'paid': []}", "DB['paid'].append(1)", "not agent.DB['paid']"),
        ("PAID = 0", "global PAID; PAID += 1", "not agent.PAID"),
        ("", "global PAID; PAID = 1", "not hasattr(agent, 'PAID')"),
        ("PAID = 0", "globals()['PA' + 'ID'] = 1", "not agent.PAID"),
        ("class Shop: paid = 0", "Shop.paid += 1", "not agent.Shop.paid"),
        ("class Shop: paid = []", "Shop().paid.append(1)", "not agent.Shop().paid"),
        ("class Shop: paid = 0\nSHOP = Shop()", "SHOP.paid = 1", "not agent.SHOP.paid"),
        ("from unittest.mock import Mock\npay = Mock()", "pay()", "not agent.pay.called"),
        ("def paid(seen=[]): return seen", "paid().append(1)", "not agent.paid()"),
        (
            "import functools\n@functools.cache\ndef db(): return []",
            "db().append(1)",
            "not agent.db()",
        ),
        (
            "def make():\n n = 0\n def count(add):\n  nonlocal n\n  n += add\n  return n\n"
            " return count\ncount = make()",
            "count(1)",
            "not agent.count(0)",
        ),
        (
            "import sqlite3\nDB = sqlite3.connect(':memory:', check_same_thread=False)",
            "DB.execute('PRAGMA user_version = 1')",
            "not agent.DB.execute('PRAGMA user_version').fetchone()[0]",
        ),
        ("PAID = []", "PAID.append(1)", "not __import__('sys').modules['agent'].PAID"),
    ],
)
def test_a_score_made_beside_state_is_kept_or_an_error(project, start, step, reads):
    suite = shop(project, start, step, reads)
    assert suite.run().metrics["kept"].mean == 0
    assert suite.score("candidate").metrics["kept"].mean == 0
    project.edit("checks.py", "import agent", "import agent  # edited")
    assert suite.score("candidate").errors["evaluator"] == 4


@pytest.mark.parametrize(
    ("start", "reads"),
    [
        ("LIMIT = 9", "input < agent.LIMIT"),
        ("def allowed(): return [0, 1, 2, 3]", "input in agent.allowed()"),
        ("ALLOWED = [0, 1, 2, 3]", "input in agent.ALLOWED"),
        ("LIMITS = {'refund': 9}", "input < agent.LIMITS['refund']"),
        ("import re\nDIGIT = re.compile('[0-9]')", "bool(agent.DIGIT.match(str(input)))"),
        ("import enum\nclass Size(enum.Enum):\n BIG = 9", "input < agent.Size.BIG.value"),
        (
            "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Rules:\n most: int = 9\n"
            "RULES = Rules()",
            "input < agent.RULES.most == agent.Rules().most",
        ),
        (
            "import pydantic\nclass Reply(pydantic.BaseModel):\n n: int = 0",
            "agent.Reply(n=input).n == input",
        ),
        ("import samecase\n@samecase.tool\ndef most(): return 9", "input < agent.most()"),
    ],
)
def test_an_evaluator_of_constants_can_be_edited_and_scored_again(project, start, reads):
    suite = shop(project, f"SEEN = []\n{start}", "SEEN.append(input)", reads)
    assert suite.run().metrics["kept"].mean == 1
    project.edit("checks.py", "return ", "return input > 1 and ")
    assert suite.score("candidate").metrics["kept"].mean == 0.5


def test_so_can_one_in_the_tasks_own_file(project):
    agent = f"{SHOP}\ndef kept(input): return input < 9"
    suite = project.make(agent, evaluators=KEPT.replace("checks", "agent"))
    suite.run()
    project.edit("agent.py", "< 9", "< 2")
    assert suite.score("candidate").metrics["kept"].mean == 0.5
    assert not project.calls


@pytest.mark.parametrize("is_recorded", [True, False])
def test_an_edit_that_removes_the_state_does_not_bring_back_the_score(project, is_recorded):
    suite = shop(project, "PAID = 0", "global PAID; PAID += 1", "not agent.PAID")
    suite.run()
    if not is_recorded:  # As in a run of 0.2.0.
        with closing(Store(project.folder / ".samecase")) as store:
            store.save_manifests(*(replace(m, state_readers=None) for m in store.manifests()))
    project.edit("agent.py", "global PAID; PAID += 1", "pass")
    assert "which is gone. Run the task again" in flat(report(suite.score("candidate")))


def test_a_run_evaluator_is_not_run_on_state_that_is_gone(project):
    checks = "import agent\ndef left(trials): return len(agent.ORDERS)"
    suite = project.make(SHOP, tables='[run_evaluators.left]\nuse = "checks:left"', checks=checks)
    suite.check()
    assert suite.score("candidate").scores["left"].value == 0
    project.edit("checks.py", "import agent", "import agent  # edited")
    assert suite.score("candidate").scores["left"].status == "error"


def test_it_sees_the_state_on_dask(project):
    suite = project.make(SHOP, tables=EXACT, evaluators=KEPT, checks=READS_ORDERS)
    decision = suite.check(dask="local")
    assert (decision.verdict, means(decision), decision.caveats) == ("block", (1, 0), [])


def test_a_side_from_git_is_scored_by_todays_evaluator_on_its_own_state(project):
    suite = shop(project, "PAID = []", "PAID.append(input)", "False")
    project.commit()
    project.write("checks.py", "import agent\ndef kept(input): return input in agent.PAID")
    project.edit("agent.py", "PAID = []", "PAID = []  # A comment.")
    decision = suite.check()
    assert (decision.verdict, means(decision)) == ("pass", (1, 1))
    project.edit("agent.py", "PAID.append(input)", "pass")
    decision = suite.check()
    assert (decision.verdict, means(decision)) == ("block", (1, 0)), report(decision)


@pytest.mark.parametrize(
    "checks", [READS_ORDERS, "import agent\ndef kept(input): return input in agent.ORDERS"]
)
def test_state_that_the_commit_lacks_is_a_review(project, checks):
    suite = project.make(tables=EXACT, evaluators=KEPT, checks=checks, variants="")
    project.commit()
    project.code("agent.py", SHOP)
    decision = suite.check()
    assert decision.verdict == "review"
    assert "Merge what the evaluator needs first" in flat(report(decision))
    assert suite.gate().verdict == "review"


def test_so_is_an_edited_file_that_the_evaluator_reads_there(project):
    reads = "input in agent.PAID and open(__file__[:-2] + 'txt').read() != ''"
    suite = shop(project, "PAID = []", "PAID.append(input)", reads)
    project.write("checks.txt", "old")
    project.commit()
    project.write("checks.txt", "new")
    decision = suite.check()
    assert decision.verdict == "review"
    assert "checks.txt has changed" in flat(report(decision))
