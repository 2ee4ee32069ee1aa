"""Listens to the libraries that an agent uses. None of them is imported for that."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from opentelemetry import trace as otel
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from wrapt import register_post_import_hook, wrap_function_wrapper

from samecase import traffic
from samecase.threads import follow_threads
from samecase.tracing import known_tools
from samecase.tracing.recorder import (
    current_recorder,
    is_stray,
    record_span,
    recorder_for_work,
    running_tasks,
)
from samecase.tracing.tree import OWN_SCOPE

_PROMPT_KEYS = (b'"messages"', b'"contents"', b'"input', b'"prompt"')


@cache
def prepare() -> None:
    """Call it before the task's import, which makes its tools and may make its clients."""
    follow_threads()
    traffic.listen(_ModelCalls())
    wrap_function_wrapper(sdk.Tracer, "start_span", _start_span)
    wrap_function_wrapper(otel.NoOpTracer, "start_span", _start_span)
    register_post_import_hook(_divert_langfuse, "langfuse._client.span_processor")
    register_post_import_hook(
        "samecase.tracing.langchain:register", "langchain_core.tracers.context"
    )
    register_post_import_hook(_know_langchains_tools, "langchain_core.tools.base")
    register_post_import_hook(_notice_processes, "multiprocessing.process")
    register_post_import_hook(_notice_process_pools, "multiprocessing.pool")
    register_post_import_hook(_notice_process_executors, "concurrent.futures.process")


def install() -> None:
    """Call it after the task's import, which may set up its own provider of tracers."""
    prepare()
    if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
        otel.set_tracer_provider(_own_provider())


@cache
def own_tracer() -> otel.Tracer:
    """For samecase's own spans, which the agent's sampler must not drop."""
    return _own_provider().get_tracer(OWN_SCOPE)


@cache
def _own_provider() -> sdk.TracerProvider:
    # The default limit of 128 attributes would cut the prompt of a long conversation.
    unset = sdk.SpanLimits.UNSET
    limits = sdk.SpanLimits(max_span_attributes=unset, max_span_attribute_length=unset)
    provider = sdk.TracerProvider(sampler=ALWAYS_ON, span_limits=limits)
    provider._disabled = False  # OTEL_SDK_DISABLED is about exporting, and this exports nothing.
    return provider


def _start_span(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
    """On the tracers' class, so that every provider is heard, the agent's own included."""
    span = wrapped(*arguments, **keywords)
    if isinstance(span, sdk.Span):
        record_span(span)
    elif recorder := current_recorder():
        recorder.has_dropped_spans = True
    return span


def may_be_a_model_call(exchange: traffic.Exchange) -> bool:
    """A quick first look, since the agent waits for it."""
    body = exchange.body or b""
    return exchange.method == "POST" and any(key in body for key in _PROMPT_KEYS)


class _ModelCalls:
    def needs_whole(self, url: str) -> bool:
        return False

    def around(self, exchange: traffic.Exchange) -> AbstractContextManager[None] | None:
        if not may_be_a_model_call(exchange):
            return None
        if is_stray():
            from samecase.tracing.capture import read_request

            if not running_tasks() or not read_request(exchange):
                return None
        if recorder := recorder_for_work("a model call"):
            recorder.add_exchange(exchange)
        return nullcontext() if recorder else None


def _know_langchains_tools(module: Any) -> None:
    def made(wrapped: Any, tool: Any, arguments: Any, keywords: Any) -> None:
        wrapped(*arguments, **keywords)
        known_tools.add(tool.name, tool)

    wrap_function_wrapper(module.BaseTool, "__init__", made)


def _in_another_process(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
    if recorder := current_recorder():
        recorder.miss("the task gave work to another process, where it cannot be traced")
    return wrapped(*arguments, **keywords)


def _notice_processes(module: Any) -> None:
    wrap_function_wrapper(module.BaseProcess, "start", _in_another_process)


def _notice_process_pools(module: Any) -> None:
    def handed_over(wrapped: Any, pool: object, arguments: Any, keywords: Any) -> Any:
        if isinstance(pool, module.ThreadPool):
            return wrapped(*arguments, **keywords)
        return _in_another_process(wrapped, pool, arguments, keywords)

    wrap_function_wrapper(module.Pool, "_check_running", handed_over)


def _notice_process_executors(module: Any) -> None:
    wrap_function_wrapper(module.ProcessPoolExecutor, "submit", _in_another_process)


def _divert_langfuse(module: Any) -> None:
    """An agent's own Langfuse client would send a trial's spans too, and so double them."""
    diverted: set[int] = set()

    def on_start(wrapped: Any, _: object, arguments: Any, keywords: Any) -> None:
        if record_span(span := arguments[0]):
            diverted.add(span.context.span_id)
        wrapped(*arguments, **keywords)

    def on_end(wrapped: Any, _: object, arguments: Any, keywords: Any) -> None:
        if arguments[0].context.span_id in diverted:
            diverted.discard(arguments[0].context.span_id)
        else:
            wrapped(*arguments, **keywords)

    wrap_function_wrapper(module, "LangfuseSpanProcessor.on_start", on_start)
    wrap_function_wrapper(module, "LangfuseSpanProcessor.on_end", on_end)
