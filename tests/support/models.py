"""One small model behind five APIs, streamed or not. It counts its own calls and tokens.

It hands over if it can, then asks for the tool that the user names, and then answers.
"""

import json
import re
import struct
import threading
import zlib
from typing import NamedTuple

from support.provider import KEY
from support.server import Response, Server

ANSWER = ["Your order ", "is on ", "its way."]
RESULT = "A1 is shipped"
"""What every tool must return."""
ARGUMENTS = '{"order": "A1"}'
INPUT, CACHED, OUTPUT = 100, 40, 7


class Turn(NamedTuple):
    model: str
    id: str
    tool: str | None
    arguments: str

    @property
    def texts(self):
        return [] if self.tool else ANSWER

    @property
    def halves(self):
        return [self.arguments[:5], self.arguments[5:]] if self.tool else []


class Models(Server):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.trouble = lambda request, response: response
        self._lock = threading.Lock()
        self.environment = {
            "MODELS_URL": self.url,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "LITELLM_LOCAL_MODEL_COST_MAP": "true",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }
        keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_SECRET_ACCESS_KEY"]
        self.environment |= dict.fromkeys(keys, KEY) | {"AWS_ACCESS_KEY_ID": "AKIATEST"}

    @property
    def tokens(self):
        return self.calls * (INPUT + OUTPUT)

    def respond(self, request):
        path, text = request.path, request.body.decode(errors="replace")
        api = next((api for word, api in APIS.items() if word in path), None)
        if not api:
            return Response({})
        with self._lock:
            self.calls += 1
            id = f"call_{self.calls}"
        body, (whole, events) = request.json, api
        if handoff := re.search(r"transfer_to_\w+", json.dumps(body.get("tools"))):
            tool, arguments = handoff[0], "{}"
        else:
            named = RESULT not in text and re.search(r"Please (\w+)", text)
            tool, arguments = named[1] if named else None, ARGUMENTS
        turn = Turn(body.get("model", "gemini-2.5-flash"), id, tool, arguments)
        if "converse-stream" in path:
            kind, chunks = "application/vnd.amazon.eventstream", map(_amazon, events(turn, body))
        elif body.get("stream") or "streamGenerate" in path:
            kind, chunks = "text/event-stream", map(_event, events(turn, body))
        else:
            return self.trouble(request, Response(whole(turn)))
        return self.trouble(request, Response(chunks, headers={"content-type": kind}))


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _amazon(event):
    ((kind, payload),) = event.items()
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def _chat(turn):
    message = {"role": "assistant", "content": "".join(turn.texts) or None}
    if turn.tool:
        function = {"name": turn.tool, "arguments": turn.arguments}
        message["tool_calls"] = [{"id": turn.id, "type": "function", "function": function}]
    ending = "tool_calls" if turn.tool else "stop"
    return {
        "id": f"chat_{turn.id}",
        "object": "chat.completion",
        "created": 1,
        "model": turn.model,
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": INPUT,
            "completion_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "prompt_tokens_details": {"cached_tokens": CACHED},
        },
    }


def _chat_events(turn, body):
    whole = _chat(turn) | {"object": "chat.completion.chunk"}

    def chunk(delta, ending=None):
        return whole | {
            "choices": [{"index": 0, "delta": delta, "finish_reason": ending}],
            "usage": None,
        }

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"content": text}) for text in turn.texts)
    if turn.tool:
        function = {"name": turn.tool, "arguments": ""}
        yield chunk(
            {"tool_calls": [{"index": 0, "id": turn.id, "type": "function", "function": function}]}
        )
    for half in turn.halves:
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": half}}]})
    yield chunk({}, whole["choices"][0]["finish_reason"])
    if body.get("stream_options", {}).get("include_usage"):
        yield whole | {"choices": []}
    yield "[DONE]"


def _responses(turn):
    text = {"type": "output_text", "text": "".join(turn.texts), "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [text]}
    if turn.tool:
        item = {
            "type": "function_call",
            "call_id": turn.id,
            "name": turn.tool,
            "arguments": turn.arguments,
        }
    return {
        "id": f"resp_{turn.id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "error": None,
        "model": turn.model,
        "output": [item | {"id": f"item_{turn.id}", "status": "completed"}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT,
            "output_tokens": OUTPUT,
            "total_tokens": INPUT + OUTPUT,
            "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _responses_events(turn, body):
    whole = _responses(turn)
    item = whole["output"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0, "sequence_number": 0}
    yield {
        "type": "response.created",
        "response": whole | {"status": "in_progress", "output": [], "usage": None},
    }
    empty = {"arguments": ""} if turn.tool else {"content": []}
    yield {"type": "response.output_item.added", "item": item | empty, **place}
    for text in turn.texts:
        yield {"type": "response.output_text.delta", "delta": text, "logprobs": [], **place}
    for half in turn.halves:
        yield {"type": "response.function_call_arguments.delta", "delta": half, **place}
    yield {"type": "response.output_item.done", "item": item, **place}
    yield {"type": "response.completed", "response": whole}


def _messages(turn):
    block = {"type": "text", "text": "".join(turn.texts)}
    if turn.tool:
        block = {
            "type": "tool_use",
            "id": turn.id,
            "name": turn.tool,
            "input": json.loads(turn.arguments),
        }
    return {
        "id": f"msg_{turn.id}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": [block],
        "stop_reason": "tool_use" if turn.tool else "end_turn",
        "usage": {
            "input_tokens": INPUT - CACHED,
            "cache_read_input_tokens": CACHED,
            "output_tokens": OUTPUT,
        },
    }


def _messages_events(turn, body):
    whole = _messages(turn)
    start = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | start}
    empty = {"input": {}} if turn.tool else {"text": ""}
    yield {"type": "content_block_start", "index": 0, "content_block": whole["content"][0] | empty}
    deltas = [{"type": "text_delta", "text": text} for text in turn.texts]
    deltas += [{"type": "input_json_delta", "partial_json": half} for half in turn.halves]
    yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": 0}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT}}
    yield {"type": "message_stop"}


def _gemini(turn, text=None):
    part = {"text": text or "".join(turn.texts)}
    if turn.tool:
        part = {"functionCall": {"name": turn.tool, "args": json.loads(turn.arguments)}}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "modelVersion": turn.model,
        "usageMetadata": {
            "promptTokenCount": INPUT,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": OUTPUT - 2,
            "thoughtsTokenCount": 2,
            "totalTokenCount": INPUT + OUTPUT,
        },
    }


def _gemini_events(turn, body):
    for text in turn.texts[:-1]:
        yield {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}
    yield _gemini(turn, ANSWER[-1])


def _converse(turn):
    block = {"text": "".join(turn.texts)}
    if turn.tool:
        block = {
            "toolUse": {
                "toolUseId": turn.id,
                "name": turn.tool,
                "input": json.loads(turn.arguments),
            }
        }
    return {
        "output": {"message": {"role": "assistant", "content": [block]}},
        "stopReason": "tool_use" if turn.tool else "end_turn",
        "usage": {
            "inputTokens": INPUT - CACHED,
            "cacheReadInputTokens": CACHED,
            "outputTokens": OUTPUT,
            "totalTokens": INPUT + OUTPUT,
        },
        "metrics": {"latencyMs": 1},
    }


def _converse_events(turn, body):
    whole, first = _converse(turn), {"contentBlockIndex": 0}
    yield {"messageStart": {"role": "assistant"}}
    if turn.tool:
        yield {
            "contentBlockStart": first
            | {"start": {"toolUse": {"toolUseId": turn.id, "name": turn.tool}}}
        }
    deltas = [{"text": text} for text in turn.texts] + [
        {"toolUse": {"input": h}} for h in turn.halves
    ]
    yield from ({"contentBlockDelta": first | {"delta": delta}} for delta in deltas)
    yield {"contentBlockStop": first}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


APIS = {
    "/chat/completions": (_chat, _chat_events),
    "/responses": (_responses, _responses_events),
    "/messages": (_messages, _messages_events),
    "enerateContent": (_gemini, _gemini_events),
    "/converse": (_converse, _converse_events),
}
