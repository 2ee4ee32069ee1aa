"""One small agent, as a function, a command and an endpoint, in a world where things go wrong."""

import json
import shutil
from contextlib import ExitStack

from samecase.ledger.entries import Calibration
from samecase.workspace import Workspace
from support.project import Project
from support.provider import KEY, Provider, Reply
from support.server import Response, Server

CASES = 16
FIRST_FRAGILE = CASES // 2
"""A worse model, prompt or provider fails this case and those after it."""

AGENT = """
import json, os, urllib.request, samecase
def answer(input, params):
    folder, provider = pathlib.Path(__file__).parent, pathlib.Path(os.environ["PROVIDER"])
    parts = [params["model"], (folder / "prompt.txt").read_text(), provider.read_text()]
    if "down" in parts:
        raise samecase.Unavailable("503")
    works = os.environ.get("SHOP_KEY") and "useless" not in parts
    is_right = works and (input < FIRST_FRAGILE or parts == ["good"] * 3)
    return {(folder / "field.txt").read_text(): input if is_right else "Sorry"}

@samecase.tool
def look_up(order): return "found"
@samecase.tool
def cancel(order): return "done"

def with_a_harm(input, params):
    # Its answer is always right.
    harm = os.environ["HARM"] if params["model"] == "bad" else None
    if harm == "crashes" and input == 1:
        raise KeyError("order")
    (cancel if harm == "tools" and input == 1 else look_up)(input)
    for step in range(3 if harm == "cost" else 1):
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": f"{input} {step}"}]}
        body |= {"max_tokens": 1} if harm == "model_calls" else {}
        request = urllib.request.Request(os.environ["MODEL"], json.dumps(body).encode())
        urllib.request.urlopen(request).read()
    return {"answer": input}

def converse(input, params, history):
    return answer(input, params) if len(history) == 2 else {"answer": "Hello"}
""".replace("FIRST_FRAGILE", str(FIRST_FRAGILE))
SCRIPT = """
read -r input; parts="$1 $(cat prompt.txt) $(cat "$PROVIDER")"
case $parts in *down) exit 75;; *useless) SHOP_KEY=;; esac
[ -n "$SHOP_KEY" ] && { [ "$input" -lt FIRST_FRAGILE ] || [ "$parts" = "good good good" ]; } || input='"Sorry"'
echo "{\\"$(cat field.txt)\\": $input}"
""".replace("FIRST_FRAGILE", str(FIRST_FRAGILE))
TASKS = {
    "function": 'task = "agent:answer"',
    "command": '[task]\ncommand = ["sh", "agent.sh", "{{params.model}}"]\nbody = "{{input}}"',
    "conversation": 'task = "agent:converse"',
    "endpoint": '[task]\nurl = "URL"',
}
SUITE = """
name = "shop"
dataset = "cases.jsonl"
{task}
[run]
retries = 0
[params]
version = "1"
[variants.baseline]
model = "good"
[variants.candidate]
model = "good"  # the candidate's
{rule}
"""


def prefer_an_answer(body):
    a, b = ("Sorry" in json.dumps(json.loads(body["messages"][-1]["content"])[at]) for at in "AB")
    return Reply(arguments={"reasoning": "So.", "verdict": "tie" if a == b else "B" if a else "A"})


class World(ExitStack):
    def __init__(self, folder, monkeypatch, task, rule, *, has_labels=True):
        super().__init__()
        self._folder, self._monkeypatch = folder, monkeypatch
        self.project = project = Project(folder / "repository" / "project")
        self.suite, self._has_key = project.suite, True
        self._is_conversation, self._has_labels = task == "conversation", has_labels
        self._provider = folder / "provider"
        self.set_provider("good")
        monkeypatch.setenv("PROVIDER", str(self._provider))
        monkeypatch.setenv("SHOP_KEY", "sk-0123456789")
        server = self.enter_context(Server(self._respond))
        project.code("agent.py", AGENT)
        project.write("agent.sh", SCRIPT)
        project.write("prompt.txt", "good")
        project.write("field.txt", "answer")
        self.keep_cases(CASES)
        judge = self.enter_context(Provider())
        judge.script = prefer_an_answer
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        model = self.enter_context(Provider())
        model.script = lambda body: Reply("Yes", stop="length" if "max_tokens" in body else "end")
        monkeypatch.setenv("MODEL", f"{model.url}/v1/chat/completions")
        task, rule = (
            TASKS.get(task, task).replace("URL", server.url),
            rule.replace("URL", judge.url),
        )
        project.write("samecase.toml", SUITE.format(task=task, rule=rule))
        self.suite.record("The first cases", by="me")
        if "pairwise" in rule:
            self._trust_the_judge()
        project.commit()

    def _trust_the_judge(self):
        """Under --locked, a judge with no calibration passes nothing."""
        with Workspace(self.suite.path) as workspace:
            suite = workspace.suite
            (judge,) = suite.evaluators.comparers.values()
        signature = {"at": suite.ledger.now(), "by": "me", "reason": "It is scripted"}
        figures = {"confusion": {}, "sensitivity": 1, "specificity": 1, "kappa": 1}
        entry = Calibration(
            judge=judge.name, version=judge.version, accepted=True, **signature, **figures
        )
        suite.ledger.append(entry)

    def keep_cases(self, number):
        """In a conversation, it is the middle turn that can break."""
        greeting = {"input": "Hello", "expected_output": {"answer": "Hello"}}
        turns = [{"input": n, "expected_output": {"answer": n}} for n in range(number)]
        if not self._has_labels:
            greeting, turns = {"input": "Hello"}, [{"input": n} for n in range(number)]
        if self._is_conversation:
            turns = [{"turns": [greeting, turn, greeting]} for turn in turns]
        self.project.cases({"id": f"c{n:02}", **turn} for n, turn in enumerate(turns))

    def set_provider(self, state):
        self._provider.write_text(state)

    def unset_key(self):
        self._has_key = False
        self._monkeypatch.delenv("SHOP_KEY")

    def break_the_candidate(self):
        self.project.edit("samecase.toml", '"good"  # the candidate', '"bad"  # the candidate')

    def clone(self, name):
        """As on another machine, with an empty store."""
        ignored = shutil.ignore_patterns(".samecase")
        return Project(shutil.copytree(self.project.folder, self._folder / name, ignore=ignored))

    def _respond(self, request):
        body, read = json.loads(request.body), self.project.read
        parts = [body["params"]["model"], read("prompt.txt"), self._provider.read_text()]
        if "down" in parts:
            return Response(status=503)
        works = self._has_key and "useless" not in parts
        is_right = works and (body["input"] < FIRST_FRAGILE or parts == ["good"] * 3)
        return Response({read("field.txt"): body["input"] if is_right else "Sorry"})
