"""Calls that ran side by side when they were stored may now be made one after another."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from samecase.model.replies import StoredReply
from samecase.threads import piece_of_work


class _Lent(NamedTuple):
    asker: object
    """The asyncio task, or else the piece of work on a thread."""
    tasks: Collection[object]
    """All that existed then, if a task asked."""
    end: float


class Order:
    """Of one attempt's stored replies. Where it cannot be seen, it is taken to be as it was."""

    def __init__(self) -> None:
        self._lent: list[_Lent] = []

    def placed(self, reply: StoredReply) -> StoredReply:
        """The reply, moved in time to after each call that must have ended before it."""
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        asker = task or piece_of_work()
        ends = (
            earlier.end
            for earlier in self._lent
            if earlier.asker is asker or (task and earlier.tasks and task not in earlier.tasks)
        )
        start = max([reply.at, *ends])
        self._lent.append(_Lent(asker, asyncio.all_tasks() if task else (), start + reply.seconds))
        return replace(reply, at=start)
