"""Keeps what a task prints with its trial, and off the terminal."""

import os
import re
import subprocess
import sys
from collections import deque
from contextvars import ContextVar
from functools import cache
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

from wrapt import wrap_function_wrapper

from samecase.threads import carried

SHOW = "SAMECASE_PRINTS"
"""With this variable set, it goes to the terminal too."""
_LONGEST = 20_000
_LAST_WORDS = 500


def new_log() -> IO[bytes]:
    """A file for another process to print into."""
    return TemporaryFile("a+b")


def end_of(log: IO[bytes]) -> bytes:
    """More than is ever kept of it, so that the text is cut later, and between words."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - 5 * _LONGEST))
    return log.read()


def last_words(said: bytes | bytearray) -> str:
    """To follow the description of a failure."""
    text = said[-4000:].decode(errors="replace").strip()
    if len(text) > _LAST_WORDS:
        # From the start of a word, since the end of a secret could not be recognized.
        text = "…" + re.sub(r"^[\w.~+/=-]+", "", text[-_LAST_WORDS:], flags=re.ASCII)
    return f": {text}" if text else ""


class Printed:
    """The end of it, since that is where a failure shows."""

    __slots__ = ("_is_cut", "_length", "_log", "_texts")

    def __init__(self) -> None:
        self._texts: deque[str] | None = None
        self._length, self._is_cut = 0, False
        self._log: IO[bytes] | None = None

    @property
    def log(self) -> IO[bytes]:
        """For the programs that the task starts."""
        self._log = self._log or new_log()
        return self._log

    def add(self, text: str) -> None:
        texts = self._texts = self._texts or deque()
        texts.append(text)
        self._length += len(text)
        while self._length - len(texts[0]) > _LONGEST:
            self._length, self._is_cut = self._length - len(texts.popleft()), True

    def finish(self) -> str:
        if log := self._log:
            self._log = None
            with log:
                self.add(end_of(log).decode(errors="replace"))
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
    _keep_what_programs_print()


@cache
def _keep_what_programs_print() -> None:
    def start(wrapped: Any, process: Any, arguments: Any, keywords: Any) -> None:
        kept, may_have_streams = printed.get(), len(arguments) > 4
        if kept and not (may_have_streams or os.environ.get(SHOW)):
            for name in ("stdout", "stderr"):
                stream = keywords.get(name)
                if stream in (None, sys.__stdout__, sys.__stderr__) or isinstance(stream, _Stream):
                    keywords[name] = kept.log
        wrapped(*arguments, **keywords)

    wrap_function_wrapper(subprocess.Popen, "__init__", start)
