"""A stored reply comes at once, so it would beat every deadline that the agent sets."""

import asyncio
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextvars import Context, ContextVar
from functools import cache
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.model.replies import StoredReply, live_seconds
from samecase.scheduler import user_loop
from samecase.threads import carried
from samecase.traffic import Exchange

_current: ContextVar["Deadlines | None"] = carried(ContextVar("samecase_deadlines", default=None))


class Deadlines:
    """Those of one attempt: its clients' timeouts, asyncio's timers, and its waits for threads."""

    def __init__(self, context: Context) -> None:
        self._lent: list[StoredReply] = []
        self._lent_during: dict[asyncio.TimerHandle, list[StoredReply]] = defaultdict(list)
        self._is_past_one = False
        self.shortest_wait = math.inf
        _notice_waits()
        context.run(_current.set, self)

    def add(self, exchange: Exchange, reply: StoredReply) -> None:
        self._lent.append(reply)
        self._is_past_one |= (reply.first_token or reply.seconds) > (exchange.timeout or math.inf)
        for timer, seconds_left in self._timers():
            self._lent_during[timer].append(reply)
            self._is_past_one |= live_seconds(self._lent_during[timer]) > seconds_left

    @property
    def would_have_passed(self) -> bool:
        """Whether one might have, had the replies taken as long as when they were live."""
        return self._is_past_one or live_seconds(self._lent) > self.shortest_wait

    def _timers(self) -> Iterator[tuple[asyncio.TimerHandle, float]]:
        """asyncio has no public list of them. A call on a thread is timed from the users' loop."""
        loop = asyncio._get_running_loop() or user_loop().loop
        for timer in list(getattr(loop, "_scheduled", ())):
            is_a_sleep = getattr(timer._callback, "__name__", "") == "_set_result_unless_cancelled"
            if timer._context.get(_current) is self and not (timer.cancelled() or is_a_sleep):
                yield timer, timer.when() - loop.time()


@cache
def _notice_waits() -> None:
    def wait(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
        timeout = arguments[0] if arguments else keywords.get("timeout")
        if timeout and (deadlines := _current.get()):
            deadlines.shortest_wait = min(deadlines.shortest_wait, timeout)
        return wrapped(*arguments, **keywords)

    wrap_function_wrapper(Future, "result", wait)
    wrap_function_wrapper(threading.Thread, "join", wait)
