"""Waits for the work that a task leaves running after its reply, which may still call a tool."""

import inspect
import math
import threading
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from samecase.project.files import is_installed
from samecase.scheduler import Steps
from samecase.scheduler.loop import pending_timers
from samecase.threads import started_work, waits_for_work
from samecase.tracing import Recorder

_GRACE_SECONDS = 5
_LOOK_EVERY = 0.01
_SAMECASE = Path(__file__).parent.parent


class Background:
    """Only the user's own functions count. Libraries keep exporters and the like running."""

    def __init__(self, recorder: Recorder, context: Context, left_before: set[object]) -> None:
        """`left_before` has the functions that earlier attempts of this agent left running."""
        self._recorder, self._note = recorder, context[started_work]
        self._left_before = left_before

    def wait(self, timeout: float) -> Steps[str | None]:
        """Gives a note for the user, if the work outlasts the wait."""
        seconds = min(_GRACE_SECONDS, timeout)
        deadline = perf_counter() + seconds
        while self._running(seconds) and perf_counter() < deadline:
            yield _LOOK_EVERY
        if not (left := self._running(seconds)):
            return None
        note = f"work that the task started was still running {seconds:g} s after its reply"
        functions = {_identity(function) for _, function in left}
        # A daemon or an asyncio task that is started only once may be meant to run for ever.
        must_end = (
            isinstance(work, Future) or not getattr(work, "daemon", True) for work, _ in left
        )
        if any(must_end) or not functions.isdisjoint(self._left_before):
            self._recorder.miss(note)
        self._left_before |= functions
        return note

    @property
    def has_work_left(self) -> bool:
        return bool(self._running(math.inf))

    def _running(self, seconds: float) -> list[tuple[Any, Any]]:
        """Each with its function, without the timers that are not due within so many seconds."""
        running = []
        for work, function in list(self._recorder.started):
            if isinstance(work, threading.Thread):
                is_due = getattr(work, "interval", 0) <= seconds
                is_running = is_due and work.is_alive() and not waits_for_work(work)
            else:
                is_running = not work.done()
            if is_running and _is_the_users(function):
                running.append((work, function))
        for timer in pending_timers(started_work, self._note):
            if timer.seconds_left <= seconds and _is_the_users(timer.callback):
                running.append((timer, timer.callback))
        return running


def _identity(function: Any) -> object:
    """It is the same for every call of a function."""
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__qualname__", type(function))


def _is_the_users(function: Any) -> bool:
    if isinstance(function, partial):
        return any(map(_is_the_users, (function.func, *function.args[:1])))
    if inspect.iscoroutine(function):
        # That of a tool is the wrapper's, which holds the user's function.
        wrapped = inspect.getcoroutinelocals(function).get("function")
        return _is_theirs(function.cr_code.co_filename) or bool(wrapped and _is_the_users(wrapped))
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return code is not None and _is_theirs(code.co_filename)


def _is_theirs(file: str) -> bool:
    return not is_installed(Path(file)) and not Path(file).is_relative_to(_SAMECASE)
