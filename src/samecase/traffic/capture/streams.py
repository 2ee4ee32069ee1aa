"""Joins the events of each API's stream into the reply that it would give without streaming."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from samecase.content import decoded
from samecase.traffic.capture.replies import NoReply
from samecase.traffic.endings import is_said

Json = dict[str, Any]
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_SAYING_NOTHING = {"index", "delta", "role", "finish_reason", "logprobs", "reasoning_content"}


class Joined(NamedTuple):
    document: Json
    is_finished: bool
    first_text: int | None
    """The number of the first event with text for the user."""


def join(events: list[Json]) -> Joined:
    for event in events:
        kind = str(event.get("type"))
        if "choices" in event:
            return _chat(events)
        if kind.startswith("response."):
            return _responses(events)
        if kind == "message_start":
            return _anthropic(events)
        if "candidates" in event or "usageMetadata" in event:
            return _gemini(events)
        if "messageStart" in event:
            return _bedrock(events)
        if "done" in event:
            return _ollama(events)
    raise NoReply("its events are of no known API")


def _first(events: list[Json], has_text: Callable[[Json], object]) -> int | None:
    return next((at for at, event in enumerate(events) if has_text(event)), None)


def _chat(events: list[Json]) -> Joined:
    texts, ending, first_text = [], None, None
    refusals: list[str] = []
    parts: set[str] = set()
    calls: list[Json] = []
    by_index: dict[object, Json] = {}
    document: Json = {}
    for at, event in enumerate(events):
        if event.get("usage") or not document.get("model"):
            document = event
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            ending = choice["finish_reason"] if is_said(choice.get("finish_reason")) else ending
            parts |= delta.keys() | choice.keys()
            refusals += filter(None, [delta.get("refusal")])
            if (text := delta.get("content") or choice.get("text")) and not choice.get("index"):
                texts.append(text)
                first_text = at if first_text is None else first_text
            older = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
            for part in delta.get("tool_calls") or older:
                call = by_index.get(index := (choice.get("index"), part.get("index")))
                function = part.get("function") or {}
                if not call or _starts_another(call, part.get("id"), function):
                    call = by_index[index] = {"id": part.get("id") or None, "name": ""}
                    calls.append(call)
                call["name"] = call["name"] or function.get("name") or ""
                call["arguments"] = call.get("arguments", "") + (function.get("arguments") or "")
                if function.keys() - {"name", "arguments"} and "arguments" not in function:
                    raise ValueError("a tool call has a part that samecase does not know")
    if not all(call["name"] for call in calls):
        raise ValueError("a tool call has no name")
    if not (texts or calls or refusals or "content" in parts) and parts - _SAYING_NOTHING:
        raise ValueError("its events have no known part")
    message = {"role": "assistant", "content": texts, "tool_calls": calls, "refusal": refusals}
    choice = {"message": message, "finish_reason": ending}
    return Joined(document | {"choices": [choice]}, bool(ending), first_text)


def _starts_another(call: Json, id: object, function: Json) -> bool:
    """Some servers give every call the index 0, and some of those no id either."""
    if id and call["id"]:
        return bool(id != call["id"])
    name, is_complete = function.get("name"), isinstance(decoded(call["arguments"]), dict)
    return bool(name and call["name"]) and (name != call["name"] or is_complete)


def _responses(events: list[Json]) -> Joined:
    def is_text(event: Json) -> bool:
        return event.get("type") == "response.output_text.delta"

    document: Json = next(
        (event["response"] for event in reversed(events) if "response" in event), {}
    )
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    output = document.get("output") or items or [e["delta"] for e in events if is_text(e)]
    is_finished = document.get("status") not in (None, "queued", "in_progress")
    return Joined(document | {"output": output}, is_finished, _first(events, is_text))


def _anthropic(events: list[Json]) -> Joined:
    document: Json = {}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
    is_finished = False
    for event in events:
        match event.get("type"):
            case "content_block_delta":
                if key := _DELTAS.get(event["delta"]["type"]):
                    pieces[event["index"], key].append(event["delta"][key])
            case "message_start":
                document = dict(event["message"])
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "message_delta":
                counts = {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
                is_whole = "output_tokens" in counts
                document["usage"] = (document.get("usage") or {}) | counts if is_whole else None
                document["stop_reason"] = (event.get("delta") or {}).get("stop_reason")
                is_finished = True
    for (index, key), texts in pieces.items():
        blocks[index]["input" if key == "partial_json" else key] = "".join(texts)
    # The first event counts only the input, so a stream that ends early has unknown tokens.
    document |= {"content": list(blocks.values())} | ({} if is_finished else {"usage": None})
    return Joined(document, is_finished, _first(events, lambda e: e.get("delta", {}).get("text")))


def _gemini(events: list[Json]) -> Joined:
    def parts(event: Json) -> list[Json]:
        candidates = event.get("candidates") or ()
        return [part for one in candidates for part in one.get("content", {}).get("parts") or ()]

    def has_text(event: Json) -> bool:
        return any(part.get("text") and not part.get("thought") for part in parts(event))

    document = {key: value for event in events for key, value in event.items()}
    reasons = (one.get("finishReason") for event in events for one in event.get("candidates") or ())
    ending = next(filter(None, reasons), None)
    is_finished = bool(ending or document.get("promptFeedback", {}).get("blockReason"))
    content = {"role": "model", "parts": [part for event in events for part in parts(event)]}
    last: Json = next(iter(document.get("candidates") or ()), {})
    document["candidates"] = [last | {"content": content, "finishReason": ending}]
    return Joined(document, is_finished, _first(events, has_text))


def _bedrock(events: list[Json]) -> Joined:
    def text_of(event: Json) -> Any:
        return event.get("contentBlockDelta", {}).get("delta", {}).get("text")

    document: Json = {}
    calls: dict[int, Json] = {}
    for event in events:
        document |= event.get("metadata", {}) | event.get("messageStop", {})
        if (block := event.get("contentBlockStart")) and "toolUse" in block["start"]:
            calls[block["contentBlockIndex"]] = block["start"]["toolUse"] | {"input": ""}
        elif (block := event.get("contentBlockDelta")) and "toolUse" in block["delta"]:
            calls[block["contentBlockIndex"]]["input"] += block["delta"]["toolUse"]["input"]
    content = [*filter(None, map(text_of, events)), *({"toolUse": call} for call in calls.values())]
    document["output"] = {"message": {"role": "assistant", "content": content}}
    is_finished = any("messageStop" in event for event in events)
    return Joined(document, is_finished, _first(events, text_of))


def _ollama(events: list[Json]) -> Joined:
    def text_of(event: Json) -> Any:
        return event.get("message", {}).get("content") or event.get("response")

    calls = [call for event in events for call in event.get("message", {}).get("tool_calls") or ()]
    texts = list(filter(None, map(text_of, events)))
    message = {"role": "assistant", "content": texts, "tool_calls": calls}
    is_finished = bool(events[-1].get("done"))
    return Joined(events[-1] | {"message": message}, is_finished, _first(events, text_of))
