"""What a Dask worker does. A Python agent gets a child process, which a crash ends alone."""

import threading
import weakref
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
from distributed import get_worker

from samecase.agents.base import Agent, Attempt
from samecase.agents.dask.shipment import Shipment
from samecase.agents.process import SeparateAgent, Start
from samecase.agents.spec import from_wire
from samecase.datasets import write_file
from samecase.errors import UsageError
from samecase.model import Case
from samecase.model.replies import TrialReplies
from samecase.privacy import Secrets
from samecase.scheduler import Scheduler
from samecase.scratch import scratch_folder

_lock = threading.Lock()


class HostReply(msgspec.Struct):
    attempt: Attempt | None = None
    refusal: str | None = None


class Delivery:
    """A shipment that Dask holds. When Dask drops it, its processes and files go too."""

    def __init__(self, shipment: bytes) -> None:
        self._shipment = shipment
        self._hosts: dict[str, _Host] = {}
        """By worker, since those of a local cluster share this object."""

    def __reduce__(self) -> tuple[type["Delivery"], tuple[bytes]]:
        return Delivery, (self._shipment,)

    def host(self) -> "_Host":
        with _lock:
            if (worker := get_worker().id) not in self._hosts:
                self._hosts[worker] = _Host(
                    msgspec.msgpack.decode(self._shipment, type=Shipment, dec_hook=from_wire)
                )
                weakref.finalize(self, self._hosts[worker].close)
            return self._hosts[worker]


def attempt(delivery: Delivery, question: bytes, timeout: float) -> bytes:
    kinds = tuple[Case, TrialReplies | None, dict[str, bytes]]
    case, replies, files = msgspec.json.decode(question, type=kinds)
    try:
        delivery.host().receive(case, files)
        reply = HostReply(delivery.host().attempt(case, timeout, replies))
    except UsageError as error:
        reply = HostReply(refusal=str(error))
    return msgspec.json.encode(reply)


class _Host(ExitStack):
    def __init__(self, shipment: Shipment) -> None:
        super().__init__()
        scratch = self.enter_context(scratch_folder())
        self._shipment, self._spec = shipment, shipment.unpack(scratch)
        self._agent: Agent | None = None
        self._starting = threading.Lock()

    def receive(self, case: Case, contents: dict[str, bytes]) -> None:
        files = case.files_in(Path(self._spec.harness.files))
        with self._starting:
            for name, data in contents.items():
                if not files[name].path.exists():
                    write_file(files[name].path, data)

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Attempt:
        with self._starting:
            agent = self._agent = self._agent or self._start(timeout)
        with closing(Scheduler()) as scheduler:
            attempt = scheduler.complete(agent.attempt(case, timeout, replies))
        # A worker may have secrets that the command's environment does not.
        attempt.secrets |= Secrets().among(msgspec.json.encode(attempt))
        return attempt

    def _start(self, timeout: float) -> Agent:
        spec = self._spec
        self._shipment.require_same(spec)
        if spec.remote:
            return spec.load()
        cwd = spec.project.roots[0] if self._shipment.files else None
        return self.enter_context(closing(SeparateAgent(Start(spec, timeout), cwd)))
