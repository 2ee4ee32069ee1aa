"""Keeps what a task prints with its trial, and off the terminal."""

import os
import sys
from collections import deque
from contextvars import ContextVar
from typing import Any, TextIO

from samecase.threads import carried

SHOW = "SAMECASE_PRINTS"
"""With this variable set, it goes to the terminal too."""
_LONGEST = 20_000


class Printed:
    """The end of it, since that is where a failure shows."""

    __slots__ = ("_is_cut", "_length", "_texts")

    def __init__(self) -> None:
        self._texts: deque[str] | None = None
        self._length, self._is_cut = 0, False

    def add(self, text: str) -> None:
        texts = self._texts = self._texts or deque()
        texts.append(text)
        self._length += len(text)
        while self._length - len(texts[0]) > _LONGEST:
            self._length, self._is_cut = self._length - len(texts.popleft()), True

    def __str__(self) -> str:
        text = "".join(self._texts or ())
        if not self._is_cut and len(text) <= _LONGEST:
            return text
        # It is cut at a space, so that no half of a secret escapes its mask.
        return " ".join(["…", *text[-_LONGEST:].split(None, 1)[1:]])


printed: ContextVar[Printed | None] = carried(ContextVar("samecase_printed", default=None))


class _Stream:
    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def write(self, text: str) -> int:
        if (kept := printed.get()) is not None and isinstance(text, str):
            kept.add(text)
            if not os.environ.get(SHOW):
                return len(text)
        return self._real.write(text)


def keep_prints() -> None:
    """Call it before the task is imported, since a log's handler keeps the stream that it finds."""
    if not isinstance(sys.stderr, _Stream):
        sys.stdout = sys.stderr = _Stream(sys.stderr)
