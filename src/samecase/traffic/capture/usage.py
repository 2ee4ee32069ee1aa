"""What a model call used beside its tokens. Only counters that are known to be covered are."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# These are the tokens, parts or sums of them, times, or the price itself.
_COVERED = frozenset(
    """
    prompt_tokens completion_tokens input_tokens output_tokens total_tokens text_tokens
    reasoning_tokens thinking_tokens cached_tokens cache_write_tokens accepted_prediction_tokens
    rejected_prediction_tokens prompt_cache_hit_tokens prompt_cache_miss_tokens
    cache_read_input_tokens cache_creation_input_tokens cache_creation_tokens
    ephemeral_5m_input_tokens ephemeral_1h_input_tokens web_fetch_requests
    promptTokenCount candidatesTokenCount totalTokenCount thoughtsTokenCount
    cachedContentTokenCount toolUsePromptTokenCount
    inputTokens outputTokens totalTokens cacheReadInputTokens cacheWriteInputTokens
    cacheReadInputTokenCount cacheWriteInputTokenCount
    queue_time prompt_time completion_time total_time
    cost cost_details cost_in_usd_ticks estimated_cost
    """.split()  # noqa: SIM905
)
_USUAL = {"speed": ("standard",), "inference_geo": ("global", "not_available", "")}
_HOSTED = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
_OF_THE_ANSWER = ("completion_tokens_details", "output_tokens_details", "candidatesTokensDetails")


def reported_cost(document: Json) -> float | None:
    """A gateway's. With the user's own key at the provider, its `cost` is only its own fee."""
    counts = document.get("usage") or {}
    parts: list[Any] = [counts.get("cost")]
    if counts.get("is_byok"):
        parts.append((counts.get("cost_details") or {}).get("upstream_inference_cost"))
    return sum(parts) if all(isinstance(part, int | float) for part in parts) else None


def extras_of(document: Json, params: Json) -> dict[str, float]:
    counts = document.get("usage") or document.get("usageMetadata") or {}
    found: dict[str, float] = defaultdict(float)
    for name, amount in (*_counters(counts, ""), *_tools_of_the_provider(document)):
        found[name] += amount
    for key, usual in _USUAL.items():
        if counts.get(key) not in (None, *usual):
            found[f"{key}_{counts[key]}"] = 1
    if "web_search_options" in params:
        found["web_search_call"] = 1
    return dict(found)


def _counters(counts: Json, within: str) -> Iterator[tuple[str, float]]:
    for name, value in counts.items():
        # An image in the prompt is paid for as tokens of text.
        if name in _COVERED or (name == "image_tokens" and within not in _OF_THE_ANSWER):
            continue
        if isinstance(value, dict):
            yield from _counters(value, name)
        elif isinstance(value, list):
            for item in (item for item in value if isinstance(item, dict)):
                yield from _counters(_named(item), name)
        elif isinstance(value, int | float) and not isinstance(value, bool) and value:
            yield name, value


def _named(item: Json) -> Json:
    """Gemini lists the tokens of each kind, and Anthropic those of each step."""
    if kind := item.get("modality"):
        is_like_text = kind in ("TEXT", "DOCUMENT", "VIDEO")
        return {} if is_like_text else {f"{kind.lower()}_tokens": item.get("tokenCount")}
    if item.get("type") not in (None, "message", "compaction"):  # Another model's prices.
        return {str(item["type"]): 1}
    return item


def _tools_of_the_provider(document: Json) -> Iterator[tuple[str, float]]:
    items = document["output"] if isinstance(document.get("output"), list) else ()
    kinds = (item.get("type") for item in items if isinstance(item, dict))
    yield from ((kind, 1) for kind in kinds if kind in _HOSTED)
    for candidate in document.get("candidates") or ():
        if queries := (candidate.get("groundingMetadata") or {}).get("webSearchQueries"):
            yield "web_search_requests", len(queries)
