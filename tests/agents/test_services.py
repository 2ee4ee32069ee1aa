"""The gateway, and the servers that samecase starts."""

import json
import os
import signal
import sys
import threading

import httpx
import pytest
from support.project import flat, report, wait_until
from support.provider import KEY, Reply
from support.server import Response, Server

import samecase
from samecase import UsageError
from samecase.traffic.gateway import gateway

SERVER = """
import http.server, json, os, time, urllib.request
def ask(text, **headers):
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": str(text)}]})
    headers["authorization"] = "Bearer " + os.environ["OPENAI_API_KEY"]
    request = urllib.request.Request(os.environ["MODEL"] + "/chat/completions", body.encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
ANSWER
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        reply = answer(json.loads(self.rfile.read(int(self.headers["content-length"]))), self.headers)
        self.send_response(200), self.end_headers(), self.wfile.write(json.dumps(reply).encode())
called(f"process {os.getpid()}")
http.server.ThreadingHTTPServer.request_queue_size = 64
http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
ECHO = "def answer(body, headers): return int(ask(body['input']))"
SUITE = """
name = "service"
dataset = "cases.jsonl"
[gateway]
MODEL = "{{env.OPENAI_BASE_URL}}"
[evaluators.correct]
use = "equals"
[run]
deterministic = true
[task]
start = ["PYTHON", "server.py"]
url = "http://127.0.0.1:{{port}}/chat"
""".replace("PYTHON", sys.executable)


@pytest.fixture
def model(provider):
    provider.script = lambda body: Reply(body["messages"][0]["content"], delay=0.02)
    return provider


def make(project, answer=ECHO, cases=8, keys=""):
    project.make(cases=cases)
    project.code("server.py", SERVER.replace("ANSWER", answer))
    project.write("samecase.toml", SUITE + keys)
    return project.suite


def processes(project):
    return [int(line.split()[1]) for line in project.calls if line.startswith("process")]


def are_gone(ids):
    return bool(ids) and not any(os.path.exists(f"/proc/{id}") for id in ids)  # noqa: PTH110


@pytest.mark.parametrize("passes_it_on", [False, True])
def test_each_model_call_is_in_its_own_trial(project, model, passes_it_on):
    answer = ECHO.replace("])", "], traceparent=headers['traceparent'])") if passes_it_on else ECHO
    summary = make(project, answer, 24).run()
    for number in range(24):
        (call,) = project.trial(summary.run, f"c{number}").traces[-1].model_calls
        assert call.input[0]["content"] == str(number)
    assert (len(processes(project)) == 1) == passes_it_on
    assert are_gone(processes(project))
    assert KEY.encode() not in project.stored_bytes()


def test_a_service_gets_a_git_baseline_and_what_varies_does_not_hold_it(project, model):
    answer = "def answer(body, headers): return int(ask(f\"{body['input']} {os.urandom(8).hex()}\").split()[0])"
    suite = make(project, answer, 4)
    project.commit()
    project.edit("server.py", "def ask", "UNUSED = 1\ndef ask")
    assert (suite.check().verdict, len(model.requests)) == ("pass", 4)
    project.edit("server.py", ".split()[0])", ".split()[0]) + 1")
    assert suite.check().verdict == "block"


def test_a_backend_behind_the_gateway_shows_a_lost_write(project, model):
    answer = """
def answer(body, headers):
    urllib.request.urlopen(os.environ["BACKEND"] + "/tickets", b"{}").read()
    return int(ask(body["input"]))
"""
    with Server(lambda request: Response(b"{}")) as backend:
        make(project, answer, 8)
        project.edit("samecase.toml", "[gateway]", f'[gateway]\nBACKEND = "{backend.url}"')
        project.commit()
        project.edit("server.py", '"/tickets", b"{}"', '"/tickets"')
        (cause,) = project.suite.check().causes
    assert "no longer sends POST 127.0.0.1/tickets in 8 cases" in cause.reason


def test_a_model_call_after_the_reply_is_reported(project, model):
    answer = "def answer(body, headers):\n threading.Timer(0.1, ask, ['title']).start()\n return int(ask(body['input']))"
    summary = make(project, answer, 2).run()
    assert summary.cost is None
    assert "a model call that belongs to no trial" in flat(report(summary))


def test_an_agent_that_never_uses_the_gateway_is_named(project, model):
    suite = make(project, "def answer(body, headers): return body['input']", 2)
    project.commit()
    decision = suite.check()
    assert ("never used the gateway" in " ".join(decision.caveats), decision.candidate.cost) == (
        True,
        None,
    )


@pytest.mark.parametrize(
    ("answer", "keys", "message"),
    [
        ("raise SystemExit('no database')", "", "ended with exit code 1: no database"),
        (
            "print('loading', flush=True), time.sleep(60)",
            "start_timeout = 1",
            "did not listen.*loading",
        ),
    ],
)
def test_a_server_that_does_not_start_shows_the_end_of_its_log(
    project, model, answer, keys, message
):
    with pytest.raises(UsageError, match=message):
        make(project, answer, keys=keys).run()


def test_a_server_that_dies_fails_only_the_case_at_fault(project, model):
    answer = "def answer(body, headers): return os._exit(3) if body['input'] == 5 else int(ask(body['input'], traceparent=headers['traceparent']))"
    (failure,) = make(project, answer).run().failures
    assert (failure.case, failure.kind, "exit code 3" in failure.message) == ("c5", "task", True)


def test_ctrl_c_leaves_no_server(project, model):
    make(project, "def answer(body, headers): called('asked'), time.sleep(60)")
    with project.start("run") as process:
        wait_until(lambda: "asked" in project.calls)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert are_gone(processes(project))


def test_a_server_may_issue_its_own_conversation_id(project, model):
    answer = "def answer(body, headers): return {'id': body.get('id', body['say'] * 2), 'text': sorted(body.items())}"
    keys = 'body = { say = "{{input}}", id = "{{reply.id}}" }\noutput = "text"'
    turns = [
        {"input": "a", "expected_output": [["say", "a"]]},
        {"input": "b", "expected_output": [["id", "aa"], ["say", "b"]]},
    ]
    suite = make(project, answer, [{"id": "c", "turns": turns}], keys)
    assert suite.run().metrics["correct"].mean == 1


def test_the_gateway_leads_only_to_what_the_suite_declares():
    with Server(lambda request: Response({"path": request.path})) as upstream:
        with gateway().route({"A": f"{upstream.url}/v1?v=1"}, lambda _: None) as variables:
            address = variables["A"]
            assert httpx.get(f"{address}/models?a=b").json() == {"path": "/v1/models?v=1&a=b"}
            root, token, _ = address.rsplit("/", 2)
            wrong = [
                f"{address}/%2e%2e/admin",
                f"{root}/{token}/1/x",
                f"{root}/{'0' * 32}/0/x",
                root,
            ]
            assert [httpx.get(url).status_code for url in wrong] == [404] * 4
        assert httpx.get(f"{address}/models").status_code == 404
        assert len(upstream.requests) == 1


def test_a_stream_passes_as_it_arrives_and_breaks_as_it_did():
    has_arrived = threading.Event()

    def chunks():
        yield b"first"
        assert has_arrived.wait(30)
        yield None

    with (
        Server(lambda request: Response(chunks())) as upstream,
        gateway().route({"A": upstream.url}, lambda _: None) as variables,
        httpx.stream("POST", variables["A"]) as response,
    ):
        parts = response.iter_raw()
        assert next(parts) == b"first"
        has_arrived.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(parts)


def test_a_program_that_serves_several_trials_hides_nothing(project, model):
    agent = """
import functools, subprocess, sys, time
LOOP = SOURCE.partition("ANSWER")[0] + "import sys\\nfor line in sys.stdin: print(ask(line.strip()), flush=True)"
@functools.cache
def helper():
    return subprocess.Popen([sys.executable, "-c", LOOP], stdin=-1, stdout=-1, text=True, bufsize=1)
def answer(input):
    with _lock:
        print(input, file=helper().stdin)
        return int(helper().stdout.readline())
""".replace("SOURCE", repr(SERVER))
    summary = project.make(agent, 4, '[gateway]\nMODEL = "{{env.OPENAI_BASE_URL}}"').run()
    traces = [project.trial(summary.run, f"c{n}").traces[-1] for n in range(4)]
    for number, trace in enumerate(traces):
        asked = [call.input[0]["content"] for call in trace.model_calls]
        assert asked == [str(number)] or "model_calls" in trace.unseen
    assert summary.metrics["correct"].mean == 1


@pytest.mark.parametrize("kind", ["command", "start"])
def test_init_starts_from_a_program(project, model, kind):
    source = SERVER.replace("ANSWER", "def answer(body, headers): return ask(body['message'])")
    if kind == "command":
        source = source.partition("class Handler")[0] + "print(answer(json.loads(input()), None))"
    project.code("server.py", source.replace('["MODEL"]', '["OPENAI_BASE_URL"]'))
    log = project.write("log.jsonl", "".join(json.dumps({"message": m}) + "\n" for m in "ab"))
    given = {kind: f"{sys.executable} server.py"} | ({"task": "/chat"} if kind == "start" else {})
    samecase.init(project.folder, cases=log, **given)
    project.commit()
    project.edit("server.py", "def ask", "UNUSED = 1\ndef ask")
    assert (project.suite.check().verdict, len(model.requests)) == ("pass", 2)
