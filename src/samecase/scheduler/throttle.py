"""Keeps the calls of both sides and of the judges within what their provider allows.

What a call of a task or evaluator will use is known only once it is over. So each is charged
the mean of its kind when it starts, and the difference when it ends.
"""

from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter

from msgspec import Struct

from samecase.model import Trace
from samecase.scheduler.scheduler import Steps

_LOOK_EVERY = 0.01


class _Kind(Struct):
    """One side's task, or one evaluator."""

    running: int = 0
    ended: int = 0
    seconds: float = 0.0
    """How much of the allowance its calls have used."""


class Turn(Struct):
    kind: _Kind
    charged: float
    cuts: int


class Throttle:
    def __init__(
        self,
        concurrency: int,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
    ) -> None:
        self.window = self._widest = float(concurrency)
        """How many calls may be in flight."""
        self.narrowest = self.window
        self._per_request = 60 / (requests_per_minute or float("inf"))
        self._per_token = 60 / (tokens_per_minute or float("inf"))
        self._is_paced = bool(self._per_request or self._per_token)
        self._kinds: defaultdict[object, _Kind] = defaultdict(_Kind)
        self._running = self._cuts = 0
        self._free_at = 0.0

    def take_turn(self, key: object) -> Steps[Turn]:
        kind = self._kinds[key]
        while (self._is_paced or self._running + 1 > self.window) and (wait := self._wait(kind)):
            yield wait
        charged = kind.seconds / kind.ended if kind.ended else 0.0
        if self._is_paced:
            self._free_at = max(self._free_at, perf_counter()) + charged
        kind.running += 1
        self._running += 1
        return Turn(kind, charged, self._cuts)

    def end_turn(
        self, turn: Turn, traces: Sequence[Trace], *, at_least: int, was_limited: bool
    ) -> None:
        """`at_least` is the number of requests to assume where the traces show fewer."""
        kind = turn.kind
        kind.running -= 1
        self._running -= 1
        if self._is_paced:
            calls = [call for trace in traces for call in trace.live_calls]
            requests = len(calls) if any(trace.billed_calls for trace in traces) else at_least
            tokens = sum(call.usage.total for call in calls if call.usage)
            used = max(requests * self._per_request, tokens * self._per_token)
            kind.seconds += used
            kind.ended += 1
            self._free_at += used - turn.charged
        # As in TCP: halve once for each round of refusals, and widen by one for each good round.
        if not was_limited:
            is_narrowed = self.window < self._widest
            if is_narrowed and (at_least or any(trace.billed_calls for trace in traces)):
                self.window = min(self._widest, self.window + 1 / self.window)
        elif turn.cuts == self._cuts:
            self._cuts += 1
            self.window = max(1.0, min(self.window, self._running + 1) / 2)
            self.narrowest = min(self.narrowest, self.window)

    def _wait(self, kind: _Kind) -> float:
        if self._running + 1 > self.window:
            return _LOOK_EVERY
        if not self._is_paced or (kind.ended and not kind.seconds):
            return 0.0
        if kind.running and not kind.ended:
            return _LOOK_EVERY
        return max(0.0, self._free_at - perf_counter())
