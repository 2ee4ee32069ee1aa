"""Asks an agent by running it: the case on standard input, the reply on standard output."""

import os
import threading
from collections.abc import Callable, Mapping
from subprocess import PIPE
from tempfile import TemporaryFile
from time import time_ns
from typing import Any

import msgspec

from samecase import template
from samecase.agents.process_group import ProcessGroup
from samecase.agents.remote.exchange import (
    LONGEST_REPLY,
    TOO_LONG,
    AgentError,
    Chunks,
    Launch,
    Question,
)
from samecase.agents.remote.table import TaskTable
from samecase.errors import Unavailable
from samecase.printing import Printed, last_words

_TRY_AGAIN = 75  # EX_TEMPFAIL of sysexits.h
_CHUNK = 65536


class Command:
    def __init__(
        self, table: TaskTable, settings: Mapping[str, Any], launch: Launch, place: str
    ) -> None:
        assert table.command
        self._folder, self._environment = launch.folder, dict(launch.environment)
        name, self._arguments = template.fill_text(table.command[0], settings), table.command[1:]
        self._program = launch.program(name, place, "command")

    def __call__(self, question: Question) -> Callable[[], Chunks]:
        values = question.values
        environment = self._environment | {
            **question.variables,
            "TRACEPARENT": question.traceparent,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{question.otlp_endpoint}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        }
        # A file, since a program need not read its input before it writes.
        with TemporaryFile() as body:
            body.write(msgspec.json.encode(template.fill(question.body, values)) + b"\n")
            body.seek(0)
            group = ProcessGroup(
                [self._program, *(template.fill_text(a, values) for a in self._arguments)],
                question.cleanup,
                stdin=body,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self._folder,
                env=environment,
            )
        return _Running(group, question.printed).reply


class _Running:
    def __init__(self, group: ProcessGroup, printed: Printed) -> None:
        self._printed = printed
        self._group, self._process = group, group.process
        self._output: Chunks = []
        self._size, self._last_words = 0, b""

    def reply(self) -> Chunks:
        reads = (self._read_output, self._read_errors)
        readers = [threading.Thread(target=read, daemon=True) for read in reads]
        for reader in readers:
            reader.start()
        code = self._process.wait()
        self._group.end()  # A child that it left behind would hold the pipes open.
        for reader in readers:
            reader.join()
        self._printed.add(self._last_words.decode(errors="replace"))
        if self._size > LONGEST_REPLY:
            raise AgentError(TOO_LONG)
        if code:
            how = f"exit code {code}" if code > 0 else f"signal {-code}"
            kind = Unavailable if code == _TRY_AGAIN else AgentError
            raise kind(f"it ended with {how}{last_words(self._last_words)}")
        return self._output

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), _CHUNK):
                self._output.append((time_ns(), chunk))
                self._size += len(chunk)
                if self._size > LONGEST_REPLY:
                    return self._group.end()
        return None

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            while chunk := pipe.read(_CHUNK):
                self._last_words = self._last_words[-_CHUNK:] + chunk
