"""The process that runs the agent. It ends, and tidies up, when its parent does."""

import faulthandler
import gc
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from importlib.metadata import distributions
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from samecase.agents.base import LoadedCode
from samecase.agents.function import FunctionAgent
from samecase.agents.process.messages import EXIT_SECONDS, GOODBYE, Reply, RunCase, ScoreRun, Start
from samecase.agents.spec import from_wire
from samecase.agents.world import World
from samecase.errors import UsageError, some
from samecase.evaluators import FunctionEvaluator, RunEvaluator
from samecase.evaluators.base import NOT_APPLICABLE
from samecase.evaluators.scoring import Scorer
from samecase.memory import release_after
from samecase.model import Dataset, Reads, Run, Trace
from samecase.model.files import differing_files
from samecase.model.runs import of_the_run
from samecase.printing import keep_prints
from samecase.privacy import Secrets, read_env_files
from samecase.project import content_hash, is_installed
from samecase.project.finder import finder
from samecase.project.reads import watcher
from samecase.scheduler import Scheduler, Steps
from samecase.scheduler.clock import excuse_retry_waits
from samecase.scheduler.throttle import Throttle
from samecase.scratch import scratch_paths
from samecase.tracing import install

# Code in C, such as a regular expression, can keep the scheduler itself from running.
_FROZEN_SECONDS = 3
_WATCHDOG_SECONDS = 0.5


class _Worker:
    def __init__(self, start: Start, replies: BinaryIO) -> None:
        self._start, self._replies = start, replies
        self._scheduler = Scheduler()
        self._secrets = Secrets()
        self._is_over = False
        self._changes_sent = 0
        self._evaluators: list[FunctionEvaluator] = []
        self._run_evaluators: dict[str, RunEvaluator] = {}
        self._code, self._code_sent = LoadedCode(), LoadedCode()
        spec = start.spec
        self._guard = None
        if spec.world and (spec.checkout or spec.build):
            self._guard = WorkTreeGuard(spec.place, spec.world, is_commit=bool(spec.checkout))

    def load(self) -> Reply:
        spec, before = self._start.spec, dict(os.environ)
        project = spec.project
        read_env_files([*project.roots, Path.cwd()])
        finder.serve(project.roots)
        if spec.world and spec.world.is_copy:
            watcher.also_watch(Path(spec.world.tree), Path(spec.world.work_tree))
        scratch_paths.extend(filter(None, [spec.scratch]))
        try:
            self._agent = spec.load()
            self._load_evaluators()
        except UsageError as error:
            return Reply(refusal=self._secrets.scrub(str(error)))
        code = spec.loaded_code()
        self._code.replayed_code, self._code.shared_code = code.replayed_code, code.shared_code
        install()
        excuse_retry_waits()
        if isinstance(self._agent, FunctionAgent):
            self._agent.warm_up()
        variables = {name: value for name, value in os.environ.items() if before.get(name) != value}
        return Reply(refusal=self._refusal(), variables=variables)

    def _load_evaluators(self) -> None:
        beside = self._start.spec.beside
        for name, table in beside.evaluators.items():
            if call := self._load(name, table.use):
                self._evaluators.append(FunctionEvaluator(name, table, call, files={}))
        for name, of_run in beside.run_evaluators.items():
            if call := self._load(of_the_run(name), of_run.use):
                self._run_evaluators[name] = RunEvaluator(name, of_run, call)

    def _load(self, name: str, use: str) -> Callable[..., Any] | None:
        """`None` if it need not run beside this commit's task, or cannot."""
        spec = self._start.spec
        if spec.beside.todays is None:
            return spec.project.load(use, spec.place)
        from samecase.project.sharing import Sharing  # Few suites need it.

        today, sharing = spec.beside.todays[name], Sharing(spec.project, spec.functions, [use])
        sharing.import_modules_of(today.names)
        if not (today.can_reach_state or sharing.can_reach_state(*today.names)):
            return None
        self._code.state_readers[name] = today.version
        try:
            function = spec.project.load(use, spec.place)
            if not (lacking := sharing.lacking(use, today.names)):
                return function
            reason = f"it has no {some(lacking)}"
        except UsageError as error:
            reason = str(error).removeprefix(f"{spec.place}: ").rstrip(". ")
        if spec.world:
            reason = reason.replace(f"{spec.world.tree}/", "")
        self._code.unfit_evaluators[name] = self._secrets.scrub(reason)
        return None

    def serve(self, requests: BinaryIO) -> None:
        threading.Thread(target=self._read, args=[requests], daemon=True).start()
        armed_at = -math.inf
        while not self._is_over:
            if monotonic() - armed_at > _WATCHDOG_SECONDS:
                # It needs no GIL. It tells the parent why, and ends the process.
                patience = min(self._start.timeout + _FROZEN_SECONDS, threading.TIMEOUT_MAX / 2)
                faulthandler.dump_traceback_later(patience, file=self._replies, exit=True)
                armed_at = monotonic()
            self._scheduler.advance()
        self._scheduler.close()

    def send(self, reply: Reply) -> None:
        if reply.attempt and (packed := reply.attempt.trace.packed()) is not reply.attempt.trace:
            reply.attempt = replace(reply.attempt, trace=packed)
        line = msgspec.json.encode(reply)
        if reply.attempt and (secrets := self._secrets.among(line)):
            reply.attempt.secrets |= secrets
            line = msgspec.json.encode(reply)
        elif reply.score:
            line = self._secrets.scrub_json(line)
        if paths := self._start.spec.scratch:
            line = paths.hidden_in_results(line)
        self._replies.write(line + b"\n")
        self._replies.flush()

    def _read(self, requests: BinaryIO) -> None:
        decode = msgspec.json.Decoder(RunCase | ScoreRun).decode
        for line in requests:
            if line == GOODBYE:
                break
            with suppress(msgspec.DecodeError):  # A parent that is killed may leave half a line.
                request = decode(line)
                steps = self._run(request) if isinstance(request, RunCase) else self._score(request)
                self._scheduler.submit(steps)
        self._scheduler.submit(self._end())

    def _end(self) -> Steps[None]:
        self._is_over = True
        yield from ()

    def _run(self, request: RunCase) -> Steps[None]:
        attempt = yield from self._agent.attempt(request.case, self._start.timeout, request.replies)
        if self._evaluators and attempt.status == "ok":
            self.send(Reply(request.id, attempt=attempt, is_final=False))
            trial = attempt.as_trial(request.case.id, 0)
            names = [evaluator.metric.name for evaluator in self._evaluators]
            scorer = self._scorer(attempt.evaluation_traces)
            attempt.reuse_results += yield from scorer.score_by_calls(
                names, request.case, trial, attempt.trace, request.replies
            )
            attempt.scores = dict(trial.scores)
        attempt.reads = self._new_reads()
        for name in self._start.spec.beside.evaluators if attempt.status == "ok" else ():
            if name in self._code.unfit_evaluators:
                attempt.scores.setdefault(name, NOT_APPLICABLE)
        if self._code != self._code_sent:
            attempt.code = self._code_sent = deepcopy(self._code)
        self.send(Reply(request.id, self._refusal(), attempt=attempt))
        release_after(len(attempt.trace.spans), collect=True)

    def _new_reads(self) -> Reads | None:
        if watcher.look_again() == self._changes_sent:
            return None
        self._changes_sent, spec = watcher.changes, self._start.spec
        others = [*spec.beside.functions, *spec.harness.functions]
        reads = spec.project.reads(spec.functions, others)
        reads = spec.world.comparable(reads) if spec.world else reads
        if self._guard and self._code.state_readers:
            for name in self._guard.not_todays(reads, spec.project.roots[0]):
                del reads.evaluators[name]
                reason = f"{name} has changed, and only that commit's copy is there to read"
                for reader in self._code.state_readers:
                    self._code.unfit_evaluators.setdefault(reader, reason)
        return reads

    def _score(self, request: ScoreRun) -> Steps[None]:
        run, reply = Run(request.manifest, Dataset(request.cases)), Reply(request.id)
        for trial in request.trials:
            run.add(trial)
        reply.score = NOT_APPLICABLE
        if evaluator := self._run_evaluators.get(request.evaluator):
            reply.score = yield from self._scorer(reply.traces).score_run(evaluator, run)
        self.send(reply)

    def _scorer(self, traces: list[Trace]) -> Scorer:
        """It adds its traces to the list. The parent prices them, and keeps to rate limits."""

        def keep(new: list[Trace]) -> float:
            traces.extend(new)
            return 0.0

        return Scorer(
            self._evaluators,
            timeout=self._start.timeout,
            retries=self._start.spec.beside.retries,
            files=Path(self._start.spec.harness.files),
            throttle=Throttle(concurrency=1),
            charge=keep,
            watch=lambda name, error: None,
        )

    def _refusal(self) -> str | None:
        return self._guard.refusal() if self._guard else None


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """The agent gets neither end of the conversation, and nor does a process that it forks."""
    pipes = os.dup(0), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def let_go() -> None:
        for pipe in pipes:
            os.dup2(nowhere, pipe)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=let_go)
    return os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests, replies = _take_pipes()
    keep_prints()
    if not (first := requests.readline()):
        return
    start = msgspec.json.decode(first, type=Start, dec_hook=from_wire)
    worker = _Worker(start, replies)
    try:
        ready = worker.load()
        gc.freeze()
        worker.send(ready)
        worker.serve(requests)
    except BrokenPipeError:
        pass
    # The agent's own exit handlers run, but a thread that it left behind is not waited for.
    faulthandler.dump_traceback_later(EXIT_SECONDS, file=replies, exit=True)
    if Scheduler.has_left_calls_behind:
        os._exit(0)


class WorkTreeGuard:
    """For a side whose files are not the work tree's: a commit's, or newly built ones."""

    def __init__(self, place: str, world: World, *, is_commit: bool) -> None:
        self._place, self._work_tree, self._tree = place, Path(world.work_tree), world.tree
        self._world, self._is_commit, self._ignored = world, is_commit, set(world.ignored)
        self._copies = _installed_copies(self._work_tree)
        self._compared: set[Path] = set()
        self._checked: set[str] = set()

    def refusal(self) -> str | None:
        """About the modules that were imported, and the files that were read, since last time."""
        return (self._todays_module() if self._is_commit else None) or self._todays_file()

    def not_todays(self, reads: Reads, folder: Path) -> list[str]:
        """The files that only evaluators read, and that are different in the work tree."""
        todays = self._work_tree / folder.relative_to(self._tree)
        read = {name: hash for name, hash in reads.evaluators.items() if name not in reads.task}
        return differing_files(read, {name: content_hash(todays / name) for name in read})

    def _todays_file(self) -> str | None:
        for path in set(watcher.paths()) - self._compared:
            if path.is_relative_to(self._work_tree):
                own = self._tree / path.relative_to(self._work_tree)
                is_own = own.is_file() and self._world.name(own) not in self._ignored
                if is_own and content_hash(own) != content_hash(path):
                    whose = "that commit's" if self._is_commit else "its build's"
                    return (
                        f"{self._place}: the agent read today's {path}, and not {whose}, so "
                        "both sides would use the same file. Give the agent a relative path, or "
                        "one that starts from `__file__`."
                    )
            self._compared.add(path)
        return None

    def _todays_module(self) -> str | None:
        for name in set(sys.modules) - self._checked:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            is_ours = name.partition(".")[0] in ("samecase", "__main__")
            if isinstance(file, str) and not is_ours and self._is_todays(Path(file)):
                return (
                    f"{self._place}: the module {name} came from {Path(file).resolve()}, which is "
                    "not that commit's copy, so both sides would run the same code. Install its "
                    "project with `uv sync` or `pip install -e`, or put its folder on PYTHONPATH."
                )
            self._checked.add(name)
        return None

    def _is_todays(self, file: Path) -> bool:
        path = file.resolve()  # It may be a link to today's.
        is_in_work_tree = path.is_relative_to(self._work_tree) and not is_installed(path)
        return is_in_work_tree or file in self._copies


def _installed_copies(work_tree: Path) -> set[Path]:
    """The modules that were installed by copying them out of the work tree."""
    copies: set[Path] = set()
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_ours = f"{origin.get('url')}/".startswith(f"{work_tree.as_uri()}/")
        if is_ours and "dir_info" in origin and not origin["dir_info"].get("editable"):
            copies.update(Path(str(file.locate())) for file in distribution.files or ())
    return copies
