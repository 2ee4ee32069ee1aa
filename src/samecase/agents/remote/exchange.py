"""What an endpoint and a command have in common."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from samecase.errors import UsageError
from samecase.printing import Printed

LONGEST_REPLY = 64_000_000
TOO_LONG = f"its reply is longer than {LONGEST_REPLY // 1_000_000} MB"


class AgentError(Exception):
    """The agent was reached, and failed."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status


class Launch(NamedTuple):
    """How a side's programs are started."""

    folder: Path
    environment: Mapping[str, str]
    gateway: Mapping[str, str]
    """The address that each variable stands for."""
    cleanup: ExitStack
    """Closed when the side has done its work."""

    def program(self, name: str, place: str, key: str) -> str:
        path = self.environment.get("PATH")
        if not (found := shutil.which(self.folder / name if "/" in name else name, path=path)):
            raise UsageError(
                f"{place}: there is no program {name!r} that can be run. Give each "
                f'argument its own item: {key} = ["node", "agent.js"].'
            )
        return str(Path(found).absolute())


class Question(NamedTuple):
    values: Mapping[str, Any]
    """What the placeholders stand for."""
    body: Any
    """With its placeholders."""
    traceparent: str
    timeout: float
    otlp_endpoint: str | None
    cleanup: ExitStack
    """Closed when the attempt ends, even if the call never returns."""
    printed: Printed
    variables: Mapping[str, str]
    """For a command: the gateway's addresses for this attempt."""


Chunks = list[tuple[int, bytes]]
"""A reply's parts, each with the time at which it came, in nanoseconds since 1970."""

Transport = Callable[[Question], Callable[[], Chunks]]
"""Readies a question, and gives the call that waits for its reply."""
