"""Listens to OpenTelemetry. Its SDK is slow to import, so it loads only when it is needed."""

from functools import cache, partial
from importlib import import_module
from typing import Any, cast

from opentelemetry import trace as otel
from wrapt import register_post_import_hook, wrap_function_wrapper

from samecase.tracing.recorder import current_recorder, record_span
from samecase.tracing.tree import OWN_SCOPE

_SDK = "opentelemetry.sdk.trace"


def listen() -> None:
    """On the tracers' classes, so that every provider is heard, the agent's own included."""
    register_post_import_hook(_hear_the_sdk, _SDK)
    wrap_function_wrapper(otel.NoOpTracer, "start_span", partial(_start_span, ()))
    register_post_import_hook(_divert_langfuse, "langfuse._client.span_processor")


@cache
def provide_tracers() -> None:
    """An agent that has set no provider gets ours, once it loads the SDK or starts a span."""

    def with_the_sdk(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
        load_sdk()
        return wrapped(*arguments, **keywords)

    register_post_import_hook(_set_provider, _SDK)
    for method in ("start_span", "start_as_current_span"):
        wrap_function_wrapper(otel.ProxyTracer, method, with_the_sdk)


def load_sdk() -> Any:
    return import_module(_SDK)


@cache
def own_tracer() -> otel.Tracer:
    """For samecase's own spans, which the agent's sampler must not drop."""
    return _own_provider(load_sdk()).get_tracer(OWN_SCOPE)


def _set_provider(sdk: Any) -> None:
    if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
        otel.set_tracer_provider(_own_provider(sdk))


@cache
def _own_provider(sdk: Any) -> otel.TracerProvider:
    # The default limit of 128 attributes would cut the prompt of a long conversation.
    unset = sdk.SpanLimits.UNSET
    limits = sdk.SpanLimits(max_span_attributes=unset, max_span_attribute_length=unset)
    provider = sdk.TracerProvider(sampler=sdk.sampling.ALWAYS_ON, span_limits=limits)
    provider._disabled = False  # OTEL_SDK_DISABLED is about exporting, and this exports nothing.
    return cast(otel.TracerProvider, provider)


def _hear_the_sdk(sdk: Any) -> None:
    wrap_function_wrapper(sdk.Tracer, "start_span", partial(_start_span, (sdk.Span,)))


def _start_span(
    recording: tuple[type, ...], wrapped: Any, _: object, arguments: Any, keywords: Any
) -> Any:
    """`recording` are the kinds of span that keep what they are told."""
    span: Any = wrapped(*arguments, **keywords)
    if isinstance(span, recording):
        record_span(cast(Any, span))
    elif recorder := current_recorder():
        recorder.has_dropped_spans = True
    return span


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
