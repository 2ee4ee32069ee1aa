"""What the providers' words for the end of a reply mean. Any other word is unknown."""

from typing import Literal

from samecase.model.traces import BadEnding

Ending = BadEnding | Literal["whole", "outage", "pending", "unknown"]

_WORDS: dict[Ending, str] = {
    "whole": (
        "stop stop_sequence end end_turn eos eos_token complete completed normal pause_turn "
        "tool_calls tool_call tool_use function_call requires_action compaction"
    ),
    "cut off": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "refused": (
        "refusal content_filter content_filtered guardrail_intervened sensitive safety recitation "
        "language blocklist prohibited_content spii image_safety image_prohibited_content"
    ),
    "failed": (
        "malformed_function_call unexpected_tool_call too_many_tool_calls malformed_tool_use "
        "malformed_model_output schema_enforcement_failed"
    ),
    "outage": "error failed cancelled abort network_error insufficient_system_resource",
    "pending": "queued in_progress",
}
_ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}
_ASKING_FOR_A_TOOL = ("tool_calls", "tool_call", "tool_use", "function_call")


def is_said(word: object) -> bool:
    """In a stream, some servers write these for "not yet"."""
    return word not in (None, "", "null")


def ending_of(word: object) -> Ending:
    """The word is optional in most APIs, so a reply without one is whole."""
    return _ENDINGS.get(_plain(word), "unknown") if is_said(word) else "whole"


def bad_ending(word: object) -> BadEnding | None:
    """One that is the model's doing, and not the provider's."""
    ending = ending_of(word)
    return ending if ending in ("cut off", "refused", "failed") else None


def asks_for_a_tool(word: object) -> bool:
    return _plain(word) in _ASKING_FOR_A_TOOL


def _plain(word: object) -> str:
    return str(word).lower().replace("-", "_")
