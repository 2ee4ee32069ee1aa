"""Makes a trace of all that was seen of an attempt, and says what it may lack."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from samecase.content import decoded, each
from samecase.model import Span, Trace
from samecase.model.traces import (
    ENDING,
    NO_SIGN_OF_TOOLS,
    TRACES_TOOLS,
    UNREADABLE,
    Aspect,
    BadEnding,
)
from samecase.tracing.counting import count_once
from samecase.tracing.tools import join_tools
from samecase.tracing.tree import Tree
from samecase.traffic.endings import bad_ending
from samecase.traffic.messages import ToolRequest, ToolResult, ToolUse, as_one, read_messages

if TYPE_CHECKING:
    from samecase.traffic.capture import ModelCall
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


def assemble(
    id: str,
    tree: Tree,
    captured: Sequence["ModelCall"],
    uses: dict[str, ToolUse],
    *,
    has_traced_tools: bool,
    has_dropped_spans: bool,
) -> Trace:
    """`uses` are those of LangChain's model calls."""
    count_once(tree, captured, uses)
    reported = [call for call in tree.of_kind("model") if call.id not in uses and call.parent]
    uses |= {call.id: reported_tool_use(call) for call in reported}
    seen = {call.span.id for call in captured}
    for call in tree.of_kind("model"):
        if call.id not in seen and (ending := _reported_ending(call)):
            call.attributes = call.attributes | {ENDING: ending}
    has_tool_spans = bool(tree.of_kind("tool"))
    join_tools(tree, uses)

    unseen: dict[Aspect, str] = {}
    # A model that could choose among tools shows each call that it wants.
    could_choose = any(
        {*u.offered, *(r.name for r in u.requests)} - {u.forced} for u in uses.values()
    )
    if has_traced_tools or has_tool_spans or could_choose:
        tree.root.attributes[TRACES_TOOLS] = True
    else:
        unseen["tools"] = NO_SIGN_OF_TOOLS
    if has_dropped_spans and not could_choose:
        unseen["tools"] = (
            "the agent's OpenTelemetry settings drop spans, so a tool call could have been missed. "
            "Sample every span, and unset OTEL_SDK_DISABLED"
        )
    if not has_tool_spans and any(hides_a_request(call, uses[call.id]) for call in reported):
        unseen["tools"] = "a model asked for a tool, and the trace does not say for which"
    for call in tree.of_kind("model"):
        if why := call.attributes.get(UNREADABLE):
            unseen["tools"] = f"the reply of {call.model or call.name} could not be read ({why})"
    if lacking := [call.name for call in tree.of_kind("tool") if call.input is None]:
        unseen["arguments"] = f"the trace does not have the arguments of {lacking[0]}"
    return Trace(id, tree.in_order(), unseen)


def _reported_ending(call: Span) -> BadEnding | None:
    words = (word for key in _REASONS for word in each(decoded(call.attributes.get(key))))
    return (
        "failed" if call.error and call.parent else next(filter(None, map(bad_ending, words)), None)
    )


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
