"""Reads messages in any provider's or convention's form, by the shape of their parts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samecase.content import decoded, each
from samecase.model import Usage

Json = dict[str, Any]

_ROLES = {"model": "assistant", "human": "user", "ai": "assistant"}
_REQUESTS = {"tool_use", "tool_call", "tool-call", "mcp_tool_use", "mcp_approval_request"}
_NAMED = {"function_call", "custom_tool_call", "tool_use"}
_RESULTS = {"tool_result", "tool-result", "mcp_tool_result", "tool_call_response"}
# These differ in every trial, and mean nothing to a reader.
_OPAQUE = {"id", "signature", "thoughtSignature", "encrypted_content"}


class ToolRequest(NamedTuple):
    id: str | None
    name: str
    arguments: Any
    is_hosted: bool = False
    """Whether it is one of the provider's own tools, such as its web search."""


class ToolResult(NamedTuple):
    id: str | None
    name: str | None
    content: Any
    is_error: bool | None = None
    """`None` if nothing says."""


@dataclass
class Message:
    role: str
    content: list[Any] = field(default_factory=list)
    requests: list[ToolRequest] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)


def read_messages(raw: Any, role: str = "user") -> list[Message]:
    """`role` is that of a plain text, or of a part that stands outside any message."""
    messages = []
    for item in each(raw) if raw else ():
        is_message = isinstance(item, dict) and (
            not item.keys().isdisjoint(("role", "parts")) or item.get("type") == "message"
        )
        said = str(item.get("role") or role) if is_message else role
        message = Message(_ROLES.get(said, said))
        if is_message and said in ("tool", "function") and not _has_results(item):
            content = _result_content(item.get("content"))
            message.results.append(ToolResult(item.get("tool_call_id"), _name(item), content))
        else:
            for part in _parts(item) if is_message else [item]:
                _add(message, part)
        if message.requests:
            message.role = "assistant"
        messages.append(message)
    return messages


def shown(messages: list[Message]) -> list[Json]:
    """In the form that every model call of a trace has. Ids are left out."""
    listed: list[Json] = []
    for message in messages:
        listed += [{"role": "tool", "content": result.content} for result in message.results]
        if message.content or message.requests or not message.results:
            listed.append({"role": message.role, "content": _joined(message.content)})
        if message.requests:
            calls = [{"name": call.name, "arguments": call.arguments} for call in message.requests]
            listed[-1]["tool_calls"] = calls
    return listed


def as_one(messages: list[Message]) -> Message:
    """A reply may come as several items."""
    reply = Message("assistant")
    for message in messages:
        reply.content += message.content
        reply.requests += message.requests
        reply.results += message.results
    return reply


def _parts(message: Json) -> list[Any]:
    content = message.get("content") or message.get("parts") or message.get("refusal") or []
    older = [{"function": call}] if (call := message.get("function_call")) else []
    return [*each(content), *(message.get("tool_calls") or ()), *older]


def _has_results(message: Json) -> bool:
    return any(isinstance(part, dict) and part.get("type") in _RESULTS for part in _parts(message))


def _add(message: Message, part: Any) -> None:
    if not isinstance(part, dict):
        message.content.append(part)
    elif request := _request(part):
        message.requests.append(request)
        if part.get("type") == "mcp_call":  # The provider has made the call already.
            content = part.get("error") or decoded(part.get("output"))
            message.results.append(ToolResult(request.id, None, content, bool(part.get("error"))))
    elif result := _result(part):
        message.results.append(result)
    elif (text := _text(part)) is not None:
        message.content.append(text)
    else:
        message.content.append({key: value for key, value in part.items() if key not in _OPAQUE})


def _text(part: Json) -> str | None:
    is_text = str(part.get("type", "text")).endswith("text") and not part.get("thought")
    text = part.get("text", part.get("content"))
    return text if is_text and isinstance(text, str) else None


def _request(part: Json) -> ToolRequest | None:
    kind = str(part.get("type"))
    call = _first(part, "function", "custom", "toolUse", "functionCall", "function_call")
    is_plain = "name" in part and not part.keys().isdisjoint(("args", "arguments"))
    if not isinstance(call, dict):
        if not (is_plain or kind in _REQUESTS or kind.endswith(("_call", "_tool_use"))):
            return None
        call = part
    id = _first(part, "call_id", "toolCallId", "id") or _first(call, "toolUseId", "id")
    arguments = decoded(_first(call, "arguments", "args", "input", "action"))
    is_hosted = kind == "server_tool_use" or not (_name(call) or "call_id" in part)
    name = _name(call) or kind.removesuffix("_call")
    if not _name(call) and (kind in _NAMED or call is not part):
        raise TypeError("a tool call has no name")
    return ToolRequest(id, name, {} if arguments in (None, "") else arguments, is_hosted)


def _result(part: Json) -> ToolResult | None:
    kind = str(part.get("type"))
    result = _first(part, "toolResult", "functionResponse", "function_response")
    if not isinstance(result, dict):
        if not (kind in _RESULTS or kind.endswith("_call_output")):
            return None
        result = part
    id = _first(result, "call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
    content = _result_content(_first(result, "content", "output", "response", "result"))
    flags = {"error": True, "success": False}
    is_error = result.get("is_error", flags.get(str(result.get("status"))))
    return ToolResult(id, _name(result), content, is_error)


def _result_content(content: Any) -> Any:
    if isinstance(content, list) and content and all(isinstance(part, dict) for part in content):
        parts = [part["json"] if part.keys() == {"json"} else _text(part) for part in content]
        if None not in parts:
            content = parts[0] if len(parts) == 1 else _joined(parts)
    return decoded(content)


def _joined(parts: list[Any]) -> Any:
    return "".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _name(part: Json) -> str | None:
    name = _first(part, "name", "toolName", "tool_name")
    return str(name) if name else None


def _first(part: Json, *keys: str) -> Any:
    for key in keys:
        if (value := part.get(key)) is not None:
            return value
    return None


@dataclass
class ToolUse:
    """What one model call shows about tools."""

    requests: list[ToolRequest] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    """All that were sent to the model."""
    new_results: list[ToolResult] = field(default_factory=list)
    """Those since its last request."""
    offered: dict[str, str] = field(default_factory=dict)
    """The description of each tool that it could choose."""
    forced: str | None = None
    """The tool that it had to ask for, as is done to get a structured answer."""

    def read_prompt(self, messages: list[Message]) -> None:
        for message in messages:
            self.results += message.results
            self.new_results = [] if message.requests else self.new_results + message.results

    def read_reply(self, reply: Message) -> None:
        self.requests = reply.requests
        self.results += reply.results

    def read_params(self, params: Json) -> None:
        config = params.get("toolConfig") or {}
        tools = params.get("tools") or params.get("functions") or config.get("tools") or ()
        for tool in filter(lambda tool: isinstance(tool, dict), tools):
            listed = _first(tool, "functionDeclarations", "function_declarations")
            for one in listed or [_first(tool, "function", "toolSpec", "custom") or tool]:
                self.offered[_name(one) or str(one.get("type"))] = str(one.get("description"))
        choice = params.get("tool_choice") or config.get("toolChoice")
        if isinstance(choice, dict):
            self.forced = _name(_first(choice, "function", "tool") or choice)
        elif choice in self.offered:
            self.forced = choice


def openai_usage(counts: dict[str, Any]) -> Usage | None:
    """In the form of Chat Completions or of Responses. Some servers send zeros for "unknown"."""
    input = counts.get("prompt_tokens") or counts.get("input_tokens") or 0
    output = counts.get("completion_tokens") or counts.get("output_tokens") or 0
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details") or {}
    read = details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0
    written = details.get("cache_write_tokens") or counts.get("cache_creation_input_tokens") or 0
    if not (input or output):
        return None
    # Some servers count the model's reasoning in the total alone.
    output = max(output, (counts.get("total_tokens") or 0) - input) if input >= read else output
    return Usage.from_inclusive(int(input), int(output), int(read), int(written))
