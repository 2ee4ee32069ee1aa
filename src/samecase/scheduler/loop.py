"""The event loop for users' async code.

It has a thread of its own, so that a call which blocks it can still be timed out, and it outlives
each command, because async clients stay tied to the loop on which they were first used.
"""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from time import perf_counter
from typing import Any, ClassVar, NamedTuple

from samecase.scheduler.clock import Clock, current_clock
from samecase.threads import started_work

# LangGraph runs sync nodes on the default executor, which would have only a few threads.
_EXECUTOR_THREADS = 1024


class _Task(asyncio.Task[Any]):
    clock: Clock | None


def _owned_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, *, context: Context | None = None, **more: Any
) -> _Task:
    task = _Task(coroutine, loop=loop, context=context, **more)
    task.clock = current_clock.get(None) if context is None else context.get(current_clock)
    if note := started_work.get():
        note((task, coroutine))
    return task


class UserLoop:
    _current: ClassVar["UserLoop | None"] = None
    _lock = threading.Lock()

    @classmethod
    def get(cls) -> "UserLoop":
        with cls._lock:
            if cls._current is None or cls._current.is_retired:
                cls._current = cls()
            return cls._current

    def __init__(self) -> None:
        self.is_retired = False
        self.loop = asyncio.new_event_loop()
        self.loop.set_task_factory(_owned_task)
        self.loop.set_default_executor(ThreadPoolExecutor(_EXECUTOR_THREADS))
        self._asked_at: float | None = None
        threading.Thread(target=self._run, name="samecase-loop", daemon=True).start()

    def _run(self) -> None:
        while not self.is_retired:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue  # asyncio lets these out of a task, and also gives them to its awaiter.

    def start(self, coroutine: Coroutine[Any, Any, None], context: Context) -> asyncio.Task[None]:
        return self.loop.create_task(coroutine, context=context)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        """From another thread: the result of what a sync function returned unawaited."""

        async def result() -> Any:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(result(), self.loop).result()

    def stalled_for(self) -> float:
        """Seconds for which the loop has left a question unanswered."""
        if (asked_at := self._asked_at) is None:
            self._asked_at = perf_counter()
            self.loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
            return 0.0
        return perf_counter() - asked_at

    @property
    def holder(self) -> Clock | None:
        """The clock of the call whose code is running."""
        return getattr(asyncio.current_task(self.loop), "clock", None)

    def retire(self) -> None:
        """Gives up on a blocked loop. Should it wake, it stops."""
        self.is_retired = True
        self.loop.call_soon_threadsafe(self.loop.stop)


class Timer(NamedTuple):
    handle: asyncio.TimerHandle
    callback: object
    seconds_left: float


def pending_timers(variable: ContextVar[Any], value: object) -> Iterator[Timer]:
    """Those that were set where the variable has that value. asyncio has no public list of them."""
    users = UserLoop._current
    loop: Any = asyncio._get_running_loop() or (users and users.loop)
    for handle in list(getattr(loop, "_scheduled", ())):
        if not handle.cancelled() and handle._context.get(variable) is value:
            yield Timer(handle, handle._callback, handle.when() - loop.time())
