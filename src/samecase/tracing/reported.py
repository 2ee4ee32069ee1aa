"""What a model call shows about tools, if only another library's span tells of it."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

from samecase.content import decoded
from samecase.model import Span
from samecase.traffic.messages import ToolRequest, ToolResult, ToolUse, as_one, read_messages

_FLAT_REQUEST = re.compile(
    r"(?:llm\.output_messages|gen_ai\.completion)\.(\d+\.(?:message\.)?tool_calls\.\d+)\."
    r"(?:tool_call\.)?(?:function\.)?(id|name|arguments)"
)
_FLAT_MESSAGE = re.compile(
    r"(?:llm\.input_messages|gen_ai\.prompt)\.(\d+)\.(?:message\.)?(tool_call_id|content)"
)
_DEFINITIONS = (
    "gen_ai.tool.definitions",
    "llm.tools.",
    "llm.request.functions.",
    "ai.prompt.tools",
)
_REASONS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
_REPLIES = ("llm.output_messages.", "gen_ai.completion.", "ai.response.")


def reported_tool_use(call: Span) -> ToolUse:
    use = ToolUse()
    with suppress(AttributeError, TypeError):  # An attribute may hold anything.
        prompt = call.input.get("messages") if isinstance(call.input, dict) else call.input
        use.read_prompt(read_messages(prompt))
        reply = call.output
        if isinstance(reply, dict) and "choices" in reply:
            reply = [choice.get("message") for choice in reply["choices"]]
        use.read_reply(as_one(read_messages(reply, "assistant")))
        listed = decoded(call.attributes.get("ai.response.toolCalls")) or ()
        use.requests += as_one(read_messages([{"type": "tool-call", **c} for c in listed])).requests
    use.requests = use.requests or [
        ToolRequest(call.get("id"), str(call["name"]), decoded(call.get("arguments")))
        for call in _unflattened(call, _FLAT_REQUEST)
        if "name" in call
    ]
    use.results += [
        ToolResult(message["tool_call_id"], None, decoded(message.get("content")))
        for message in _unflattened(call, _FLAT_MESSAGE)
        if "tool_call_id" in message
    ]
    has_reply = call.output is not None or any(k.startswith(_REPLIES) for k in call.attributes)
    if has_reply and any(key.startswith(_DEFINITIONS) for key in call.attributes):
        use.offered = {"a tool": ""}
    return use


def hides_a_request(call: Span, use: ToolUse) -> bool:
    """Whether it ended by asking for a tool, and does not say for which."""
    return not use.requests and any("tool" in str(call.attributes.get(key)) for key in _REASONS)


def _unflattened(span: Span, pattern: re.Pattern[str]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in span.attributes.items():
        if part := pattern.fullmatch(key):
            found[part[1]][part[2]] = value
    return list(found.values())
