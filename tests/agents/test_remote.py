"""HTTP and command tasks."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from zipfile import ZipFile

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from support.project import echo_cases, flat, wait_until
from support.server import Response, Server

from samecase import UsageError

HOSTILE = "$(touch pwned); `id` {{env.AGENT_PASS}} \"'\\ %0A ../a?b=c&d#e\r\nX-Evil: 1 订单"
PASS = "hunter2-hunter2"
MODEL_CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "claude-haiku-4-5",
    "gen_ai.usage.input_tokens": 1510,
    "gen_ai.usage.output_tokens": 149,
}


def remote(project, task, cases=2, tables="", **options):
    suite = project.make(cases=cases, tables=f"{tables}\n[task]\n{task}", **options)
    project.edit("samecase.toml", 'task = "agent:answer"', "")
    return suite


def command(project, source, task="", **options):
    project.write("program.py", f"import json, os, sys\ncase = json.load(sys.stdin)\n{source}")
    return remote(
        project, f'command = [{json.dumps(sys.executable)}, "program.py"]\n{task}', **options
    )


def echo(request):
    return Response(request.json["input"])


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.sample
def test_an_endpoint_is_gated_with_a_template_and_the_path_of_its_output(project):
    def respond(request):
        is_broken = request.json == {"q": 1, "say": "I am new"}
        return Response({"choices": [{"text": -1 if is_broken else request.json["q"]}]})

    with Server(respond) as server:
        task = f"""url = "{server.url}/chat"
        body = {{ q = "{{{{input}}}}", say = "I am {{{{ params.side }}}}" }}
        output = "choices[0].text"
        """
        decision = remote(project, task, 4, "[run]\ndeterministic = true").check()
    assert decision.verdict == "block"
    assert decision.rules[0].cases == ["c1"]


def test_case_text_stays_text_in_the_address_the_headers_and_the_body(project, monkeypatch):
    monkeypatch.setenv("AGENT_PASS", PASS)
    texts = [HOSTILE, ".."]
    with Server(lambda request: Response(request.json["q"][2:])) as server:
        task = f"""url = "{server.url}/a/{{{{input}}}}/b?q={{{{input}}}}"
        headers = {{ X-User = "{{{{input}}}}", X-Pass = "{{{{env.AGENT_PASS}}}}" }}
        body = {{ q = "> {{{{input}}}}" }}
        """
        cases = [{"input": text, "expected_output": text} for text in texts]
        assert remote(project, task, cases).run(concurrency=1).metrics["correct"].mean == 1
    for request, text in zip(server.requests, texts, strict=True):
        address = urlsplit(request.path)
        assert address.path.count("/") == 3
        assert parse_qs(address.query) == {"q": [text]}
        assert "X-Evil" not in request.headers
        assert PASS not in f"{request.path}{request.body}{request.headers['X-User']}"


def test_a_token_from_the_environment_is_in_no_store_trace_report_or_bundle(project, monkeypatch):
    monkeypatch.setenv("AGENT_PASS", PASS)

    def leak(request):
        status = 400 if request.json["input"] else 200
        return Response({"you sent": request.headers["Authorization"]}, status)

    with Server(leak) as server:
        header = 'headers = { Authorization = "Bearer {{env.AGENT_PASS}}" }'
        remote(project, f'url = "{server.url}"\n{header}')
        done = project.cli("check", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    assert server.requests[0].headers["Authorization"] == f"Bearer {PASS}"
    assert project.cli("export", "all.zip").code == 0
    assert b"[secret:AGENT_PASS]" in project.stored_bytes()
    assert PASS.encode() not in project.stored_bytes()
    assert PASS not in done.out + done.err + "".join(map(project.read, ["r.html", "r.md", "r.xml"]))

    with ZipFile(project.folder / "all.zip") as bundle:
        assert not any(PASS.encode() in bundle.read(name) for name in bundle.namelist())


def test_a_crash_is_the_products_and_an_outage_is_not(project):
    replies = [
        (Response(b"boom", 500), "task_error", "500: boom"),
        (Response(b"<html>"), "task_error", 'reply = "text"'),
        (Response({"other": 1}), "task_error", "has no answer"),
        (Response(b"", 401), "environment_error", "401"),
        (Response(b"", 429), "environment_error", "429"),
        (Response(b"", 503), "environment_error", "503"),
        (Response(b"", 307, {"location": "/elsewhere"}), "environment_error", "not followed"),
        (None, "environment_error", "disconnected"),
        ("hangs", "task_error", "timed out"),
    ]

    def respond(request):
        reply = replies[request.json["input"]][0]
        return time.sleep(4) if reply == "hangs" else reply

    with Server(respond) as server:
        task = f'url = "{server.url}"\noutput = "answer"'
        run = remote(project, task, len(replies), "[run]\nretries = 0\ntimeout = 2").run().run
    for n, (_, status, said) in enumerate(replies):
        trial = project.trial(run, f"c{n}").trial
        assert (trial.status, said in trial.error) == (status, True), trial.error


def test_no_cookie_passes_from_one_trial_to_the_next(project):
    with Server(lambda request: Response(0, 200, {"set-cookie": "session=1"})) as server:
        remote(project, f'url = "{server.url}"').run(concurrency=1)
    assert [request.headers["cookie"] for request in server.requests] == [None, None]


def test_a_servers_spans_join_the_trial_that_caused_them(project):
    port, provider = free_port(), TracerProvider()
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{port}/v1/traces", compression=Compression.Gzip)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=300))
    tracer = provider.get_tracer("agent")

    def respond(request):
        caller = TraceContextTextMapPropagator().extract(dict(request.headers))
        with tracer.start_span(f"case {request.json['input']}", caller) as span:
            tracer.start_span("chat", set_span_in_context(span), attributes=MODEL_CALL).end()
        return echo(request)

    with Server(respond) as server:
        summary = remote(project, f'url = "{server.url}"\notlp_port = {port}', 6).run()
    provider.shutdown()
    for n in range(6):
        trial = project.trial(summary.run, f"c{n}")
        root, handler, chat = trial.traces[0].spans
        assert (handler.name, handler.parent, chat.parent) == (f"case {n}", root.id, handler.id)
        assert trial.trial.cost == pytest.approx(0.002255)


def test_spans_that_never_come_are_named_and_the_answer_is_kept(project):
    with Server(echo) as server:
        task = f'url = "{server.url}"\notlp_port = {free_port()}\notlp_wait = 0.1'
        summary = remote(project, task).run()
    assert summary.metrics["correct"].mean == 1
    assert project.trial(summary.run, "c0").trial.cost is None
    assert "For 2 attempts, the server's spans did not reach port" in summary.notes[0]


@pytest.mark.sample
def test_a_command_gets_the_case_as_data_and_its_spans_are_collected(project):
    source = f"""
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
provider.get_tracer("agent").start_span("chat", attributes={MODEL_CALL}).end()
print(json.dumps({{"said": case["input"], "parent": os.environ["TRACEPARENT"]}}))
"""
    run = command(
        project, source, cases=[{"id": "a", "input": HOSTILE, "expected_output": 1}]
    ).run()
    trial = project.trial(run.run, "a")
    root, chat = trial.traces[0].spans
    assert trial.trial.output == {
        "said": HOSTILE,
        "parent": f"00-{trial.traces[0].id}-{root.id}-01",
    }
    assert (chat.kind, chat.parent, trial.trial.tokens) == ("model", root.id, 1659)
    assert not (project.folder / "pwned").exists()


def test_a_commands_failures(project):
    source = """
n = case["input"]
if n == 0: sys.stderr.write("noise\\n" * 2_000_000); print("fine")
if n == 1: sys.exit("no such order")
if n == 2: sys.exit(75)
if n == 3: os.kill(os.getpid(), 9)
while n == 4: print("y" * 100_000)
"""
    run = command(project, source, 'reply = "text"', cases=5, tables="[run]\nretries = 0").run().run
    trials = [project.trial(run, f"c{n}").trial for n in range(5)]
    assert trials[0].output == "fine"
    assert [(t.status, t.error.partition(": ")[2]) for t in trials[1:]] == [
        ("task_error", "it ended with exit code 1: no such order"),
        ("environment_error", "it ended with exit code 75"),
        ("task_error", "it ended with signal 9"),
        ("task_error", "its reply is longer than 64 MB"),
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("end", ["overrun", "exit", signal.SIGINT, signal.SIGTERM])
def test_a_command_is_ended_with_its_children(project, end):
    source = f"""
import subprocess, time
child = subprocess.Popen(["sleep", "300"])
with open("pids.tmp", "w") as file: print(os.getpid(), child.pid, file=file)
os.rename("pids.tmp", "pids")
print(0) if {end == "exit"} else time.sleep(300)
"""
    command(project, source, cases=1, tables=f"[run]\ntimeout = {3 if end == 'overrun' else 99}")
    with project.start("run") as process:
        wait_until((project.folder / "pids").exists)
        if isinstance(end, signal.Signals):
            process.send_signal(end)
        process.communicate(timeout=60)
    assert process.returncode == (0 if isinstance(end, str) else 130)
    wait_until(lambda: not any(map(is_alive, project.read("pids").split())), 10)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_a_command_is_ended_when_the_interrupt_comes_as_it_starts(project, monkeypatch, request):
    # A background job ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    start, started = subprocess.Popen.__init__, []

    def start_and_interrupt(process, arguments, **options):
        start(process, arguments, **options)
        if "program.py" in arguments:
            started.append(process)
            signal.raise_signal(signal.SIGINT)

    suite = command(project, "import time; time.sleep(30)", cases=1)
    monkeypatch.setattr(subprocess.Popen, "__init__", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        suite.run()
    assert [process.wait(10) for process in started] == [-signal.SIGKILL]


def test_a_commits_command_runs_that_commits_script(project):
    suite = command(
        project, 'print(case["input"])', variants="", tables="[run]\ndeterministic = true"
    )
    project.commit()
    project.edit("program.py", 'case["input"])', "-1)")
    decision = suite.check()
    assert (decision.verdict, decision.differences) == ("block", ["program.py"])


def test_a_commits_server_cannot_be_had(project):
    project.write("server.js", "old")
    suite = remote(project, 'url = "http://127.0.0.1:9"', variants="", keys='sources = ["*.js"]')
    project.commit()
    project.write("server.js", "new")
    with pytest.raises(UsageError, match="both sides would reach today's"):
        suite.check()


def test_an_approval_needs_a_version_and_its_run_is_never_rerun_on_the_next(project):
    with Server(echo) as server:
        suite = remote(project, f'url = "{server.url}"', 20, variants="")
        done = project.cli("baseline", "approve", suite.run().run, "--reason", "good", "--by", "A")
        assert (done.code, "needs `sources` or a param `version`" in flat(done.err)) == (2, True)

        project.edit("samecase.toml", "[task]", '[params]\nversion = "1"\n[task]')
        done = project.cli("baseline", "approve", suite.run().run, "--reason", "good", "--by", "A")
        assert done.code == 0
        project.commit()
        project.edit("samecase.toml", 'version = "1"', 'version = "2"')
        server.requests.clear()
        server.respond = lambda request: Response(-1)
        assert suite.check("approved", "candidate").verdict == "block"
    assert {request.json["params"]["version"] for request in server.requests} == {"2"}


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("", "give either url"),
        ('ulr = "http://127.0.0.1:9"', "task.ulr: unknown key. Did you mean 'url'?"),
        ('url = "127.0.0.1:9"', "must start with http://"),
        ('url = "http://127.0.0.1:9{{input}}"', "case text may only come after"),
        ('url = "http://127.0.0.1:9/{{expected_output}}"', "cannot start with 'expected_output'"),
        ('url = "http://127.0.0.1:9/{{input.q}}"', "these cases have no input.q: c0, c1"),
        ('url = "{{params.sied}}"', "there is no params.sied. Did you mean 'side'?"),
        ('url = "{{env.NO_SUCH_URL}}"', "NO_SUCH_URL is not set"),
        ('url = "http://127.0.0.1:9"\nheaders = { X-Api-Key = "abc" }', "from the environment"),
        ('command = ["sh", "-c", "echo {{input}}"]', "case text cannot be an argument"),
        ('command = ["node agent.js"]', "Give each argument its own item"),
        ('command = "node agent.js"', "task.command: it should be a list"),
        ('command = ["cat"]\n[replay]\ntools = ["a"]', "replay: it works inside a Python task"),
    ],
)
def test_a_mistake_is_found_before_any_call(project, task, said):
    with pytest.raises(UsageError) as raised:
        remote(project, task, echo_cases(2)).run()
    assert "samecase.toml" in str(raised.value)
    assert said in str(raised.value)


def test_a_commit_never_runs_todays_build(project):
    project.write("source.sh", "echo 0")
    options = {
        "cases": 1,
        "variants": "",
        "keys": 'sources = ["*.sh"]',
        "tables": "[run]\ndeterministic = true",
    }
    suite = remote(project, 'command = ["sh", "dist/a.sh"]', **options)
    project.commit()
    project.write(".gitignore", "dist\n")
    for name in ("source.sh", "dist/a.sh"):
        project.write(name, "echo 1")
    with pytest.raises(UsageError, match="dist/a.sh is not among that commit's files"):
        suite.check()

    project.write("source.sh", "echo 0")
    project.edit(
        "samecase.toml",
        '"dist/a.sh"',
        '"-c", "mkdir -p dist; cp source.sh dist/a.sh; sh dist/a.sh"',
    )
    project.git("commit", "-am", "Build in the command")
    project.write("source.sh", "echo 1")
    assert suite.check().verdict == "block"


def test_a_workspaces_own_package_is_the_commits(project):
    project.write("packages/core/main.sh", "echo 0")
    project.write("agent.sh", "sh node_modules/@shop/core/main.sh")
    suite = remote(
        project, 'command = ["sh", "agent.sh"]', 1, "[run]\ndeterministic = true", variants=""
    )
    project.commit()
    project.write(".gitignore", "node_modules\n")
    (project.folder / "node_modules/@shop").mkdir(parents=True)
    (project.folder / "node_modules/@shop/core").symlink_to("../../packages/core")
    project.write("packages/core/main.sh", "echo 1")
    assert suite.check().verdict == "block"
    with pytest.raises(UsageError, match="could be of any version"):
        suite.check(reuse_baseline=True)


@pytest.mark.parametrize(
    "task", ['command = ["sh", "FOLDER/agent.sh"]', 'url = "http://127.0.0.1:9"']
)
def test_an_agent_is_not_compared_with_itself(project, task):
    project.write("agent.sh", "echo 0")
    suite = remote(project, task.replace("FOLDER", str(project.folder)), variants="")
    project.commit()
    with pytest.raises(UsageError, match="today's"):
        suite.check()


def test_a_token_is_masked_where_it_is_escaped_too(project, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", 'a+b/"c-SECRET-TAIL==')
    source = """
from urllib.parse import urlencode
sent = {"key": os.environ["AGENT_TOKEN"]}
sys.exit(urlencode(sent) + json.dumps(sent))
"""
    command(project, source, cases=1).run()
    assert b"[secret:AGENT_TOKEN]" in project.stored_bytes()
    assert b"SECRET-TAIL" not in project.stored_bytes()


CHECKS = {
    "command line": "sys.argv[1:] = ['check']; samecase.cli.main()",
    "api": "samecase.Suite('samecase.toml').check()",
    "pytest": "import pytest; pytest.main(['-p', 'samecase', '--assert=plain', 'samecase.toml'])",
}


@pytest.mark.sample
@pytest.mark.parametrize(("task", "way"), [*(("command", way) for way in CHECKS), ("url", "api")])
@pytest.mark.slow_rows
def test_no_thread_is_left_to_wake_while_python_shuts_down(project, task, way):
    program = f"""
import atexit, sys, threading
@atexit.register  # The first to be registered is the last to run.
def list_threads():
    for thread in threading.enumerate():
        if thread.name == "samecase-call":  # These have been told to end.
            thread.join()
    print("threads:", *(thread.name for thread in threading.enumerate()), file=sys.stderr)
import samecase.cli
{CHECKS[way]}
"""
    with Server(echo) as server:
        if task == "command":
            command(project, "print(case['input'])")
        else:
            remote(project, f'url = "{server.url}"\notlp_port = {free_port()}\notlp_wait = 0.01')
        done = subprocess.run(
            [sys.executable, "-P", "-c", program],
            cwd=project.folder,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            encoding="utf-8",
            timeout=180,
        )
    assert project.suite.runs()
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "threads: MainThread")
