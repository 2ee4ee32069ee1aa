"""Runs users' functions concurrently, each within a timeout that holds whatever it does.

Our own logic is written as generators, `Steps`, that yield a `Call` to have it made, a `Future`
to wait for, or a number of seconds to wait. They all advance on the caller's thread, so they need
no locks. Sync calls go to daemon threads and async ones to the `UserLoop`; a call that overruns is
left behind.
"""

import inspect
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextvars import Context, copy_context
from heapq import heappop, heappush
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from samecase.errors import Unavailable
from samecase.model.runs import timed_out
from samecase.scheduler.clock import Clock, current_clock

if TYPE_CHECKING:
    from asyncio import Task

    from samecase.scheduler.loop import UserLoop

_TICK = 0.05
_QUICK_SECONDS = 0.02
_QUICK_BATCH, _SLOW_BATCH = 16, 2
T = TypeVar("T")


class Overran(Exception):
    """A call took longer than its timeout."""

    def __init__(self, seconds: float) -> None:
        super().__init__(timed_out(seconds))
        self.seconds = seconds


class Displaced(Unavailable):
    """A call was given up because another blocked the event loop. It deserves a new attempt."""


class Call:
    """One call of a user's function. Once it has been yielded, it has a value or an error."""

    def __init__(
        self,
        function: Callable[[], Any],
        *,
        is_async: bool,
        timeout: float,
        context: Context | None = None,
    ) -> None:
        self.function = function
        self.is_async = is_async
        self.timeout = timeout
        self.context = copy_context() if context is None else context
        self.clock, self.asked_at = Clock(), perf_counter()
        self.context.run(current_clock.set, self.clock)
        self.value: Any = None
        self.error: BaseException | None = None
        self.task: Task[None] | None = None

    def overran(self) -> Overran:
        return Overran(self.timeout)


Steps = Generator[Call | Future[Any] | float, None, T]
_Outcome = tuple[Call, Any, BaseException | None]


def resolved(value: Any) -> Any:
    """A sync wrapper around an async function returns something that is still to be awaited."""
    return user_loop().wait_for(value) if inspect.isawaitable(value) else value


def _batch_with(event: _Outcome | Steps[Any]) -> int:
    """How many results to take before the caller saves them and starts new calls.

    Saving few at a time costs CPU. Saving many keeps the places of slow calls idle for longer.
    """
    is_slow = isinstance(event, tuple) and perf_counter() - event[0].asked_at > _QUICK_SECONDS
    return _SLOW_BATCH if is_slow else _QUICK_BATCH


def user_loop() -> "UserLoop":
    from samecase.scheduler.loop import UserLoop  # asyncio is slow to import.

    return UserLoop.get()


class Scheduler:
    has_left_calls_behind: ClassVar[bool] = False
    """Whether any call in this process was given up on, and may keep it from ending."""

    def __init__(self) -> None:
        self.active = 0
        self._ready: list[tuple[Call, Steps[Any]]] = []
        self._running: dict[Call, Steps[Any]] = {}
        self._waiting: list[tuple[float, int, Steps[Any]]] = []
        self._events: SimpleQueue[_Outcome | Steps[Any]] = SimpleQueue()
        self._awaiting: set[Steps[Any]] = set()
        self._thread_calls: SimpleQueue[Call | None] = SimpleQueue()
        self._threads = self._busy_threads = 0
        self._loop: UserLoop | None = None
        self._watched_at = perf_counter()

    def complete(self, steps: Steps[T]) -> T:
        """Runs `steps` alone, to their end."""
        results: list[T] = []

        def keep_result() -> Steps[None]:
            results.append((yield from steps))

        self.start(keep_result())
        while self.active:
            self.advance()
        return results[0]

    def start(self, steps: Steps[Any]) -> None:
        self.active += 1
        self._resume(steps)

    def submit(self, steps: Steps[Any]) -> None:
        """`start`, from another thread. It takes effect in `advance`."""
        self._events.put(steps)

    def advance(self) -> None:
        """Makes the calls that were asked for, waits up to a tick, and resumes all that can go on.

        The calls that they then ask for start with the next `advance`, so the caller can first
        save what they did.
        """
        self._dispatch()
        wait = min(_TICK, self._waiting[0][0] - perf_counter()) if self._waiting else _TICK
        try:
            first = self._events.get(timeout=max(0.0, wait))
            batch = _batch_with(first)
            self._receive(first)
            for _ in range(batch - 1):
                self._receive(self._events.get_nowait())
        except Empty:
            pass
        now = perf_counter()
        while self._waiting and self._waiting[0][0] <= now:
            self._resume(heappop(self._waiting)[2])
        if now - self._watched_at >= _TICK:
            self._watch(now - self._watched_at)
            self._watched_at = now

    def collect(self) -> None:
        """Resumes the steps whose calls have returned."""
        while not self._events.empty():
            self._receive(self._events.get())

    def close(self) -> None:
        """Gives up on all steps, and lets each clean up."""
        unfinished = [self._leave_behind(call) for call in list(self._running)]
        unfinished += self._awaiting
        for steps in unfinished + [entry[-1] for entry in self._ready + self._waiting]:
            steps.close()
        for _ in range(self._threads):
            self._thread_calls.put(None)

    def _resume(self, steps: Steps[Any]) -> None:
        request = next(steps, None)
        if request is None:
            self.active -= 1
        elif isinstance(request, Call):
            self._ready.append((request, steps))
        elif isinstance(request, Future):
            self._awaiting.add(steps)
            request.add_done_callback(lambda _: self._events.put(steps))
        else:
            heappush(self._waiting, (perf_counter() + request, id(steps), steps))

    def _dispatch(self) -> None:
        ready, self._ready = self._ready, []
        if on_loop := [call for call, _ in ready if call.is_async]:
            if not self._loop or self._loop.is_retired:
                self._displace()
                self._loop = user_loop()
            self._loop.loop.call_soon_threadsafe(self._start_tasks, self._loop, on_loop)
        for call, steps in ready:
            self._running[call] = steps
            if not call.is_async:
                self._busy_threads += 1
                self._thread_calls.put(call)
        while self._threads < self._busy_threads:
            self._threads += 1
            threading.Thread(target=self._work, name="samecase-call", daemon=True).start()

    def _work(self) -> None:
        while call := self._thread_calls.get():
            call.clock.restart()
            try:
                value = call.context.run(call.function)
                self._events.put((call, call.context.run(resolved, value), None))
            except BaseException as error:
                self._events.put((call, None, error))
            call = value = None  # While it waits, it must not keep the attempt's trace alive.

    def _start_tasks(self, loop: "UserLoop", calls: list[Call]) -> None:
        for call in calls:
            if not loop.is_retired:
                call.task = loop.start(self._await(call), call.context)

    async def _await(self, call: Call) -> None:
        call.clock.restart()
        try:
            self._events.put((call, await call.function(), None))
        except BaseException as error:
            self._events.put((call, None, error))

    def _receive(self, event: _Outcome | Steps[Any]) -> None:
        if isinstance(event, tuple):
            call, value, error = event
            self._busy_threads -= not call.is_async
            if steps := self._running.pop(call, None):
                call.value, call.error = value, error
                self._resume(steps)
        elif event in self._awaiting:
            self._awaiting.remove(event)
            self._resume(event)
        else:
            self.start(event)

    def _watch(self, interval: float) -> None:
        """Ends the calls that overran, and charges none for time in which another held the loop."""
        loop = self._loop
        if loop and loop.is_retired:
            self._displace()
            loop = None
        stalled_for = loop.stalled_for() if loop else 0.0
        if stalled_for < _TICK and not any(c.clock.is_past(c.timeout) for c in self._running):
            return
        holder = loop.holder if loop and stalled_for >= _TICK else None
        self.collect()
        for call in list(self._running):
            is_held_up = call.is_async and stalled_for >= _TICK and call.clock is not holder
            if is_held_up:
                call.clock.grace += interval
            if not is_held_up and call.clock.is_past(call.timeout):
                self._give_up(call, call.overran())
                if loop and call.clock is holder:
                    loop.retire()
            elif loop and is_held_up and stalled_for > 2 * call.timeout + 1:
                # Any call that held the loop so long would have overrun by now.
                self._give_up(call, Unavailable("code outside any trial blocks the event loop"))
                loop.retire()

    def _displace(self) -> None:
        self.collect()
        for call in [call for call in self._running if call.is_async]:
            self._give_up(call, Displaced("another trial blocked the event loop"))

    def _give_up(self, call: Call, error: Exception) -> None:
        steps = self._leave_behind(call)
        call.error = error
        self._resume(steps)

    def _leave_behind(self, call: Call) -> Steps[Any]:
        Scheduler.has_left_calls_behind = True
        if call.task:
            call.task.get_loop().call_soon_threadsafe(call.task.cancel)
        return self._running.pop(call)
