"""The command's end of a cluster."""

import logging
import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import dask.config
import msgspec
from distributed import Client, Future, Scheduler, SpecCluster, Worker
from distributed.comm import inproc

from samecase.agents.base import Agent, Attempt
from samecase.agents.dask import host
from samecase.agents.dask.shipment import Shipment
from samecase.agents.spec import AgentSpec, to_wire
from samecase.errors import Unavailable, UsageError, describe
from samecase.model import Case
from samecase.model.replies import TrialReplies
from samecase.scheduler import Call, Steps
from samecase.scratch import scratch_folder
from samecase.tracing import Recorder

LOCAL = "local"
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_SLACK_SECONDS = 600


class Cluster(ExitStack):
    def __init__(self, address: str, concurrency: int) -> None:
        super().__init__()
        self._is_local = address == LOCAL
        if not self._is_local and not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d{1,5}", address):
            raise UsageError(
                f"--dask {address}: Give local, or an address such as tcp://HOST:8786."
            )
        try:
            where = self.enter_context(_local(concurrency)) if self._is_local else address
            client = Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._client = self.enter_context(client)
            if not self._is_local and not client.nthreads():
                print(f"Waiting up to {_WORKER_SECONDS} s for a worker to join.", file=sys.stderr)
                client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, TypeError, ValueError) as error:
            self.close()
            raise Unavailable(f"The cluster at {address} cannot be used: {error}.") from None

    def agent(self, spec: AgentSpec) -> Agent:
        shipment = Shipment.in_place(spec) if self._is_local else Shipment.with_files(spec)
        # As a task's result it outlives any worker, and it is forgotten when this client goes.
        with warnings.catch_warnings(action="ignore"):  # Dask warns of a task above 10 MB.
            delivery = self._client.submit(
                host.Delivery,
                msgspec.msgpack.encode(shipment, enc_hook=to_wire),
                key=f"agent-{uuid4().hex}",
            )
        files = None if self._is_local else Path(spec.harness.files)
        return _ClusterAgent(self._client, delivery, spec.variant.task, files)


@contextmanager
def _local(concurrency: int) -> Iterator[SpecCluster]:
    """Its workers are threads of this process, since the agents' own processes do the work.

    Dask runs whatever it is sent, and every user of the machine can reach loopback. So its parts
    talk through this process's memory, and the web server that each one starts has no pages.
    """
    # Dask would find this name for its addresses by way of a public host's.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    workers = min(concurrency, os.cpu_count() or 1)
    closed = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = closed | {"nthreads": math.ceil(concurrency / workers), "memory_limit": None}
    with scratch_folder() as scratch:
        settings = {
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            # Dask puts its folder on `sys.path`, and by default it is in one that all users share.
            "temporary-directory": str(scratch),
        }
        with dask.config.set(settings):
            cluster: SpecCluster = SpecCluster(
                scheduler={"cls": Scheduler, "options": closed},
                workers={n: {"cls": Worker, "options": worker} for n in range(workers)},
                silence_logs=logging.CRITICAL,
            )
        with cluster:
            yield cluster


class _ClusterAgent:
    def __init__(
        self, client: Client, delivery: "Future[host.Delivery]", task: str, files: Path | None
    ) -> None:
        """The `files` of a case go with it, unless the workers can read them where they are."""
        self._client, self._delivery, self._task, self._files = client, delivery, task, files

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Steps[Attempt]:
        def ask() -> bytes:
            files = case.files_in(self._files) if self._files else {}
            contents = {name: file.path.read_bytes() for name, file in files.items()}
            question, key = msgspec.json.encode([case, replies, contents]), f"attempt-{uuid4().hex}"
            future = self._client.submit(host.attempt, self._delivery, question, timeout, key=key)
            return bytes(future.result())

        # The worker times each stage and each turn. This limit is for a worker that is stuck.
        stages = 4 + 2 * case.most_turns
        call = Call(ask, is_async=False, timeout=stages * timeout + _SLACK_SECONDS)
        yield call
        if call.error:
            lost = Unavailable(f"the cluster lost it: {describe(call.error)}")
            return Attempt.failed(lost, Recorder(self._task), None)
        reply = msgspec.json.decode(call.value, type=host.HostReply)
        if not reply.attempt:
            raise UsageError(reply.refusal)
        return reply.attempt
