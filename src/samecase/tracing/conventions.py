"""Reads span attributes in the conventions of OpenTelemetry GenAI, OpenInference, Langfuse,
OpenLLMetry and the Vercel AI SDK.
"""

import math
from typing import Any

from samecase.content import decoded
from samecase.model import Span, SpanKind, Usage
from samecase.traffic.messages import openai_usage

Attributes = dict[str, Any]

_KIND_KEYS = (
    "gen_ai.operation.name",
    "openinference.span.kind",
    "langfuse.observation.type",
    "traceloop.span.kind",
)
_KINDS: dict[str, SpanKind] = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "embeddings": "model",
    "embedding": "model",
    "llm": "model",
    "generation": "model",
    "execute_tool": "tool",
    "tool": "tool",
    "retrieval": "retrieval",
    "retriever": "retrieval",
}
_INPUT = (
    "gen_ai.input.messages",
    "gen_ai.tool.call.arguments",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "ai.prompt.messages",
    "traceloop.entity.input",
    "gen_ai.prompt",
    "input.value",
    "langfuse.observation.input",
)
_OUTPUT = (
    "gen_ai.output.messages",
    "gen_ai.tool.call.result",
    "gcp.vertex.agent.tool_response",
    "tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "traceloop.entity.output",
    "gen_ai.completion",
    "output.value",
    "langfuse.observation.output",
)
_MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "langfuse.observation.model.name",
)
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_SUMS_UP_PARALLEL_CALLS = "(merged tools)"  # Google ADK
_PARAMS = ("llm.invocation_parameters", "langfuse.observation.model.parameters")
_COST = ("gen_ai.usage.cost", "llm.cost.total")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
)


def from_otel(span: Span, attributes: Attributes) -> Span:
    """Fills the span's fields from the attributes that it knows, and keeps the rest as they are."""
    left = dict(attributes)
    kinds = [_KINDS.get(str(left.pop(key)).lower()) for key in _KIND_KEYS if key in left]
    tool = _take(left, _TOOL)
    span.input, span.output = decoded(_take(left, _INPUT)), decoded(_take(left, _OUTPUT))
    span.model, span.provider = _text(_take(left, _MODEL)), _text(_take(left, _PROVIDER))
    span.usage = _usage(left)
    span.cost = _cost(left)
    requested = [key for key in left if key.startswith("gen_ai.request.")]
    span.params = _object(_take(left, _PARAMS)) | {
        key.removeprefix("gen_ai.request."): left.pop(key) for key in requested
    }
    if span.usage or span.cost is not None:
        span.kind = "model"
    elif kind := next(filter(None, kinds), "tool" if tool else None):
        span.kind = kind
    if span.kind == "tool":
        span.name = str(tool or left.get("traceloop.entity.name") or span.name)
        span.input = _arguments(span, attributes)
        span.kind = "step" if span.name == _SUMS_UP_PARALLEL_CALLS else "tool"
    span.attributes = left
    return span


def _arguments(call: Span, attributes: Attributes) -> Any:
    """`None` if they were not recorded by name."""
    if "gcp.vertex.agent.tool_call_args" in attributes and call.input == call.output == {}:
        return None  # Google ADK writes that in place of what it hides.
    match call.input:
        case {"args": list(unnamed), "kwargs": dict(named), **others} if not others:
            return None if unnamed else named
        case {"input_str": text, "kwargs": dict(named)}:  # OpenLLMetry, for LangChain's tools
            return call.input.get("inputs") or named.get("inputs") or decoded(text)
    return call.input


def _take(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    values = [attributes.pop(key) for key in keys if key in attributes]
    return values[0] if values else None


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _object(value: Any) -> dict[str, Any]:
    return found if isinstance(found := decoded(value), dict) else {}


def _number(value: Any) -> float | None:
    try:
        return number if math.isfinite(number := float(value)) and number >= 0 else None
    except (TypeError, ValueError):
        return None


def _usage(attributes: Attributes) -> Usage | None:
    counts = [_number(_take(attributes, keys)) for keys in _TOKENS]
    if any(tokens is not None for tokens in counts[:2]):
        return Usage.from_inclusive(*(int(tokens or 0) for tokens in counts))
    return _langfuse_usage(_object(attributes.pop("langfuse.observation.usage_details", None)))


def _langfuse_usage(details: dict[str, Any]) -> Usage | None:
    """Langfuse's buckets do not overlap, and their names are free."""
    if any(isinstance(details.get(f"{name}_tokens_details"), dict) for name in ("prompt", "input")):
        return openai_usage(details)
    buckets = {"input": 0, "output": 0, "cache_read": 0, "cache_write": 0}
    for name, value in details.items():
        if "total" in name or (tokens := _number(value)) is None:
            continue
        if "cache" in name:
            bucket = "cache_write" if "creation" in name or "write" in name else "cache_read"
        else:
            bucket = "output" if "output" in name or "completion" in name else "input"
        buckets[bucket] += int(tokens)
    return Usage(**buckets) if details else None


def _cost(attributes: Attributes) -> float | None:
    if details := _object(attributes.pop("langfuse.observation.cost_details", None)):
        parts = [details["total"]] if "total" in details else details.values()
        return sum(_number(part) or 0.0 for part in parts)
    return _number(_take(attributes, _COST))
