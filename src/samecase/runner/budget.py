"""How hard one command may work, and how much it may spend."""

import re
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from samecase.model import Table, Trace
from samecase.model.replies import ModelCalls
from samecase.model.traces import is_free
from samecase.stats.power import MARGIN

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class RunSettings(Table):
    """How trials are run. None of this is part of a fingerprint."""

    concurrency: int = Field(16, ge=1, le=4096, description="Trials in flight at once.")
    repeats: int = Field(1, ge=1, le=1000, description="Trials of each case in the first pass.")
    timeout: float = Field(120, gt=0, description="Seconds for one attempt.")
    retries: int = Field(2, ge=0, description="For environment and evaluator errors only.")
    deterministic: bool = Field(False, description="One trial is proof, so nothing is rerun.")
    isolate: bool = Field(True, description="In a check, each side has a process of its own.")
    max_calls: int | None = Field(
        None, ge=1, description="Left out: 50 times the first pass, and at least 2,000."
    )
    max_cost: float | None = Field(None, gt=0, description="Dollars for one command.")
    requests_per_minute: float | None = Field(
        None, gt=0, description="Model calls, of both sides and the judges together."
    )
    tokens_per_minute: float | None = Field(None, gt=0, description="Of the same calls.")
    good_endings: list[str] = Field(
        [], description="Further words with which a provider ends a whole answer."
    )
    reuse: str | None = Field(
        None, description='The age up to which a stored model reply is used, such as "7d" or "12h".'
    )

    @field_validator("reuse", mode="before")
    @classmethod
    def _is_an_age(cls, age: object) -> object:
        if age is not None and not re.fullmatch(r"[1-9][0-9]{0,5}[smhdw]", str(age)):
            raise ValueError('write an age, such as "7d", "12h" or "30m", or leave it out')
        return age

    @property
    def reuse_seconds(self) -> float:
        return int(self.reuse[:-1]) * _SECONDS[self.reuse[-1]] if self.reuse else 0

    def call_limit(self, first_pass: int) -> int:
        return self.max_calls or max(2000, 50 * first_pass)


StopKind = Literal["limit", "unknown cost", "outage"]


class Stop(NamedTuple):
    """Why jobs were left undone."""

    kind: StopKind
    reason: str


class Budget:
    def __init__(self, max_calls: int, max_cost: float | None) -> None:
        self.max_calls = max_calls
        self.max_cost = max_cost
        self.calls = 0
        self.controls = 0
        """The attempts of the control, which cost no model call and do not count."""
        self.model_calls = ModelCalls()
        self.cost = 0.0
        self.unpriced: set[str] = set()
        """The models that were called and have no known price."""
        self.has_seen_a_model = False
        self._unseen: str | None = None
        self._trials = 0
        self._calls_before, self._cost_before = 0, 0.0

    def continued(self) -> "Budget":
        """It counts from zero, within what this one has left."""
        rest = Budget(self.max_calls, self.max_cost)
        rest._calls_before = self._calls_before + self.calls
        rest._cost_before = self._cost_before + self.cost
        return rest

    def include(self, part: "Budget") -> None:
        """What a check within this command has used."""
        self.calls, self.controls = self.calls + part.calls, self.controls + part.controls
        self.model_calls.live += part.model_calls.live
        self.model_calls.reused += part.model_calls.reused
        self.cost += part.cost
        self.unpriced |= part.unpriced
        self._unseen = self._unseen or part._unseen

    @property
    def calls_left(self) -> int:
        return self.max_calls - self._calls_before - self.calls

    @property
    def has_room(self) -> bool:
        """Whether any trial may start, whatever it needs."""
        return self.max_cost is None and self._calls_before + self.calls < self.max_calls

    @property
    def spent(self) -> float | None:
        """`None` if a price is unknown."""
        return None if self.unpriced or self._unseen else self.cost

    def charge(self, trace: Trace) -> float:
        self._unseen = self._unseen or trace.unseen.get("model_calls")
        reused = sum(map(is_free, trace.model_calls))
        self.model_calls.reused += reused
        self.model_calls.live += len(trace.model_calls) - reused
        self.has_seen_a_model |= bool(trace.billed_calls)
        cost = 0.0
        for call in trace.live_calls:
            cost += call.cost or 0.0
            # A call that was cut off has no tokens to price, whatever its model.
            if call.cost is None and call.end is not None:
                self.unpriced.add(call.model or call.name)
        self.cost += cost
        return cost

    def discard(self, trace: Trace) -> None:
        """An attempt that then counts with the control's."""
        self.calls -= 1
        self.controls += 1
        self.model_calls.reused -= sum(map(is_free, trace.model_calls))

    def count_trial(self) -> None:
        self._trials += 1

    def refusal(self, *, needs_call: bool, in_flight: int) -> Stop | None:
        """Why no further trial may start for now. With none in flight, that is final."""
        if needs_call and self.calls_left <= 0:
            return Stop("limit", f"it reached max_calls = {self.max_calls:,}")
        if self.max_cost is None:
            return None
        if self._unseen:
            return Stop("unknown cost", f"max_cost is set, and the cost is unknown: {self._unseen}")
        if self.unpriced:
            model = min(self.unpriced)
            return Stop(
                "unknown cost",
                f"max_cost is set, and the cost of {model} is unknown. It must report its tokens "
                f'and have a price: add [prices."{model}"] with input and output, in dollars for '
                "a million tokens",
            )
        cost = self._cost_before + self.cost
        if not self.cost and not self._trials and cost < self.max_cost:
            return (
                Stop("unknown cost", "the cost of a trial is not known yet") if in_flight else None
            )
        expected = cost + (in_flight + 1) * self.cost / max(1, self._trials)
        if expected > self.max_cost + MARGIN or cost >= self.max_cost:
            reason = f"it has spent ${cost:.4g}, and more would pass max_cost = {self.max_cost:g}"
            return Stop("limit", reason)
        return None
