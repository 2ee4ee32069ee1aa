"""What a trace was asked, and what its tools answered."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from samecase.model import Span, Trace

_ROLES = dict.fromkeys(("user", "human"), "user")
_ROLES |= dict.fromkeys(("assistant", "ai", "model"), "assistant")
_FLAT_MESSAGE = re.compile(
    r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d+)\.(?:message\.)?(role|content)"
)

Message = dict[str, str]


class Question(NamedTuple):
    input: Any
    history: list[Message]


def question_of(trace: Trace) -> Question | None:
    """The root's input, or else the last thing that a user said to the first model."""
    input = _unwrapped(trace.spans[0].input)
    if input not in (None, "", {}, []):
        is_chat = isinstance(input, list) or (isinstance(input, dict) and "messages" in input)
        return (is_chat and _last_turn(input)) or Question(input, [])
    turns = (_last_turn(span.input or _flattened(span)) for span in trace.spans[1:])
    return next(filter(None, turns), None)


def turns_of(traces: Sequence[Trace]) -> list[Any]:
    """What the user said in a chat log, or in the traces of one session."""
    questions = [question for question in map(question_of, traces) if question]
    earlier = questions[0].history if questions else []
    said = [message["content"] for message in earlier if message["role"] == "user"]
    return [*said, *(question.input for question in questions)]


def tool_results(trace: Trace) -> list[dict[str, Any]]:
    return [
        {"name": call.name, "arguments": call.input or {}}
        | ({"error": call.error} if call.error else {"result": call.output})
        for call in trace.tool_calls
    ]


def _unwrapped(input: Any) -> Any:
    """Langfuse's `@observe` records a function's arguments as `args` and `kwargs`."""
    if isinstance(input, dict) and input.keys() == {"args", "kwargs"}:
        if not input["args"]:
            return input["kwargs"]
        if len(input["args"]) == 1 and not input["kwargs"]:
            return input["args"][0]
    return input


def _flattened(span: Span) -> list[Message]:
    messages: dict[int, Message] = defaultdict(dict)
    for key, value in span.attributes.items():
        if part := _FLAT_MESSAGE.fullmatch(key):
            messages[int(part[1])][part[2]] = value
    return [messages[at] for at in sorted(messages)]


def _last_turn(input: Any) -> Question | None:
    listed = input.get("messages", input.get("contents")) if isinstance(input, dict) else input
    messages = [m for m in map(_message, listed) if m] if isinstance(listed, list) else []
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    return Question(messages[asked[-1]]["content"], messages[: asked[-1]]) if asked else None


def _message(raw: Any) -> Message | None:
    """`None` for what is the agent's own: its system prompt, tool calls and their results."""
    if isinstance(raw, list) and len(raw) == 2:
        raw = {"role": raw[0], "content": raw[1]}
    if not isinstance(raw, dict):
        return None
    role = _ROLES.get(str(raw.get("role") or raw.get("type")).lower())
    content = raw.get("content") or raw.get("parts")
    if isinstance(content, list):
        content = "\n".join(filter(None, map(_text, content)))
    return (
        {"role": role, "content": content}
        if role and content and isinstance(content, str)
        else None
    )


def _text(part: Any) -> str | None:
    if isinstance(part, dict) and str(part.get("type", "text")).endswith("text"):
        part = part.get("text") or part.get("content")
    return part if isinstance(part, str) else None
