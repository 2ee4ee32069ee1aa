"""What an endpoint and a command have in common."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

_LAST_WORDS = 500
LONGEST_REPLY = 64_000_000
TOO_LONG = f"its reply is longer than {LONGEST_REPLY // 1_000_000} MB"


class AgentError(Exception):
    """The agent was reached, and failed."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status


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


Chunks = list[tuple[int, bytes]]
"""A reply's parts, each with the time at which it came, in nanoseconds since 1970."""

Transport = Callable[[Question], Callable[[], Chunks]]
"""Readies a question, and gives the call that waits for its reply."""


def ending(said: bytes | bytearray) -> str:
    """The last words of a failure, to follow its description."""
    text = said[-4000:].decode(errors="replace").strip()
    if len(text) > _LAST_WORDS:
        # From the start of a word, since the end of a secret could not be recognized.
        text = "…" + re.sub(r"^[\w.~+/=-]+", "", text[-_LAST_WORDS:], flags=re.ASCII)
    return f": {text}" if text else ""
