"""What a Dask worker does. A Python agent gets a child process, which a crash ends alone."""

import threading
import weakref
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from samecase.agents.base import Agent, Attempt
from samecase.agents.dask.shipment import Shipment
from samecase.agents.process import ProcessAgent, attempt_here, has_ended, start
from samecase.agents.spec import from_wire
from samecase.errors import UsageError
from samecase.model import Case

_lock = threading.Lock()


class Outcome(msgspec.Struct):
    attempt: Attempt | None = None
    refusal: str | None = None
    has_ended: bool = False
    """Whether the agent's process ended during the attempt."""
    crash: str | None = None


class Delivery:
    """A shipment in Dask's keeping. When Dask drops it, its processes and files go too."""

    def __init__(self, shipment: bytes) -> None:
        self._shipment = shipment
        self._host: _Host | None = None

    def __reduce__(self) -> tuple[type["Delivery"], tuple[bytes]]:
        return Delivery, (self._shipment,)

    def host(self) -> "_Host":
        with _lock:
            if self._host is None:
                self._host = _Host(
                    msgspec.msgpack.decode(self._shipment, type=Shipment, dec_hook=from_wire)
                )
                weakref.finalize(self, self._host.close)
            return self._host


def attempt(delivery: Delivery, case: bytes, timeout: float, alone: bool) -> bytes:
    try:
        outcome = delivery.host().attempt(msgspec.json.decode(case, type=Case), timeout, alone)
    except UsageError as error:
        outcome = Outcome(refusal=str(error))
    return msgspec.json.encode(outcome)


class _Host(ExitStack):
    def __init__(self, shipment: Shipment) -> None:
        super().__init__()
        scratch = self.enter_context(
            TemporaryDirectory(prefix="samecase-", ignore_cleanup_errors=True)
        )
        self._shipment, self._spec = shipment, shipment.unpack(Path(scratch).resolve())
        self._agents: dict[bool, Agent] = {}
        """The one that trials share, and the one that they take turns in."""
        self._starting, self._alone = threading.Lock(), threading.Lock()

    def attempt(self, case: Case, timeout: float, alone: bool) -> Outcome:
        with self._alone if alone else ExitStack():
            agent = self._agent(alone)
            attempt = attempt_here(agent, case, timeout)
            if attempt.status != "environment_error" or not has_ended(agent):
                return Outcome(attempt)
        assert isinstance(agent, ProcessAgent)
        return Outcome(attempt, has_ended=True, crash=agent.crash)

    def _agent(self, alone: bool) -> Agent:
        with self._starting:
            agent = self._agents.get(alone)
            if agent is None or has_ended(agent):
                self._shipment.require_same(self._spec)
                agent = self._agents[alone] = start(
                    self._spec, self, self._spec.project.roots[0] if self._shipment.files else None
                )
            return agent
