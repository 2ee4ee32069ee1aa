"""Waits for the work that a task leaves running after its reply, which may still call a tool."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from samecase.project.files import is_installed
from samecase.scheduler import Steps
from samecase.threads import started_work, waits_for_work
from samecase.tracing import Recorder

_GRACE_SECONDS = 5
_LOOK_EVERY = 0.01
_SAMECASE = Path(__file__).parent.parent


class Background:
    """Only the user's own functions count. Libraries keep exporters and the like running."""

    def __init__(self, context: Context) -> None:
        self._started: list[tuple[Any, object]] = []
        context.run(started_work.set, self._started.append)

    def wait(self, recorder: Recorder, timeout: float) -> Steps[None]:
        seconds = min(_GRACE_SECONDS, timeout)
        deadline = perf_counter() + seconds
        while any(self._running()) and perf_counter() < deadline:
            yield _LOOK_EVERY
        # A daemon or an asyncio task may be meant to run for ever.
        if any(
            isinstance(work, Future) or not getattr(work, "daemon", True)
            for work in self._running()
        ):
            recorder.miss(
                f"work that the task started was still running {seconds:g} s after its reply"
            )

    def _running(self) -> Iterator[Any]:
        for work, function in list(self._started):
            if isinstance(work, threading.Thread):
                is_running = work.is_alive() and not waits_for_work(work)
            else:
                is_running = not work.done()
            if is_running and _is_the_users(function):
                yield work


def _is_the_users(function: object) -> bool:
    if isinstance(function, partial):
        return any(map(_is_the_users, (function.func, *function.args[:1])))
    code = getattr(function, "__code__", None) or getattr(function, "cr_code", None)
    path = Path(code.co_filename) if code else None
    return path is not None and not is_installed(path) and not path.is_relative_to(_SAMECASE)
