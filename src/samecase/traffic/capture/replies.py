"""Where each API's reply has its message, its tokens and its model."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from samecase.model import Usage
from samecase.traffic.messages import openai_usage

Json = dict[str, Any]


class Reply(NamedTuple):
    said: Any
    """Messages or parts, in the API's own form."""
    usage: Usage | None
    model: str | None = None
    tier: str | None = None
    cost: float | None = None
    """As a gateway reports it."""


def read_reply(document: Json) -> Reply:
    counts, model = document.get("usage") or {}, document.get("model")
    tier = document.get("service_tier") or counts.get("service_tier")
    match document:
        case {"choices": list(choices)}:
            said = [choice.get("message") or choice["text"] for choice in choices]
            return Reply(said, openai_usage(counts), model, tier, counts.get("cost"))
        case {"output": list(items)}:
            return Reply(items, openai_usage(counts), model, tier, counts.get("cost"))
        case {"content": list(blocks)}:
            return Reply(blocks, _anthropic_usage(counts), model, tier)
        case {"candidates": _} | {"promptFeedback": _}:
            said = [candidate.get("content") for candidate in document.get("candidates") or ()]
            usage = _gemini_usage(document.get("usageMetadata"))
            return Reply(list(filter(None, said)), usage, document.get("modelVersion"))
        case {"output": {"message": message}}:
            tier = (document.get("serviceTier") or {}).get("type")
            return Reply(message, _bedrock_usage(counts), tier=tier)
        case {"done": _} | {"embeddings": _, "model": _}:
            tokens = [document.get(key) for key in ("prompt_eval_count", "eval_count")]
            usage = Usage(*(number or 0 for number in tokens)) if any(tokens) else None
            return Reply(document.get("message") or document.get("response"), usage, model)
        case {"data": [{"embedding": _}, *_]}:
            return Reply(None, openai_usage(counts), model)
        case {"embedding": _, "inputTextTokenCount": tokens}:
            return Reply(None, Usage(tokens))
    raise ValueError("it has the form of no known API")


def _anthropic_usage(counts: Json) -> Usage | None:
    keys = (
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    )
    for_an_hour = (counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    numbers = [*map(counts.get, keys), for_an_hour]
    return Usage(*(int(number or 0) for number in numbers)) if any(numbers) else None


def _gemini_usage(counts: Json | None) -> Usage | None:
    def total(*kinds: str) -> int:
        return sum(int((counts or {}).get(f"{kind}TokenCount") or 0) for kind in kinds)

    input, output = total("prompt", "toolUsePrompt"), total("candidates", "thoughts")
    return Usage.from_inclusive(input, output, total("cachedContent"), 0) if input else None


def _bedrock_usage(counts: Json) -> Usage | None:
    keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    usage = Usage(*(int(counts.get(key) or 0) for key in keys))
    details = counts.get("cacheDetails") or ()
    for_an_hour = sum(part["inputTokens"] for part in details if part.get("ttl") == "1h")
    return replace(usage, cache_write_1h=for_an_hour) if usage.total else None
