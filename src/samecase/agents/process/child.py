"""One child process, as its parent sees it. `worker` is what runs in it."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal, NamedTuple

import msgspec

from samecase.agents.process.messages import (
    EXIT_SECONDS,
    FROZEN,
    GOODBYE,
    Reply,
    RunCase,
    ScoreRun,
    Start,
)
from samecase.agents.spec import to_wire
from samecase.agents.world import with_hash_seed
from samecase.content import as_json
from samecase.model.runs import timed_out

# The path goes last while samecase is imported, so that no file of the user's hides a library.
_PROGRAM = """
import json, sys
path = json.loads(sys.argv.pop())
sys.path += path
from samecase.agents.process.worker import main
sys.path[:] = path
main()
"""
# These come from outside. The agent brings any other end on itself.
_LOST = ("SIGKILL", "SIGTERM", "SIGHUP")


_Kind = Literal["crashed", "frozen", "lost"]


class Ending(NamedTuple):
    kind: _Kind
    how: str
    unanswered: list[int]
    """The ids of the requests that were in flight."""


class Child:
    """Its methods do not block, and any thread may call them."""

    def __init__(self, start: Start, cwd: Path | None) -> None:
        checkout, world = start.spec.checkout, start.spec.world
        path = world.path if world else [os.path.realpath(entry) for entry in sys.path]
        variables = with_hash_seed(start.spec.environment or os.environ)
        self._process = subprocess.Popen(
            [(checkout and checkout.python) or sys.executable, "-P", "-c", _PROGRAM, as_json(path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=world.cwd if world else cwd,
            env=variables | ({"SAMECASE_WORKER": "1"} if world else {}),
        )
        self.ending: Ending | None = None
        self._timeout = start.timeout
        self._lock = threading.Lock()
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._waiting: dict[int, Future[Reply | None]] = {}
        self.ready = self.ask(0, start)
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def ask(self, id: int, message: Start | RunCase | ScoreRun) -> Future[Reply | None]:
        """If the process ends first, the result is the last reply that it sent, or `None`."""
        answer: Future[Reply | None] = Future()
        with self._lock:
            if self.ending:
                answer.set_result(None)
            else:
                self._waiting[id] = answer
                self._outbox.put(msgspec.json.encode(message, enc_hook=to_wire) + b"\n")
        return answer

    def dismiss(self) -> None:
        if self._waiting:
            self._process.kill()
        self._outbox.put(GOODBYE)

    def close(self) -> None:
        self.dismiss()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self._process.kill()
        self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for line in iter(self._outbox.get, GOODBYE):
                pipe.write(line)
                if self._outbox.empty():
                    pipe.flush()
            pipe.write(GOODBYE)

    def _read(self) -> None:
        assert self._process.stdout
        decode = msgspec.json.Decoder(Reply).decode
        early: dict[int, Reply] = {}
        last_words = b""
        with self._process.stdout as pipe:
            for line in pipe:
                try:
                    reply = decode(line)
                except msgspec.DecodeError:
                    last_words += line
                    continue
                early[reply.id] = reply
                if reply.is_final:
                    self._waiting.pop(reply.id).set_result(early.pop(reply.id))
        kind, how = self._explain(self._process.wait(), last_words)
        with self._lock:
            self.ending = Ending(kind, how, list(self._waiting))
        for id in list(self._waiting):
            self._waiting.pop(id).set_result(early.get(id))

    def _explain(self, code: int, last_words: bytes) -> tuple[_Kind, str]:
        if FROZEN in last_words:
            return "frozen", f"{timed_out(self._timeout)}: it held the interpreter past its timeout"
        if code >= 0:
            return "crashed", f"it ended its process with exit code {code}"
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        if name in _LOST:
            return "lost", f"its process was ended by {name}, perhaps for lack of memory"
        return "crashed", f"it crashed the interpreter with {name}"
