"""docs/tutorial.md, followed on an agent that samecase did not write."""

import json
import re

import pytest
from support.server import Response, Server
from test_docs import blocks, shell

import samecase

BOT = """
from pathlib import Path

def route(message: str, language: str = "en") -> dict:
    rules = dict(line.split(": ") for line in Path(__file__).with_name("prompt.txt").read_text().splitlines())
    return {"route": next((to for word, to in rules.items() if word in message), "other")}
"""
PROMPT = "stole: lost_card\nrefund: refund"


@pytest.fixture
def repository(project, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Mei")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "mei@example.com")
    said = [
        f"{text} {n}"
        for text in ("Someone stole card", "A refund for", "Hours on")
        for n in range(4)
    ]
    project.write(
        "requests.jsonl",
        "\n".join(json.dumps({"time": n, "message": m}) for n, m in enumerate(said * 2)),
    )
    project.write("bot.py", BOT)
    project.write("prompt.txt", PROMPT)
    project.commit()
    return project


def test_from_a_repository_to_a_verdict_and_then_to_ci(repository):
    init, check, review, reject, record, locked = blocks("docs/tutorial.md", "sh")
    assert shell(repository, init).returncode == 0
    repository.write("prompt.txt", PROMPT.replace("lost_card", "card_arrival"))
    done = shell(repository, check)
    assert done.returncode == 3, done.stderr
    for line in blocks("docs/tutorial.md", "text")[0].splitlines():
        assert line in done.stdout
    group = re.search(r"--group (\w+)", shell(repository, review).stdout)[1]
    assert shell(repository, reject.replace("GROUP", group)).returncode == 0
    repository.write("prompt.txt", PROMPT)
    assert shell(repository, record + locked).returncode == 0
    repository.write("prompt.txt", PROMPT.replace("lost_card", "other"))
    assert shell(repository, locked).returncode == 1


def test_from_two_addresses(repository):
    def respond(request):
        return Response({"route": request.json["message"][0] * (1 + request.path.count("new"))})

    with Server(respond) as server:
        log = repository.folder / "requests.jsonl"
        samecase.init(
            repository.folder, task=f"{server.url}/new", baseline_url=f"{server.url}/old", cases=log
        )
        decision = repository.suite.check()
    assert (decision.verdict, decision.outputs.changed) == ("review", 12)


def test_a_function_whose_arguments_the_log_lacks_is_explained(repository):
    repository.write("two.py", "def ask(question, account): ...")
    with pytest.raises(samecase.UsageError, match="takes question, account"):
        samecase.init(repository.folder, task="two:ask", cases=repository.folder / "requests.jsonl")
    assert not (repository.folder / "samecase.toml").exists()


def test_a_function_may_be_named_by_its_file(repository):
    samecase.init(
        repository.folder, task="bot.py:route", cases=repository.folder / "requests.jsonl"
    )
    assert repository.suite.check().verdict == "pass"
