"""Where each API's reply has its message, its tokens and its model."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from samecase.model import Usage
from samecase.traffic.endings import bad_ending
from samecase.traffic.messages import openai_usage

Json = dict[str, Any]
_SAYING = {"content", "tool_calls", "function_call", "refusal", "audio"}
_GEMINI_PARTS = {
    *("text", "thoughtSignature", "functionCall", "inlineData", "fileData"),
    *("executableCode", "codeExecutionResult", "toolCall", "toolResponse"),
}


class NoReply(ValueError):
    """What the server sent holds no answer of a model."""


class Reply(NamedTuple):
    said: Any
    """Messages or parts, in the API's own form."""
    usage: Usage | None
    model: str | None = None
    tier: str | None = None
    ending: str | None = None
    """Why the model stopped, in the API's own word."""


def read_reply(document: Json) -> Reply:
    counts, model = document.get("usage") or {}, document.get("model")
    tier = document.get("service_tier") or counts.get("service_tier")
    match document:
        case {"choices": [first, *_] as choices}:
            said = [choice["text"] if "text" in choice else _message(choice) for choice in choices]
            return Reply(said, _whole_usage(counts), model, tier, _chat_ending(first))
        case {"output": list(items)}:
            ending = _responses_ending(document, items)
            return Reply(items, _whole_usage(counts), model, tier, ending)
        case {"content": list(blocks)}:
            ending = document.get("stop_reason")
            return Reply(blocks, _anthropic_usage(counts), model, tier, ending=ending)
        case {"candidates": [_, *_]} | {"promptFeedback": {"blockReason": _}}:
            said = [candidate.get("content") for candidate in document.get("candidates") or ()]
            usage = _gemini_usage(document.get("usageMetadata"))
            model, ending = document.get("modelVersion"), _gemini_ending(document)
            if ending == "STOP" and not _has_known_parts(said, document.get("usageMetadata") or {}):
                raise ValueError("its tokens are in no known part")
            return Reply(list(filter(None, said)), usage, model, ending=ending)
        case {"output": {"message": dict(said_alone)}}:
            message: Any = {"role": "assistant"} | said_alone
            tier = (document.get("serviceTier") or {}).get("type")
            return Reply(
                message, _bedrock_usage(counts), tier=tier, ending=document.get("stopReason")
            )
        case {"done": _} | {"embeddings": _, "model": _}:
            tokens = [document.get(key) for key in ("prompt_eval_count", "eval_count")]
            usage = (
                Usage(*(number or 0 for number in tokens))
                if any(tokens) and (tokens[1] or "done" not in document)
                else None
            )
            message = document.get("message") or document.get("response")
            return Reply(message, usage, model, ending=document.get("done_reason"))
        case {"data": [{"embedding": _}, *_]}:
            return Reply(None, openai_usage(counts), model)
        case {"embedding": _, "inputTextTokenCount": tokens}:
            return Reply(None, Usage(tokens))
    raise NoReply("it has the form of no known API")


def _message(choice: Json) -> Json:
    if not isinstance(message := choice.get("message"), dict):
        if bad_ending(choice.get("finish_reason")):
            return {"role": "assistant"}
        raise NoReply("its choice has no message")
    if _SAYING.isdisjoint(message) and message.keys() - {"role", "reasoning", "reasoning_content"}:
        raise ValueError("its message has no known part")
    return {"role": "assistant"} | message


def _whole_usage(counts: Json) -> Usage | None:
    """With one count lacking, the other would pass for the whole."""
    has_input = not counts.keys().isdisjoint(("prompt_tokens", "input_tokens"))
    has_output = not counts.keys().isdisjoint(
        ("completion_tokens", "output_tokens", "total_tokens")
    )
    return openai_usage(counts) if has_input and has_output else None


def _chat_ending(choice: Json) -> str | None:
    return (
        "refusal" if (choice.get("message") or {}).get("refusal") else choice.get("finish_reason")
    )


def _responses_ending(document: Json, items: list[Any]) -> str | None:
    messages = (item for item in items if isinstance(item, dict) and item.get("type") == "message")
    if any(part.get("type") == "refusal" for each in messages for part in each.get("content", ())):
        return "refusal"
    return (document.get("incomplete_details") or {}).get("reason") or document.get("status")


def _has_known_parts(contents: list[Json | None], counts: Json) -> bool:
    parts = [part for each in contents for part in (each or {}).get("parts") or () if part]
    if not parts:
        return not counts.get("candidatesTokenCount")
    return not any(_GEMINI_PARTS.isdisjoint(part) for part in parts)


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
    # The counts at the top leave out the steps that the provider adds, such as a compaction.
    steps = [counts, *(s for s in counts.get("iterations") or () if s.get("type") != "message")]
    numbers = [sum(int(step.get(key) or 0) for step in steps) for key in keys]
    is_whole = counts.keys() >= set(keys[:2]) and any(numbers)
    return replace(Usage(*numbers), cache_write_1h=int(for_an_hour or 0)) if is_whole else None


def _gemini_usage(counts: Json | None) -> Usage | None:
    def total(*kinds: str) -> int:
        return sum(int((counts or {}).get(f"{kind}TokenCount") or 0) for kind in kinds)

    input, output = total("prompt", "toolUsePrompt"), total("candidates", "thoughts")
    output = max(output, total("total") - input)
    return Usage.from_inclusive(input, output, total("cachedContent"), 0) if input else None


def _bedrock_usage(counts: Json) -> Usage | None:
    keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    usage = Usage(*(int(counts.get(key) or 0) for key in keys))
    details = counts.get("cacheDetails") or ()
    for_an_hour = sum(part["inputTokens"] for part in details if part.get("ttl") == "1h")
    return replace(usage, cache_write_1h=for_an_hour) if counts.keys() >= set(keys[:2]) else None
