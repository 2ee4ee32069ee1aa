"""The live model calls of a check with reuse, as the server counts them.

A router sends each of 200 cases to one of five specialists. For 15% of the cases, the specialist is
right only some of the time. No change here makes the agent worse.
"""

import argparse
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import samecase

CASES, SPECIALISTS = 200, 5
AGENT = """
import httpx
client = httpx.Client()

def ask(params, prompt, question):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    reply = client.post(params["url"], json={"model": "gpt-5-mini", "messages": messages})
    return reply.json()["choices"][0]["message"]["content"]

def answer(input, params):
    def prompt(role):
        return f"You are {role}." + " Be brief." * (role in params["edited"])

    specialist = ask(params, prompt("the router"), input)
    return ask(params, prompt(specialist), input)
"""
SUITE = """
name = "router"
dataset = "cases.jsonl"
task = "agent:answer"
run.reuse = "7d"
params.url = "{url}"
variants.baseline.edited = []
variants.candidate.edited = {edited}
evaluators.right = {{ use = "equals", value = "right" }}
"""
EVERY_ROLE = ["the router", *(f"specialist {n}" for n in range(SPECIALISTS))]
# The change, the prompts that it edits, whether the baseline's replies are stored, and the target.
ROWS = [
    ("Code only, empty store", [], False, 400),
    ("Code only, baseline's replies stored", [], True, 0),
    ("One specialist's prompt, stored", ["specialist 0"], True, 120),
    ("Every prompt, stored", EVERY_ROLE, True, 640),
]


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.lock, self.rng = 0, threading.Lock(), random.Random(seed)
        flaky = self.rng.sample(range(CASES), round(0.15 * CASES))
        self.chances = {case: self.rng.uniform(0.2, 0.9) for case in flaky}

    def reply(self, prompt, case):
        with self.lock:
            self.requests += 1
            if "router" in prompt:
                return f"specialist {case % SPECIALISTS}"
            return "right" if self.rng.random() < self.chances.get(case, 1) else "wrong"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt, case = (message["content"] for message in request["messages"])
        message = {"role": "assistant", "content": self.server.reply(prompt, int(case))}
        body = json.dumps({"choices": [{"message": message}]}).encode()
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def measure(edited, is_stored, seed):
    """The requests that the server got during the check, and the verdict."""
    with Model(seed) as model, TemporaryDirectory() as scratch:
        threading.Thread(target=model.serve_forever, args=[0.02], daemon=True).start()
        folder, url = Path(scratch), f"http://127.0.0.1:{model.server_port}/v1/chat/completions"
        cases = (json.dumps({"id": f"c{n}", "input": str(n)}) for n in range(CASES))
        (folder / "cases.jsonl").write_text("\n".join(cases))
        (folder / "agent.py").write_text(AGENT)
        (folder / "samecase.toml").write_text(SUITE.format(url=url, edited=json.dumps(edited)))
        suite = samecase.Suite(folder)
        if is_stored:
            suite.run("baseline")
        before, decision = model.requests, suite.check()
        model.shutdown()
        assert decision.model_calls.live == model.requests - before
        return model.requests - before, decision.verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    print("| Change | Live model calls, mean | Lowest to highest | Passed | Target |")
    print("|---" * 5 + "|")
    for change, edited, is_stored, target in ROWS:
        calls, verdicts = zip(*(measure(edited, is_stored, n) for n in range(runs)), strict=True)
        figures = f"{fmean(calls):.0f} | {min(calls)} to {max(calls)}"
        print(
            f"| {change} | {figures} | {verdicts.count('pass')} of {runs} | {target} |", flush=True
        )
