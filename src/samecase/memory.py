"""Gives memory back to the system after a long tool loop."""

import gc
import sys

_LONG_TRACE = 50


def release_after(spans: int, *, collect: bool) -> None:
    """Its requests left ever larger buffers behind, and glibc would keep them all.

    `collect` also frees those that an HTTP client holds in cycles.
    """
    if spans < _LONG_TRACE:
        return
    import ctypes

    if collect:
        gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
