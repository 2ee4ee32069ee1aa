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
    ending: str | None = None
    """Why the model stopped, in the API's own word."""


def read_reply(document: Json) -> Reply:
    counts, model = document.get("usage") or {}, document.get("model")
    tier = document.get("service_tier") or counts.get("service_tier")
    match document:
        case {"choices": list(choices)}:
            said = [choice.get("message") or choice["text"] for choice in choices]
            ending = _chat_ending(choices[0]) if choices else None
            return Reply(said, openai_usage(counts), model, tier, counts.get("cost"), ending)
        case {"output": list(items)}:
            ending = _responses_ending(document, items)
            return Reply(items, openai_usage(counts), model, tier, counts.get("cost"), ending)
        case {"content": list(blocks)}:
            ending = document.get("stop_reason")
            return Reply(blocks, _anthropic_usage(counts), model, tier, ending=ending)
        case {"candidates": _} | {"promptFeedback": _}:
            said = [candidate.get("content") for candidate in document.get("candidates") or ()]
            usage = _gemini_usage(document.get("usageMetadata"))
            model, ending = document.get("modelVersion"), _gemini_ending(document)
            return Reply(list(filter(None, said)), usage, model, ending=ending)
        case {"output": {"message": message}}:
            tier = (document.get("serviceTier") or {}).get("type")
            return Reply(
                message, _bedrock_usage(counts), tier=tier, ending=document.get("stopReason")
            )
        case {"done": _} | {"embeddings": _, "model": _}:
            tokens = [document.get(key) for key in ("prompt_eval_count", "eval_count")]
            usage = Usage(*(number or 0 for number in tokens)) if any(tokens) else None
            message = document.get("message") or document.get("response")
            return Reply(message, usage, model, ending=document.get("done_reason"))
        case {"data": [{"embedding": _}, *_]}:
            return Reply(None, openai_usage(counts), model)
        case {"embedding": _, "inputTextTokenCount": tokens}:
            return Reply(None, Usage(tokens))
    raise ValueError("it has the form of no known API")


def _chat_ending(choice: Json) -> str | None:
    return (
        "refusal" if (choice.get("message") or {}).get("refusal") else choice.get("finish_reason")
    )


def _responses_ending(document: Json, items: list[Any]) -> str | None:
    messages = (item for item in items if isinstance(item, dict) and item.get("type") == "message")
    if any(part.get("type") == "refusal" for each in messages for part in each.get("content", ())):
        return "refusal"
    return (document.get("incomplete_details") or {}).get("reason") or document.get("status")


def _gemini_ending(document: Json) -> str | None:
    if (document.get("promptFeedback") or {}).get("blockReason"):
        return "refusal"
    return next((each.get("finishReason") for each in document.get("candidates") or ()), None)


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
