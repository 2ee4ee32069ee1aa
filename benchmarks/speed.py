"""What the harness costs: whole processes with default settings, beside peers in the same run.

Run it with the peers installed: `uv run --group peers python benchmarks/speed.py`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread
from typing import NamedTuple

PROGRAMS = Path(__file__).parent / "speed"
SAMECASE = Path(sys.executable).with_name("samecase")
SUITE = """
name = "speed"
dataset = "cases.jsonl"
task = "tasks:{task}"
variants.baseline.side = 0
variants.candidate.side = 1
evaluators.a = {{ use = "equals", field = "a" }}
evaluators.b = {{ use = "equals", field = "b" }}
evaluators.c = {{ use = "equals", field = "c" }}
evaluators.d = {{ use = "equals", field = "d" }}
rules.a = {{ metric = "a", by = "slice", max_drop = 0.05 }}
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def measure(folder, *command):
    # No peer may find a server or a key.
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3):
        sys.exit(f"{' '.join(map(str, command))} failed")
    return Cost(
        usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6
    )


def in_turns(rounds, *measurements):
    """The median of each, taken in turns so that a busy minute hits them alike."""
    taken = [[each() for each in measurements] for _ in range(rounds)]
    return [Cost(*map(median, zip(*own, strict=True))) for own in zip(*taken, strict=True)]


class Workload:
    def __init__(self, folder, cases, task="nothing", concurrency=16, name=""):
        self.folder = folder / f"{task}-{cases}{name}"
        self.task, self.concurrency = task, concurrency
        shutil.copytree(PROGRAMS, self.folder)
        with (self.folder / "cases.jsonl").open("w") as file:
            for n in range(cases):
                value = {"a": f"text {n}", "b": n, "c": n % 2 == 0, "d": f"label {n % 7}"}
                case = {"id": f"case-{n}", "input": value, "expected_output": value}
                print(json.dumps(case | {"metadata": {"slice": n % 50}}), file=file)
        (self.folder / "samecase.toml").write_text(SUITE.format(task=task))

    def samecase(self):
        shutil.rmtree(self.folder / ".samecase", ignore_errors=True)
        return self.command("run", "--concurrency", self.concurrency)

    def check(self, *, isolate):
        shutil.rmtree(self.folder / ".samecase", ignore_errors=True)
        suite = SUITE.format(task=self.task) + f"run.isolate = {json.dumps(isolate)}"
        (self.folder / "samecase.toml").write_text(suite)
        return self.command("check", "--concurrency", self.concurrency)

    def command(self, *arguments):
        return measure(self.folder, SAMECASE, *arguments)

    def peer(self, name):
        arguments = (f"with_{name}.py", self.task, self.concurrency)
        return lambda: measure(self.folder, sys.executable, *arguments)

    def bytes_stored(self):
        return sum(file.stat().st_size for file in (self.folder / ".samecase").iterdir())


def row(workload, ours, theirs, unit, beside, target=""):
    figures = f"{ours:.3g} {unit} | {theirs:.3g} {unit}, {beside} | {ours / theirs:.2f}"
    print(f"| {workload} | {figures} | {target} |", flush=True)


def no_op(folder, rounds):
    small = Workload(folder, 10_000)
    peers = [name for name in ("asyncio", "braintrust", "pydantic_evals") if find_spec(name)]
    ours, *theirs = in_turns(rounds, small.samecase, *map(small.peer, peers))
    for name, cost in zip(peers, theirs, strict=True):
        row(
            "10,000 no-op cases, CPU",
            ours.cpu,
            cost.cpu,
            "s",
            name,
            "0.45" * (name == "braintrust"),
        )
    print(f"| Store for each no-op trial | {small.bytes_stored() / 10_000:,.0f} bytes | | | |")


def waiting(folder, rounds):
    for task in ("wait_async", "wait_sync"):
        load = Workload(folder, 4000, task, concurrency=64)
        one = Workload(folder, 1, task)
        ours, bare, our_start, bare_start = in_turns(
            rounds, load.samecase, load.peer("asyncio"), one.samecase, one.peer("asyncio")
        )
        name = f"4,000 calls of 100 ms, {task.removeprefix('wait_')}, wall"
        row(name, ours.wall, bare.wall, "s", "asyncio", "1.08")
        rest = ours.wall - our_start.wall, bare.wall - bare_start.wall
        row("The same, less a run of one case", *rest, "s", "asyncio")


def isolation(folder, rounds):
    """2,000 cases on two sides."""
    for task in ("wait_async", "wait_sync"):
        load = Workload(folder, 2000, task, concurrency=64)
        apart, together = in_turns(
            rounds, lambda w=load: w.check(isolate=True), lambda w=load: w.check(isolate=False)
        )
        name = f"`check`, 4,000 calls of 100 ms, {task.removeprefix('wait_')}, wall"
        row(name, apart.wall, together.wall, "s", "`isolate = false`", "1.15")


def large(folder, rounds):
    (folder := folder / "large").mkdir()
    small, big = Workload(folder, 10_000), Workload(folder, 100_000)
    tenth, run = in_turns(rounds, small.samecase, big.samecase)
    row("100,000 cases, CPU", run.cpu, tenth.cpu, "s", "10,000 cases", "11")
    row("100,000 cases, memory", run.megabytes, 250, "MB", "the limit", "1")
    big.command("run", "baseline")
    for command in (("compare", "--by", "slice"), ("gate",)):
        (cost,) = in_turns(rounds, lambda c=command: big.command(*c, "baseline", "candidate"))
        row(
            f"`{command[0]}`, 100,000 cases, 50 slices, wall",
            cost.wall,
            run.wall,
            "s",
            "one run",
            "1",
        )


def conversations(folder, rounds):
    single, long = Workload(folder, 1000), Workload(folder, 1000, "remembering")
    with (long.folder / "cases.jsonl").open("w") as file:
        for line in (single.folder / "cases.jsonl").read_text().splitlines():
            case = json.loads(line)
            turn = {key: case.pop(key) for key in ("input", "expected_output")}
            print(json.dumps(case | {"turns": [turn] * 10}), file=file)
    ours, theirs = in_turns(rounds, long.samecase, single.samecase)
    row("1,000 conversations of ten turns, CPU", ours.cpu, theirs.cpu, "s", "single turns", "12")


def start_up(folder, rounds):
    peer = SAMECASE.with_name("braintrust")
    beside = (
        ("braintrust", peer, "--help") if peer.exists() else ("Python", sys.executable, "-c", "")
    )
    ours, theirs = in_turns(
        3 * rounds,
        lambda: measure(folder, SAMECASE, "--help"),
        lambda: measure(folder, *beside[1:]),
    )
    row("`samecase --help`, wall", ours.wall, theirs.wall, "s", beside[0], "1" * peer.exists())


def graph(folder, rounds):
    load = Workload(folder, 1000, "three_nodes", concurrency=1)
    ours, bare = in_turns(rounds, load.samecase, load.peer("asyncio"))
    row("1,000 LangGraph trials, CPU", ours.cpu, bare.cpu, "s", "untraced")
    print(f"| Store for each LangGraph trial | {load.bytes_stored() / 1000:,.0f} bytes | | | |")


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"model": "gpt-4o-mini", "usage": {"prompt_tokens": 500, "completion_tokens": 50}}
        if request["stream"]:
            words = [{"model": "gpt-4o-mini", "choices": [{"delta": {"content": "word "}}]}] * 49
            events = [*words, reply | {"choices": [{"delta": {}, "finish_reason": "stop"}]}]
            body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        else:
            message = {"role": "assistant", "content": "word " * 49}
            body = json.dumps(reply | {"choices": [{"message": message}]})
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        if "seed" not in request:
            self.wfile.write(body.encode())
        for line in body.splitlines(keepends=True) if "seed" in request else ():
            self.wfile.write(line.encode())
            time.sleep(0.02)

    def log_message(self, *_):
        pass


def capture(folder, rounds):
    """What reading, pricing and storing add, beyond what a trial without model calls costs."""
    idle = Workload(folder, 2000, concurrency=1)
    for task, name in (("model_calls", "a model call"), ("streamed_calls", "a streamed call")):
        load = Workload(folder, 2000, task, concurrency=1)
        ours, bare, our_rest, bare_rest = in_turns(
            rounds, load.samecase, load.peer("asyncio"), idle.samecase, idle.peer("asyncio")
        )
        added = (ours.cpu - our_rest.cpu) - (bare.cpu - bare_rest.cpu)
        row(f"Capturing {name}, CPU", added / 10, 1, "ms", "the limit", "1")


def long_loops(folder, rounds):
    def loop(cases, steps):
        load = Workload(folder, cases, "tool_loop", name=f"-{steps}")
        (load.folder / "steps").write_text(str(steps))
        with (load.folder / "samecase.toml").open("a") as suite:
            suite.write("run.deterministic = true")
        return load

    def figures(load):
        load.command("check")
        (report,) = in_turns(rounds, lambda: load.command("gate", "--html", "report.html"))
        load.command("export", "bundle.zip")
        files = (".samecase/store.sqlite", "bundle.zip", "report.html")
        return [*((load.folder / name).stat().st_size / 1e6 for name in files), report.cpu]

    short, long = figures(loop(1, 10)), figures(loop(1, 100))
    names = {"store": "MB", "bundle": "MB", "report": "MB", "report's CPU": "s"}
    for (name, unit), ten, hundred in zip(names.items(), short, long, strict=True):
        row(f"A loop of 100 model calls: {name}", hundred, ten, unit, "10 calls", "12")
    peak = peak_of_all_processes(loop(10, 100).folder, SAMECASE, "check")
    row("Ten such cases, memory of all processes", peak, 400, "MB", "the limit", "1")


def peak_of_all_processes(folder, *command):
    """In MB, as Linux gives it."""

    def resident(id):
        try:
            children = [
                c
                for f in Path(f"/proc/{id}/task").glob("*/children")
                for c in f.read_text().split()
            ]
            pages = int(Path(f"/proc/{id}/statm").read_text().split()[1])
        except OSError:
            return 0
        return pages * os.sysconf("SC_PAGESIZE") / 1e6 + sum(map(resident, children))

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    peak, process = 0, subprocess.Popen(command, cwd=folder, **quiet)
    while process.poll() is None:
        peak = max(peak, resident(process.pid))
        time.sleep(0.02)
    return peak


def older_replies(folder, rounds):
    loads = [Workload(folder, 20, "edited_prompts", name=name) for name in ("new", "used")]
    for load in loads:
        with (load.folder / "samecase.toml").open("a") as suite:
            suite.write(f'run.reuse = "7d"\nvariants.earlier.edits = {list(range(100))}')
    loads[1].command("run", "earlier")
    none, many = in_turns(rounds, *(lambda load=load: load.command("check") for load in loads))
    row("A check with 100 older replies for each case, CPU", many.cpu, none.cpu, "s", "none", "1.2")
    row("The same, memory", many.megabytes, none.megabytes, "MB", "none", "1.2")


def gateway(folder, rounds):
    load = Workload(folder, 1, "gateway")
    task = f"task.command = {json.dumps([sys.executable, 'through_the_gateway.py'])}"
    suite = SUITE.format(task="").replace('task = "tasks:"', task)
    address = (folder / "address").read_text()
    (load.folder / "samecase.toml").write_text(f'{suite}gateway.MODEL = "{address}"')
    taken = []
    for _ in range(rounds):
        load.samecase()
        taken.append(json.loads((load.folder / "times.json").read_text()))
    for key, name in (("call", "a call"), ("first", "a first token")):
        added = median(times["gateway"][key] - times["direct"][key] for times in taken)
        row(f"What the gateway adds to {name}", added, 3, "ms", "the limit", "1")
    ours, direct = (
        median(t[way]["streams"] for t in taken) / 1000 for way in ("gateway", "direct")
    )
    row("64 streams at once through it, the slowest", ours, direct, "s", "direct")


if __name__ == "__main__":
    every = (no_op, waiting, isolation, large, conversations, start_up, graph, capture)
    every += (long_loops, older_replies, gateway)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Workload | samecase | Beside | Ratio | Target |\n|---|---|---|---|---|")
    ThreadingHTTPServer.request_queue_size = 256
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    Thread(target=model.serve_forever, daemon=True).start()
    with TemporaryDirectory() as scratch:
        address = f"http://127.0.0.1:{model.server_port}/v1/chat/completions"
        Path(scratch, "address").write_text(address)
        for name in arguments.only or parts:
            parts[name](Path(scratch), arguments.rounds)
