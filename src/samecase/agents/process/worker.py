"""The process that runs the agent. It ends, and tidies up, when its parent does."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import BinaryIO

import msgspec

from samecase.agents.base import Agent
from samecase.agents.process.agent import attempt_here
from samecase.agents.process.messages import HEARTBEAT, Reply, Request
from samecase.agents.spec import AgentSpec, from_wire
from samecase.errors import UsageError
from samecase.project import is_installed
from samecase.scheduler.clock import excuse_retry_waits
from samecase.tracing import install


class _Worker:
    def __init__(self, spec: AgentSpec, replies: BinaryIO) -> None:
        self._spec = spec
        self._replies = replies
        self._lock = threading.Lock()
        self._work_tree = Path(spec.checkout.work_tree) if spec.checkout else None
        self._copies = _installed_copies(self._work_tree) if self._work_tree else set()
        self._checked: set[str] = set()

    def load(self) -> Agent | None:
        spec = self._spec
        sys.path[:] = spec.checkout.path if spec.checkout else sys.path
        try:
            agent = spec.load()
        except UsageError as error:
            remedy = " Install what that commit needs, or name another baseline."
            self._send(
                Reply(refusal=f"{str(error).rstrip('.')}.{remedy if self._work_tree else ''}")
            )
            return None
        install()
        excuse_retry_waits()
        self._send(Reply(refusal=self._foreign_module()))
        return agent

    def answer(self, agent: Agent, request: Request) -> None:
        try:
            attempt = attempt_here(agent, request.case, request.timeout)
            self._send(Reply(request.id, attempt, self._foreign_module()))
        except Exception:
            self._send(Reply(request.id))  # The parent would otherwise go on waiting.
            raise

    def beat(self) -> None:
        with suppress(OSError):
            while True:
                self._write(HEARTBEAT)
                time.sleep(0.5)

    def _send(self, reply: Reply) -> None:
        self._write(msgspec.json.encode(reply) + b"\n")

    def _write(self, line: bytes) -> None:
        with self._lock:
            self._replies.write(line)
            self._replies.flush()

    def _foreign_module(self) -> str | None:
        """Why the agent is not that commit's, if any of its code came from today's."""
        if not self._work_tree:
            return None
        for name in set(sys.modules) - self._checked:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and name.partition(".")[0] not in ("samecase", "__main__"):
                path = Path(file).resolve()  # What git ignores is linked to today's.
                is_todays = path.is_relative_to(self._work_tree) and not is_installed(path)
                if is_todays or Path(file) in self._copies:
                    return (
                        f"{self._spec.place}: the module {name} came from {path}, which is not "
                        "that commit's copy, so both sides would run the same code. Install its "
                        "project with `uv sync` or `pip install -e`, or put its folder on "
                        "PYTHONPATH."
                    )
            self._checked.add(name)
        return None


def _installed_copies(work_tree: Path) -> set[Path]:
    """The modules that were installed by copying them out of the work tree."""
    copies: set[Path] = set()
    for distribution in distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        is_ours = f"{origin.get('url')}/".startswith(f"{work_tree.as_uri()}/")
        if is_ours and "dir_info" in origin and not origin["dir_info"].get("editable"):
            copies.update(Path(str(file.locate())) for file in distribution.files or ())
    return copies


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The agent gets neither end of the conversation.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    spec = msgspec.json.decode(requests.readline(), type=AgentSpec, dec_hook=from_wire)
    try:
        worker = _Worker(spec, replies)
        if agent := worker.load():
            threading.Thread(target=worker.beat, daemon=True).start()
            for line in requests:
                request = msgspec.json.decode(line, type=Request)
                threading.Thread(target=worker.answer, args=(agent, request), daemon=True).start()
    finally:
        if spec.scratch:
            shutil.rmtree(spec.scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
