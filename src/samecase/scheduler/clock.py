"""Times a call, leaving out the waits that are not its doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from time import perf_counter
from typing import Any

current_clock: ContextVar["Clock"] = ContextVar("samecase_clock")


class Clock:
    __slots__ = ("_paused_at", "_pauses", "_started", "grace")

    def __init__(self) -> None:
        self._started: float | None = None
        self._pauses = 0
        self._paused_at = 0.0
        self.grace = 0.0
        """Seconds in which others held the event loop. They are latency, but no overrun."""

    def restart(self) -> None:
        self._started, self.grace = perf_counter(), 0.0

    @property
    def elapsed(self) -> float:
        if self._started is None:
            return 0.0
        return (self._paused_at if self._pauses else perf_counter()) - self._started

    def is_past(self, timeout: float) -> bool:
        return self.elapsed - self.grace > timeout

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = perf_counter()
        self._pauses += 1
        try:
            yield
        finally:
            if self._pauses == 1 and self._started is not None:
                self._started += perf_counter() - self._paused_at
            self._pauses -= 1


@cache
def excuse_retry_waits() -> None:
    """The providers' SDKs wait out a 429 inside the task. That is no slowness of the product."""
    from wrapt import register_post_import_hook

    for sdk in ("anthropic", "openai"):
        register_post_import_hook(_wrap_waits, f"{sdk}._base_client")


def _wrap_waits(client: Any) -> None:
    from wrapt import wrap_function_wrapper

    def wait(wrapped: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        with current_clock.get(Clock()).paused():
            wrapped(*args, **kwargs)

    async def wait_async(wrapped: Callable[..., Any], _: object, args: Any, kwargs: Any) -> None:
        with current_clock.get(Clock()).paused():
            await wrapped(*args, **kwargs)

    wrappers: dict[str, Any] = {"SyncAPIClient": wait, "AsyncAPIClient": wait_async}
    for name, wrapper in wrappers.items():
        if hasattr(getattr(client, name, None), "_sleep_for_retry"):
            wrap_function_wrapper(client, f"{name}._sleep_for_retry", wrapper)
