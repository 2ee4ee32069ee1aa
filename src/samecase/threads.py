"""Follows an agent into its threads and pools.

Only samecase's own context variables are carried along, so the agent sees no difference.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from queue import Queue
from types import ModuleType
from typing import Any, TypeVar

from opentelemetry import context as otel_context
from wrapt import register_post_import_hook, wrap_function_wrapper

T = TypeVar("T")

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
_carried: list[ContextVar[Any]] = []
_is_in_a_pool = ContextVar("samecase_pool", default=False)
own_thread: ContextVar[threading.Thread | None] = ContextVar("samecase_thread", default=None)
"""The running thread, if a trial started it. It may outlive that trial, and serve others."""
current_command: ContextVar[Any] = ContextVar("samecase_command", default=None)
"""The command that the running work belongs to. Work may outlive it."""


def carried(variable: ContextVar[T]) -> ContextVar[T]:
    """Its default must be false."""
    _carried.append(variable)
    return variable


started_work: ContextVar[Callable[[tuple[Any, object]], None] | None] = carried(
    ContextVar("samecase_started", default=None)
)
"""It is told of each thread, future and asyncio task that starts, with its function."""


def waits_for_work(thread: threading.Thread) -> bool:
    """Such a thread may have served other trials than the one that started it."""
    frame = sys._current_frames().get(thread.ident or 0)
    stack = traceback.walk_stack(frame) if frame and thread.is_alive() else ()
    return any(each.f_code is Queue.get.__code__ for each, _ in stack)


def runs_replaced_code() -> bool:
    """Whether this thread is inside a module that has since been dropped, or imported anew."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        names = frame.f_globals
        if "__file__" in names and "__name__" in names:
            module = sys.modules.get(names["__name__"])
            if module is None or (type(module) is ModuleType and vars(module) is not names):
                return True
    return False


@cache
def follow_threads() -> None:
    wrap_function_wrapper(threading.Thread, "start", _start)
    wrap_function_wrapper(ThreadPoolExecutor, "submit", _submit)
    register_post_import_hook(_follow_thread_pools, "multiprocessing.pool")


def _follow_thread_pools(module: Any) -> None:
    for name in _POOL_METHODS:
        wrap_function_wrapper(module.ThreadPool, name, _submit)
    wrap_function_wrapper(module.ThreadPool, "__init__", _in_a_pool)


def _carrying(function: Callable[..., T], thread: threading.Thread | None) -> Callable[..., T]:
    values = [(variable, value) for variable in _carried if (value := variable.get())]
    if not values:
        return function
    values += [(own_thread, thread or own_thread.get()), (current_command, current_command.get())]
    parent = otel_context.get_current()

    def run(*arguments: Any, **keywords: Any) -> T:
        tokens = [(variable, variable.set(value)) for variable, value in values]
        attached = otel_context.attach(parent)
        try:
            return function(*arguments, **keywords)
        finally:
            otel_context.detach(attached)
            for variable, token in tokens:
                variable.reset(token)

    return run


def _start(wrapped: Any, thread: Any, arguments: Any, keywords: Any) -> Any:
    # A pool's thread serves every trial. Each piece of work brings its own.
    if not _is_in_a_pool.get() and (run := _carrying(thread.run, thread)) != thread.run:
        if note := started_work.get():
            note((thread, getattr(thread, "function", None) or thread._target or thread.run))
        thread.run = run
    return wrapped(*arguments, **keywords)


def _submit(wrapped: Any, pool: object, arguments: Any, keywords: Any) -> Any:
    function = arguments[0] if arguments else None
    if arguments:
        arguments = (_carrying(arguments[0], None), *arguments[1:])
    elif "func" in keywords:
        keywords = keywords | {"func": _carrying(keywords["func"], None)}
    result = _in_a_pool(wrapped, pool, arguments, keywords)
    if isinstance(result, Future) and (note := started_work.get()):
        note((result, function))
    return result


def _in_a_pool(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
    token = _is_in_a_pool.set(True)
    try:
        return wrapped(*arguments, **keywords)
    finally:
        _is_in_a_pool.reset(token)
