"""A user's folder, with a suite in it."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import samecase

ROOT = Path(__file__).parents[2]
HEAD = """
name = "test"
dataset = "cases.jsonl"
task = "agent:answer"
"""
VARIANTS = """
[variants.baseline]
side = "old"
[variants.candidate]
side = "new"
"""
EQUALS = """
[evaluators.correct]
use = "equals"
"""
# `called(x)` records a call where every process can see it, and counts the calls with that x.
COUNTING = """
import pathlib, threading
HERE, _lock = pathlib.Path({folder!r}), threading.Lock()
def called(what):
    with _lock, open(HERE / "calls.log", "a+") as log:
        log.write(f"{{what}}\\n")
        log.seek(0)
        return log.read().split("\\n").count(str(what))
"""


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def echo_cases(number, **fields):
    """Cases that an agent passes by returning its input."""
    return [{"id": f"c{n}", "input": n, "expected_output": n, **fields} for n in range(number)]


def report(result, **options):
    """A verdict's is the whole one, unless `full` is false."""
    options.setdefault("full", isinstance(result, samecase.Decision))
    samecase.print_report(result, file=(file := io.StringIO()), **options)
    return file.getvalue()


def flat(text):
    return " ".join(text.split())


def wait_until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(pause)


class Project:
    def __init__(self, folder, *, isolates=True):
        self.folder, self._isolates = folder, isolates
        folder.mkdir(parents=True, exist_ok=True)
        self.suite = samecase.Suite(folder / "samecase.toml")

    def make(
        self,
        agent="def answer(input): return input",
        cases=4,
        tables="",
        *,
        keys="",
        evaluators=EQUALS,
        variants=VARIANTS,
        checks=None,
    ):
        self.code("agent.py", agent)
        self.cases(echo_cases(cases) if isinstance(cases, int) else cases)
        head, body = (
            f"{HEAD}\n{dedent(keys)}",
            "\n".join(map(dedent, (variants, evaluators, tables))),
        )
        if not self._isolates and "isolate" not in body:
            body = body if "[run]" in body else f"[run]\n{body}"
            body = body.replace("[run]\n", "[run]\nisolate = false\n")
        self.write("samecase.toml", f"{head}\n{body}")
        if checks:
            self.code("checks.py", checks)
        return self.suite

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        (self.folder / name).write_text(self.read(name).replace(old, new), encoding="utf-8")

    def code(self, name, source):
        self.write(name, COUNTING.format(folder=str(self.folder)) + dedent(source))

    def cases(self, cases):
        self.write("cases.jsonl", "".join(json.dumps(c, ensure_ascii=False) + "\n" for c in cases))

    @property
    def calls(self):
        log = self.folder / "calls.log"
        return log.read_text().splitlines() if log.exists() else []

    def trial(self, run, case, number=0):
        return self.suite.details(run, case)[0].trials[number]

    def stored_bytes(self):
        """All that the store holds, with its compressed values opened."""
        import sqlite3
        import zlib
        from contextlib import closing

        with closing(sqlite3.connect(self.folder / ".samecase/store.sqlite")) as db:
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            values = [v for (t,) in tables for row in db.execute(f"SELECT * FROM {t}") for v in row]
        values = [v if isinstance(v, bytes) else str(v).encode() for v in values]
        opened = (zlib.decompress(v) if v[:2] == b"\x78\x01" else v for v in values)
        return b"\n".join(opened)

    def start(self, *arguments, env=None, stderr=subprocess.PIPE, room=None, **options):
        """`room` is the size in bytes past which no file can grow."""

        def prepare():
            # Tests that run in the background ignore Ctrl-C, and their children would too.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if room:
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        return subprocess.Popen(
            [sys.executable, "-P", "-m", "samecase", *map(str, arguments)],
            cwd=self.folder,
            # With little room, Python would leave its compiled modules cut short.
            env=os.environ | (env or {}) | ({"PYTHONDONTWRITEBYTECODE": "1"} if room else {}),
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            preexec_fn=prepare,
            **options,
        )

    def cli(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=180)
            finally:
                process.kill()
        assert "fault in samecase" not in err, err
        return Finished(process.returncode, out, err)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        if not (self.folder / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write(".gitignore", "calls.log\n__pycache__\n.env\n")
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")


SPANS = """
from opentelemetry import trace
tracer = trace.get_tracer("agent")
def model(name, tokens, model="claude-haiku-4-5"):
    usage = {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": tokens}
    return tracer.start_as_current_span(name, attributes=usage)
"""
