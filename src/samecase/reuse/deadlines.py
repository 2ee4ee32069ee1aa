"""A stored reply comes at once, so it would beat every deadline that the agent sets."""

import asyncio
import math
from collections import defaultdict
from contextvars import Context

from samecase.model.replies import StoredReply, live_seconds
from samecase.scheduler.loop import pending_timers
from samecase.threads import piece_of_work, timed_wait
from samecase.traffic import Exchange

_ENDS_A_SLEEP = "_set_result_unless_cancelled"


class Deadlines:
    """Those of one attempt: its clients' timeouts, asyncio's timers, and its waits for threads."""

    def __init__(self, context: Context) -> None:
        self._lent_on_threads: list[StoredReply] = []
        self._lent_during: dict[asyncio.TimerHandle, list[StoredReply]] = defaultdict(list)
        self._is_past_one = False
        self._waits: list[float] = []
        self._note_wait = self._waits.append
        context.run(timed_wait.set, self._note_wait)

    def add(self, exchange: Exchange, reply: StoredReply) -> None:
        if piece_of_work():
            self._lent_on_threads.append(reply)
        self._is_past_one |= (reply.first_token or reply.seconds) > (exchange.timeout or math.inf)
        for timer in pending_timers(timed_wait, self._note_wait):
            if getattr(timer.callback, "__name__", "") == _ENDS_A_SLEEP:
                continue
            self._lent_during[timer.handle].append(reply)
            self._is_past_one |= live_seconds(self._lent_during[timer.handle]) > timer.seconds_left

    @property
    def would_have_passed(self) -> bool:
        """Whether one might have, had the replies taken as long as when they were live."""
        shortest_wait = min(self._waits, default=math.inf)
        return self._is_past_one or live_seconds(self._lent_on_threads) > max(0, shortest_wait)
