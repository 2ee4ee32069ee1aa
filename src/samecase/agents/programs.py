"""Gives the programs that a Python task starts the gateway, each with an address of its own."""

import os
import subprocess
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.threads import carried
from samecase.tracing import Recorder, current_recorder
from samecase.tracing.recorder import running_tasks
from samecase.traffic import Traffic
from samecase.traffic.gateway import gateway

addresses: ContextVar[Mapping[str, str] | None] = carried(
    ContextVar("samecase_gateway", default=None)
)
"""The suite's `[gateway]`, while its task is imported or runs."""
_SHARED = "a program that outlives its trial asked the model, and may have done so for another"


class _Program:
    def __init__(self, recorder: Recorder | None) -> None:
        self._trace_id = recorder.trace_id if recorder else ""
        self.process: subprocess.Popen[Any] | None = None
        self.bystanders: set[Recorder] = set()
        """The trials that were running whenever it asked the model."""

    def find_traffic(self, trace_id: str | None) -> Traffic | None:
        if traffic := Traffic.find(trace_id or ""):
            return traffic
        self.bystanders.update(running_tasks() if Traffic.find(self._trace_id) else ())
        return Traffic.find(self._trace_id)


_started: weakref.WeakKeyDictionary[Recorder, list[_Program]] = weakref.WeakKeyDictionary()
_routes = ExitStack()


@cache
def give_programs_the_gateway() -> None:
    def start(wrapped: Any, process: Any, arguments: Any, keywords: Any) -> None:
        if not (own := addresses.get()):
            return wrapped(*arguments, **keywords)  # type: ignore[no-any-return]
        program = _Program(recorder := current_recorder())
        variables = _routes.enter_context(gateway().route(own, program.find_traffic))
        given = keywords.get("env")
        wrapped(
            *arguments,
            **keywords | {"env": {**(os.environ if given is None else given), **variables}},
        )
        if recorder:
            program.process = process
            _started.setdefault(recorder, []).append(program)
        return None

    gateway()
    wrap_function_wrapper(subprocess.Popen, "__init__", start)


def doubt_shared_programs(recorder: Recorder) -> None:
    """Call it when the task has returned. A program that is kept may serve several trials."""
    for program in _started.pop(recorder, ()):
        is_kept = program.process and program.process.poll() is None
        for trial in program.bystanders if is_kept and program.bystanders - {recorder} else ():
            trial.miss(_SHARED)
        program.process, program.bystanders = None, set()
