"""Starts a side's server, and gives each attempt one of its processes.

Each process has its own address at the gateway. So a model call is tied to its trial either by
`traceparent`, or because that process has no other trial.
"""

import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, STDOUT, TimeoutExpired
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from samecase import template
from samecase.agents.process_group import ProcessGroup
from samecase.agents.remote.exchange import Launch
from samecase.agents.remote.table import TaskTable
from samecase.errors import UsageError
from samecase.printing import end_of, last_words, new_log
from samecase.scheduler import Steps
from samecase.traffic import Traffic

_LOOK_EVERY = 0.01
_TO_END = 2
_FIRST_QUIET, _QUIET = 0.5, 0.03
"""The seconds for which a process is watched after a reply: the first time, and later."""


class Server:
    """One process."""

    def __init__(self, command: list[str], values: Mapping[str, Any], launch: Launch) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]
        self.trials: dict[str, Traffic] = {}
        """Those that await its reply, by trace id."""
        self.users = self.served = 0
        self.passes_traceparent: bool | None = None
        """Whether every model call so far has named its trial."""
        self.has_strays = self.is_ready = False
        self.began, self._cleanup = monotonic(), launch.cleanup.enter_context(ExitStack())
        variables = {**launch.environment, "PORT": str(self.port)}
        if launch.gateway:
            from samecase.traffic.gateway import gateway

            route = gateway().route(launch.gateway, self._find_traffic)
            variables |= self._cleanup.enter_context(route)
        self._log = self._cleanup.enter_context(new_log())
        words = [template.fill_text(word, {**values, "port": self.port}) for word in command[1:]]
        self._group = ProcessGroup(
            [command[0], *words],
            self._cleanup,
            stdin=DEVNULL,
            stdout=self._log,
            stderr=STDOUT,
            cwd=launch.folder,
            env=variables,
        )
        self._cleanup.callback(self._group.end_politely, _TO_END)

    def _find_traffic(self, trace_id: str | None) -> Traffic | None:
        trials = dict(self.trials)
        named = trials.get(trace_id or "")
        if not self.served and not trials:
            return None  # What it asks while it starts is no trial's, and hides nothing.
        self.passes_traceparent = bool(named) and self.passes_traceparent is not False
        only = next(iter(trials.values())) if len(trials) == self.users == 1 else None
        self.has_strays |= not (named or only)
        return named or only

    def answers(self, host: str) -> bool:
        with suppress(OSError), socket.create_connection((host, self.port), timeout=1):
            self.is_ready = True
        return self.is_ready

    def how_it_ended(self, patience: float = 0) -> str | None:
        """`None` while it runs."""
        try:
            code = self._group.process.wait(patience)
        except TimeoutExpired:
            return None
        return f"ended with {f'exit code {code}' if code >= 0 else f'signal {-code}'}"

    @property
    def last_words(self) -> str:
        return last_words(end_of(self._log))

    def retire(self) -> None:
        if self.users == 1:
            self._group.end()

    def close(self) -> None:
        self._cleanup.close()


class Service:
    def __init__(
        self, table: TaskTable, values: Mapping[str, Any], launch: Launch, place: str
    ) -> None:
        assert table.start
        assert table.url
        program = launch.program(template.fill_text(table.start[0], values), place, "start")
        self._command, self._values = [program, *table.start[1:]], values
        self._table, self._launch, self._place = table, launch, place
        self._host = urlsplit(template.PLACEHOLDER.sub("0", table.url)).hostname or ""
        self._most, self._isolates, self._quiet = table.processes, False, _FIRST_QUIET
        self._servers = [self._start()]

    def take(self, traffic: Traffic) -> Steps[Server]:
        while not (server := self._free()):
            yield _LOOK_EVERY
        server.users += 1
        server.trials[traffic.id] = traffic
        return server

    def give_back(self, server: Server, traffic: Traffic) -> Steps[None]:
        """After a pause, in which a model call shows that the server works on after its reply."""
        del server.trials[traffic.id]
        server.served += 1
        if self._launch.gateway:
            quiet, self._quiet = self._quiet, _QUIET
            yield quiet
        server.users -= 1
        self._servers.sort(key=lambda each: each is server)  # The longest idle one is next.

    def isolate_trials(self) -> None:
        """After a crash, to find the case that causes it."""
        self._isolates = True

    @property
    def has_strays(self) -> bool:
        return any(server.has_strays for server in self._servers)

    def _free(self) -> Server | None:
        for server in [each for each in self._servers if not each.users]:
            self._watch(server)
        for server in (each for each in self._servers if each.is_ready):
            takes_several = not self._launch.gateway or (
                server.passes_traceparent and server.served
            )
            if not server.users or (takes_several and not self._isolates):
                return server
        has_shown_its_ways = any(server.served for server in self._servers)
        is_starting = not all(server.is_ready for server in self._servers)
        has_room = len(self._servers) < self._most and not is_starting
        if not self._servers or (has_shown_its_ways and has_room):
            self._servers.append(self._start())
        return None

    def _watch(self, server: Server) -> None:
        problem = server.how_it_ended()
        if not problem and not (server.is_ready or server.answers(self._host)):
            is_late = monotonic() - server.began > self._table.start_timeout
            waited = f"{self._table.start_timeout:g} s (start_timeout)"
            problem = f"did not listen on PORT within {waited}" if is_late else None
        if not problem:
            return
        last_words = server.last_words
        server.close()
        self._servers.remove(server)
        if not server.is_ready and not self._servers:
            raise UsageError(f"{self._place}: its server {problem}{last_words or '.'}")
        if not server.is_ready:  # It may lock a file, so that only one can run.
            self._most = len(self._servers)

    def _start(self) -> Server:
        return Server(self._command, self._values, self._launch)
