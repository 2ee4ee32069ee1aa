"""A program that is ended together with all that it started."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from subprocess import Popen, TimeoutExpired
from typing import Any


class ProcessGroup:
    """Starts `command`, which ends with `cleanup` at the latest. Ctrl-C does not reach it."""

    def __init__(self, command: Sequence[str], cleanup: ExitStack, **options: Any) -> None:
        self._has_ended = False
        with _interrupts_delayed():  # Between these two lines, one would leave it running.
            self.process: Popen[bytes] = Popen(command, start_new_session=True, **options)
            cleanup.callback(self.end)

    def end_politely(self, seconds: float) -> None:
        """A server may have to remove a container or a lock."""
        if not self._has_ended and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError, TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGTERM)
                self.process.wait(seconds)
        self.end()
        self.process.wait()

    def end(self) -> None:
        if not self._has_ended:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self.process.kill()
                else:
                    os.killpg(self.process.pid, signal.SIGKILL)
            self._has_ended = True


@contextmanager
def _interrupts_delayed() -> Iterator[None]:
    """With handlers and not a mask, since a program inherits the mask."""
    arrived: list[int] = []
    try:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    if callable(handler := signal.getsignal(number)):
                        restore.callback(signal.signal, number, handler)
                        signal.signal(number, lambda caught, _: arrived.append(caught))
            yield
    finally:
        for caught in arrived:
            signal.raise_signal(caught)
