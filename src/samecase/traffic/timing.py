"""A stored reply comes at once. These work out what its real time would have done."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Collection
from contextvars import Context
from typing import NamedTuple

from msgspec.structs import replace

from samecase.model.replies import StoredReply, live_seconds
from samecase.scheduler.loop import pending_timers
from samecase.threads import piece_of_work, timed_wait
from samecase.traffic.exchange import Exchange

_ENDS_A_SLEEP = "_set_result_unless_cancelled"


class Deadlines:
    """Those of one attempt: its clients' timeouts, asyncio's timers, and its waits for threads."""

    def __init__(self, context: Context) -> None:
        self._on_threads: list[StoredReply] = []
        self._during: dict[asyncio.TimerHandle, list[StoredReply]] = defaultdict(list)
        self._is_past_one = False
        self._waits: list[float] = []
        self._note_wait = self._waits.append
        context.run(timed_wait.set, self._note_wait)

    def add(self, exchange: Exchange, reply: StoredReply) -> None:
        if piece_of_work():
            self._on_threads.append(reply)
        self._is_past_one |= (reply.first_token or reply.seconds) > (exchange.timeout or math.inf)
        for timer in pending_timers(timed_wait, self._note_wait):
            if getattr(timer.callback, "__name__", "") == _ENDS_A_SLEEP:
                continue
            self._during[timer.handle].append(reply)
            self._is_past_one |= live_seconds(self._during[timer.handle]) > timer.seconds_left

    @property
    def would_have_passed(self) -> bool:
        """Whether one might have, had the replies taken as long as when they were live."""
        shortest_wait = min(self._waits, default=math.inf)
        return self._is_past_one or live_seconds(self._on_threads) > max(0, shortest_wait)


class _Reused(NamedTuple):
    asker: object
    """The asyncio task, or else the piece of work on a thread."""
    tasks: Collection[object]
    """All that existed then, if a task asked."""
    end: float


class Order:
    """Of one attempt's stored replies. Where it cannot be seen, it is taken to be as it was."""

    def __init__(self) -> None:
        self._reused: list[_Reused] = []

    def placed(self, reply: StoredReply) -> StoredReply:
        """The reply, moved in time to after each call that must have ended before it."""
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        asker = task or piece_of_work()
        ends = (
            earlier.end
            for earlier in self._reused
            if earlier.asker is asker or (task and earlier.tasks and task not in earlier.tasks)
        )
        start = max([reply.at, *ends])
        self._reused.append(
            _Reused(asker, asyncio.all_tasks() if task else (), start + reply.seconds)
        )
        return replace(reply, at=start)
