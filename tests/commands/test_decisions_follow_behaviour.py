"""A decision holds while the behaviour stays, whichever files change, and ends when it does not."""

import random

import pytest
from support.project import report
from support.provider import Reply

MEI = {"reason": "It is meant", "by": "Mei"}
CASES = [{"id": f"c{n}", "input": f"Question {n}"} for n in range(4)]
AGENT = """
import datetime, json, os, urllib.request, uuid
import shared
def answer(input):
    prompt = f"{shared.PROMPT} {OWN} It is {datetime.datetime.now()}. Session {uuid.uuid4().hex[:8]}1."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": input}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    return {"reply": reply + SUFFIX + shared.SIGNATURE}
OWN, SUFFIX = "", ""
"""


@pytest.fixture
def suite(project, provider):
    words = ["sure", "well", "here", "then", "fine", "dear", "done", "see", "please"]
    provider.script = lambda body: Reply(" ".join(random.choices(words, k=random.randint(8, 14))))
    project.write("shared.py", 'PROMPT = "Help within 30 days."\nSIGNATURE = ""\n')
    project.make(AGENT, CASES, evaluators="", variants="")
    project.commit()
    project.git("switch", "-c", "change")
    return project.suite


def merge_into_the_branch(project, old, new):
    project.git("switch", "main")
    project.edit("shared.py", old, new)
    project.commit()
    project.git("switch", "change")
    project.git("merge", "main", "-m", "Merge")


@pytest.mark.parametrize(
    "change",
    ['os.environ.get("TONE", "Be kind."), ""', '"", " You get $5."'],
    ids=["prompt", "code"],
)
def test_an_approval_of_free_text_lasts_as_long_as_the_behaviour(project, suite, change):
    project.edit("agent.py", '"", ""', change)
    assert suite.check().verdict == "review"
    suite.review.approve(**MEI)
    project.commit()
    merge_into_the_branch(project, "SIGNATURE =", "# A comment.\nUNUSED = 1\nSIGNATURE =")
    decision = suite.check()
    assert decision.verdict == "pass", report(decision)
    merge_into_the_branch(
        project, *(("30 days", "3 days") if "TONE" in change else ('= ""', '= " Bye"'))
    )
    assert suite.check().verdict == "review"


def test_an_approval_does_not_cover_another_prompt_from_outside(project, suite, monkeypatch):
    project.edit("agent.py", '"", ""', 'os.environ.get("TONE", "Be kind."), ""')
    decision = suite.check()
    assert "nothing judges the free text in reply" in decision.causes[0].reason
    (group,) = (queue := suite.review.queue()).items[0].groups
    assert (group.description, len(group.cases)) == ("reply: reworded", 4)
    assert queue.items[0].cases[0].baseline.output["reply"][:12] in report(queue)
    suite.review.approve(**MEI)
    monkeypatch.setenv("TONE", "Be rude.")
    assert suite.check().verdict == "review"


def test_free_text_is_held_also_where_no_reply_is_shared(project, suite):
    project.edit("agent.py", 'return {"reply"', 'return {"topic": input[::-1], "reply"')
    commit = project.commit()
    project.edit("agent.py", '"", ""', '"Be rude.", ""')
    decision = suite.check(f"git:{commit}", "candidate", fresh=True)
    assert "nothing judges the free text in reply" in decision.causes[0].reason


ROUTER = "import os\ndef answer(input): return input + {}"


def test_a_rejection_follows_the_behaviour(project, monkeypatch):
    suite = project.make(ROUTER.format('""'), CASES, evaluators="", variants="")
    project.commit()
    project.code("agent.py", ROUTER.format('os.environ["END"]'))
    monkeypatch.setenv("END", "!")
    suite.check()
    suite.review.reject(**MEI)
    project.code("agent.py", ROUTER.format('"!"'))
    assert suite.check().verdict == "block"
    project.code("agent.py", ROUTER.format('os.environ["END"]'))
    monkeypatch.setenv("END", "?")
    assert suite.check().verdict == "review"
    monkeypatch.setenv("END", "")
    assert suite.check().verdict == "pass"


def test_a_rejection_of_an_upgrade_ends_with_its_revert(project):
    project.write("requirements.txt", "httpx==0.27.0\n")
    suite = project.make(
        "import httpx\ndef answer(input): return input", CASES, evaluators="", variants=""
    )
    project.commit()
    project.write("requirements.txt", "httpx==0.28.0\n")
    assert suite.check().verdict == "review"
    suite.review.reject(**MEI)
    assert suite.check().verdict == "block"
    project.git("checkout", "requirements.txt")
    assert suite.check().verdict == "pass"


def test_a_merged_approval_does_not_cover_the_same_change_once_more(project):
    suite = project.make(ROUTER.format('""'), CASES, evaluators="", variants="")
    project.commit()
    project.code("agent.py", ROUTER.format('"!"'))
    suite.check()
    suite.review.approve(**MEI)
    project.commit()
    project.code("agent.py", ROUTER.format('""  # It was a mistake.'))
    project.commit()
    project.code("agent.py", ROUTER.format("chr(33)"))
    assert suite.check().verdict == "review"
