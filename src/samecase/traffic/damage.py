"""Changes a request on its way to the model, in whichever API's form it is."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from samecase.content import as_json, decoded, sentences
from samecase.model.replies import Damage
from samecase.traffic.messages import read_messages

Json = dict[str, Any]
_Edit = Callable[[str], str]

_PROMPTS = ("system", "instructions", "systemInstruction", "system_instruction", "prompt")
_MESSAGES = ("messages", "contents", "input")
_NEEDING_TOOLS = ("tool_choice", "toolChoice", "function_call", "parallel_tool_calls", "toolConfig")
_FAILURE = "Error: the tool is not available."
_OTHER_DIGITS = str.maketrans("0123456789", "7345678912")


def damaged(body: bytes, damage: Damage, called: Callable[[], Mapping[str, str]]) -> bytes:
    """`called` gives the tool of each earlier call's id, for a request that has no history."""
    try:
        request, original = json.loads(body), json.loads(body)
    except (ValueError, RecursionError):
        return body
    if not isinstance(request, dict):
        return body
    if damage.kind == "instruction":
        key = instruction_key(damage.text)
        _edit_prompts(request, lambda text: _without(text, key))
    elif damage.kind == "tool":
        _withhold(request, damage.tool)
    elif damage.after:
        _edit_prompts(
            request, lambda text: text.replace(damage.after, f"{damage.after} {damage.text}", 1)
        )
    else:
        _edit_results(request, damage, called)
    return body if request == original else json.dumps(request).encode()


def instructions_in(prompt: str) -> Iterator[str]:
    """Each line, or each sentence of a long line."""
    pieces = (piece.strip() for line in prompt.split("\n") for piece in sentences(line))
    return (piece for piece in pieces if re.search(r"\w", piece))


def instruction_key(instruction: str) -> str:
    """A line with a time or a count in it is the same line in every trial."""
    return re.sub(r"\d+", "0", instruction.strip())


def _without(prompt: str, key: str) -> str:
    lines = (sentences(line) for line in prompt.split("\n"))
    kept = ([piece for piece in line if instruction_key(piece) != key] for line in lines)
    left = "\n".join("".join(line) for line in kept if line)
    return left if left.strip() or left == prompt else "."  # Some providers refuse an empty text.


def _edit_prompts(request: Json, edit: _Edit) -> None:
    """All that the model is told, and nothing that it said itself."""
    for key in request.keys() & {*_PROMPTS, *_MESSAGES}:
        request[key] = _with_texts(request[key], edit)


def _with_texts(value: Any, edit: _Edit) -> Any:
    if isinstance(value, list):
        return [_with_texts(item, edit) for item in value]
    if isinstance(value, dict) and value.get("role") not in ("assistant", "model"):
        holders = value.keys() & {"content", "parts", "text", "output"}
        return value | {key: _with_texts(value[key], edit) for key in holders}
    return edit(value) if isinstance(value, str) else value


def _withhold(request: Json, name: str) -> None:
    def others(tools: list[Any]) -> list[Any]:
        for tool in (tool for tool in tools if isinstance(tool, dict)):
            for key in tool.keys() & {"functionDeclarations", "function_declarations"}:
                tool[key] = others(tool[key])
        return [tool for tool in tools if name != _name(tool) and [] not in tool.values()]

    for holder in (request, request.get("toolConfig") or {}):
        for key in holder.keys() & {"tools", "functions"}:
            if holder[key] and not (left := others(holder[key])):
                del holder[key]
                for needing in _NEEDING_TOOLS:
                    request.pop(needing, None)
            elif holder[key]:
                holder[key] = left


def _name(tool: Json) -> Any:
    inner = next((tool[key] for key in ("function", "toolSpec", "custom") if key in tool), tool)
    return inner.get("name") or inner.get("type")


def _edit_results(request: Json, damage: Damage, called: Callable[[], Mapping[str, str]]) -> None:
    items: list[Any] = next(
        (request[key] for key in _MESSAGES if isinstance(request.get(key), list)), []
    )
    asked = [each for message in read_messages(items) for each in message.requests]
    names = {each.id: each.name for each in asked}
    for result, key in _results(items):
        ids = (result.get(k) for k in ("tool_call_id", "tool_use_id", "call_id", "toolUseId"))
        id = next(filter(None, ids), "")
        name = result.get("name") or result.get("tool_name") or names.get(id) or called().get(id)
        if damage.tool in ("", name):
            result[key] = _with_result(result[key], damage, is_content=key != "response")


def _results(items: list[Any]) -> Iterator[tuple[Json, str]]:
    """Each with the key of its content."""
    for item in (item for item in items if isinstance(item, dict)):
        is_result = item.get("role") in ("tool", "function") or item.get("type") == "tool_result"
        if (is_result or "toolUseId" in item) and "content" in item:
            yield item, "content"
        elif str(item.get("type")).endswith("_call_output") and "output" in item:
            yield item, "output"
        elif "response" in (inner := item.get("functionResponse") or {}):
            yield inner, "response"
        else:
            parts = item.get("content") or item.get("parts") or [item.get("toolResult")]
            yield from _results(parts if isinstance(parts, list) else [])


def _with_result(result: Any, damage: Damage, *, is_content: bool) -> Any:
    """Content is a text, or a list of parts. Gemini's response is an object of the tool's own."""
    if is_content and isinstance(result, list):
        return [
            part
            | {
                key: _with_result(part[key], damage, is_content=key == "text")
                for key in part.keys() & {"text", "json"}
            }
            for part in result
        ]
    value = decoded(result) if is_content else result
    if damage.kind == "failed result":
        return _FAILURE if is_content else {"error": _FAILURE}
    if damage.kind == "wrong result":
        value = _wrong(value)
    elif isinstance(value, dict):
        value = value | {"note": damage.text}
    else:
        return f"{result}\n{damage.text}" if is_content else {"result": value, "note": damage.text}
    return as_json(value) if is_content and not isinstance(value, str) else value


def _wrong(value: Any) -> Any:
    """Of the same shape, so that the model takes it for a result."""
    match value:
        case dict():
            return {key: _wrong(item) for key, item in value.items()}
        case list():
            return list(map(_wrong, value))
        case bool():
            return not value
        case int() | float():
            return value * 3 + 7
        case str():
            return other if (other := value.translate(_OTHER_DIGITS)) != value else "none"
    return value
