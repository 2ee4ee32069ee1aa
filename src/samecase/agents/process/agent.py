"""The parent's end. `worker` is the other."""

import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic

import msgspec

from samecase.agents.base import Agent, Attempt
from samecase.agents.process.messages import HEARTBEAT, Reply, Request
from samecase.agents.spec import AgentSpec, to_wire
from samecase.errors import UsageError
from samecase.model import Case
from samecase.privacy import Secrets
from samecase.scheduler import Call, Scheduler, Steps
from samecase.tracing import Recorder

# The worker enforces timeouts. This is for a worker that is itself stuck.
_SLACK_SECONDS = 600
_FROZEN_SECONDS = 3
# An interpreter brings these on itself. Any other end may be the machine's doing.
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")


def patience(timeout: float) -> float:
    """Setup, task and teardown may each take the timeout."""
    return 3 * timeout + _SLACK_SECONDS


class ProcessAgent:
    def __init__(self, spec: AgentSpec, cwd: Path | None = None) -> None:
        self._task, self._place = spec.variant.task, spec.place
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "samecase.agents.process.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=spec.checkout.cwd if spec.checkout else cwd,
        )
        self._ids = count(1)
        self._lock = threading.Lock()
        self._waiting: dict[int, SimpleQueue[Reply | None]] = {}
        self.has_ended = self._was_frozen = False
        self._heard_at = monotonic()
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            reply = self._ask(0, spec)
            if reply is None:
                raise UsageError(f"{spec.place}: its process ended while importing the task.")
            if reply.refusal:
                raise UsageError(reply.refusal)
        except BaseException:
            self.close()
            raise

    def attempt(self, case: Case, timeout: float) -> Steps[Attempt]:
        request = Request(next(self._ids), case, timeout)
        call = Call(
            lambda: self._ask(request.id, request), is_async=False, timeout=patience(timeout)
        )
        yield call
        reply: Reply | None = call.value
        if reply and reply.refusal:
            raise UsageError(reply.refusal)
        if reply and reply.attempt:
            return reply.attempt
        error = f"Unavailable: the process of {self._place} ended or does not answer"
        trace = Recorder(self._task).finish(error)
        return Attempt(status="environment_error", error=error, trace=trace)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()

    @property
    def crash(self) -> str | None:
        """Once the process has ended: how, if by the agent's own doing."""
        self.close()
        if self._was_frozen:
            return "it held the interpreter past its timeout"
        names = (n for n in _CRASHES if getattr(signal, n, None) == -self._process.returncode)
        return next((f"it crashed the interpreter with {name}" for name in names), None)

    def _ask(self, id: int, message: AgentSpec | Request) -> Reply | None:
        answer = self._waiting[id] = SimpleQueue()
        assert self._process.stdin
        with self._lock, suppress(OSError, ValueError):
            self._process.stdin.write(msgspec.json.encode(message, enc_hook=to_wire) + b"\n")
            self._process.stdin.flush()
        while not (self.has_ended and answer.empty()):
            with suppress(Empty):
                return answer.get(timeout=1)
            # Code in C, such as a regular expression, can keep the worker's own clock from running.
            silence = monotonic() - self._heard_at
            if isinstance(message, Request) and silence > message.timeout + _FROZEN_SECONDS:
                self._was_frozen = True
                self._process.kill()
        return None

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies, suppress(msgspec.DecodeError):
            for line in replies:
                self._heard_at = monotonic()
                if line != HEARTBEAT:
                    reply = msgspec.json.decode(line, type=Reply)
                    self._waiting.pop(reply.id).put(reply)
        self.has_ended = True
        for answer in list(self._waiting.values()):
            answer.put(None)


def start(spec: AgentSpec, lifetime: ExitStack, cwd: Path | None = None) -> Agent:
    """An endpoint or a command is outside this process already."""
    return spec.load() if spec.remote else lifetime.enter_context(closing(ProcessAgent(spec, cwd)))


def has_ended(agent: Agent) -> bool:
    return isinstance(agent, ProcessAgent) and agent.has_ended


class LastingAgent:
    """It is started again when its process has ended."""

    def __init__(self, spec: AgentSpec, lifetime: ExitStack) -> None:
        self._start = partial(start, spec, lifetime)
        self._agent = self._start()

    def attempt(self, case: Case, timeout: float) -> Steps[Attempt]:
        if has_ended(self._agent):
            self._agent = self._start()
        return self._agent.attempt(case, timeout)


def attempt_here(agent: Agent, case: Case, timeout: float) -> Attempt:
    """For a process whose environment may have secrets that the store's does not know."""
    with closing(Scheduler()) as scheduler:
        attempt = scheduler.complete(agent.attempt(case, timeout))
    attempt.secrets |= Secrets().among(msgspec.json.encode(attempt))
    return attempt
