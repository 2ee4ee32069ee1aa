"""Dask, with a real scheduler and real workers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
from msgspec.structs import replace
from support.project import flat, wait_until

from samecase import UsageError

WORKERS_KEY = "only-the-workers-know"
SHOP = """
import os, time
from pathlib import Path
from opentelemetry import trace
import samecase
from lib.rules import BROKEN

@samecase.tool
def look_up(n):
    return Path(__file__).with_name("stock.txt").read_text()

def answer(input, params):
    with trace.get_tracer("shop").start_as_current_span("think"):
        look_up(input)
    return -1 if params["side"] == "new" and input in BROKEN else input
"""
STRANGER = """
import sys
from distributed import Client
from distributed.comm import inproc
inproc.global_manager._ip = "127.0.0.1"
Client(sys.argv[1], timeout=1)
"""


class Dask(ExitStack):
    """Its processes run in a folder of their own, so they have only what they are sent."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.file = folder, folder / "scheduler.json"
        local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self.shared = [*local, "--scheduler-file", self.file]
        self.start("scheduler", "--port", 0)
        self.workers = [self.start("worker", "--no-nanny", "--nthreads", 4) for _ in range(2)]
        wait_until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def start(self, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, [*arguments, *self.shared])],
            cwd=self.folder,
            env=os.environ | {"WORKER_KEY": WORKERS_KEY, "TMPDIR": str(self.folder)},
            stderr=subprocess.DEVNULL,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def facts(project, decision):
    runs = decision["baseline"]["run"], decision["candidate"]["run"]
    trials = [
        (
            replace(t.trial, latency=None),
            [(s.name, s.kind, s.input, s.output) for s in t.traces[-1].spans],
        )
        for run in runs
        for case in project.suite.details(run)
        for t in case.trials
    ]
    return decision["verdict"], decision["candidate"]["fingerprint"], decision["calls"], trials


@pytest.mark.slow
def test_workers_give_the_same_results_and_outlive_the_loss_of_one(project, tmp_path_factory):
    project.make(SHOP, 12, keys='sources = ["stock.txt"]')
    project.write("stock.txt", "3 in stock")
    project.write("lib/__init__.py", "")
    project.write("lib/rules.py", "BROKEN = (1, 2)")
    with Dask(tmp_path_factory.mktemp("dask")) as dask:
        here = project.cli("check", "--json").json
        assert (here["verdict"], here["calls"] > 24) == ("block", True)
        for cluster in (dask.address, "local"):
            there = project.cli("check", "--json", "--dask", cluster).json
            assert facts(project, there) == facts(project, here)
        wait_until(lambda: not list(dask.folder.glob("samecase-*")))

        victim = dask.workers[0]
        agent = f"""
        import os, time
        def answer(input):
            called(os.getppid())
            time.sleep(600 if os.getppid() == {victim.pid} else 0.05)
            return [input, os.environ["WORKER_KEY"]]
        """
        project.make(agent, 30, "[run]\nretries = 0")
        with project.start("run", "--json", "--dask", dask.address) as command:
            wait_until(lambda: str(victim.pid) in project.calls)
            victim.kill()
            summary = json.loads(command.communicate(timeout=120)[0])
    assert (command.returncode, summary["trials"]) == (0, 30)
    assert summary["errors"] == {"task": 0, "environment": 0, "evaluator": 0}
    assert project.trial(summary["run"], "c7").trial.output == [7, "[secret:WORKER_KEY]"]


def test_a_crash_of_the_interpreter_fails_its_own_case_and_no_other(project):
    agent = """
    import ctypes, resource, time
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def answer(input):
        time.sleep(0.1)
        return ctypes.string_at(0) if input == 3 else input
    """
    summary = project.make(agent, 10, "[run]\nretries = 0").run(dask="local")
    assert summary.errors == {"task": 1, "environment": 0, "evaluator": 0}
    assert summary.metrics["correct"].mean == 0.9
    assert "SIGSEGV" in project.trial(summary.run, "c3").trial.error


def test_a_worker_refuses_code_that_is_not_the_runs(project):
    agent = """
    import os
    def answer(input):
        (HERE / "agent.py").write_text("def answer(input): return input")
        os.kill(os.getpid(), 9)
    """
    project.make(agent, 1)
    done = project.cli("run", "--dask", "local")
    assert (done.code, "its files have changed" in flat(done.err)) == (2, True)


def test_a_commit_and_the_work_tree_do_not_mix_on_one_worker(project):
    project.make(variants="", tables="[run]\ndeterministic = true")
    project.commit()
    project.edit("agent.py", "return input", "return -1")
    decision = project.cli("check", "--json", "--dask", "local").json
    assert (decision["metrics"][0]["baseline"], decision["metrics"][0]["candidate"]) == (1, 0)


def test_what_is_no_address_is_a_mistake(project):
    with pytest.raises(UsageError, match="Give local, or an address"):
        project.make().run(dask="lcoal")


def test_a_task_that_holds_the_interpreter_times_out(project):
    agent = 'import re\ndef answer(input): return re.match("(a+)+$", "a" * 60 + "b")'
    summary = project.make(agent, 1, "[run]\ntimeout = 0.5").run(dask="local")
    assert "past its timeout" in summary.failures[0].message
    assert summary.errors["task"] == 1


def test_workers_hold_a_conversation_about_a_file(project, tmp_path_factory):
    agent = "def answer(input): return input if isinstance(input, str) else input.path.read_text()"
    case = {"id": "c", "input": {"$file": "a.txt"}, "user": {"goal": "g"}, "expected_output": "A!"}
    checks = 'def reply(history): return None if history[2:] else history[-1]["content"] + "!"'
    project.write("a.txt", "A")
    suite = project.make(
        agent, [case], '[user]\nuse = "checks:reply"', keys="files = true", checks=checks
    )
    with Dask(tmp_path_factory.mktemp("dask")) as dask:
        assert suite.run(dask=dask.address).metrics["correct"].mean == 1


def test_a_local_cluster_serves_only_the_process_that_started_it():
    from distributed import Client

    from samecase.agents.dask.client import _local

    def ports():
        sockets = psutil.Process().net_connections()
        return {tuple(own.laddr) for own in sockets if own.status == psutil.CONN_LISTEN}

    before = ports()
    with _local(2) as cluster, Client(cluster, set_as_default=False) as owner:
        assert owner.submit(abs, -1).result() == 1
        nodes = [cluster.scheduler, *cluster.workers.values()]
        assert ports() - before == {("127.0.0.1", node.http_server.port) for node in nodes}
        for node in nodes:
            assert node.address.startswith(f"inproc://127.0.0.1/{os.getpid()}/")
            assert Path(node.local_directory).parents[1].stat().st_mode & 0o077 == 0
            web = f"127.0.0.1:{node.http_server.port}"
            assert httpx.get(f"http://{web}/sitemap.json").json() == {"paths": ["/sitemap.json"]}
        stranger = [sys.executable, "-c", STRANGER, cluster.scheduler_address]
        done = subprocess.run(stranger, capture_output=True, text=True, timeout=60)
        assert "does not match host ('127.0.0.1') or pid" in done.stderr


def test_each_local_worker_has_a_process_of_its_own_which_ends_with_the_command(project):
    agent = "import os, time\ndef answer(input): time.sleep(0.2); return os.getpid()"
    project.make(agent, 12)
    run = project.cli("run", "--dask", "local", "--concurrency", 2, "--json").json["run"]
    processes = {row["output"] for row in project.suite.rows(run)}
    assert len(processes) == min(2, os.cpu_count())
    wait_until(lambda: not any(map(psutil.pid_exists, processes)))
