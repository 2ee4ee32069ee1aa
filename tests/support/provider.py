"""Stands in for Anthropic's Messages API and OpenAI's Chat Completions, for the real clients."""

import json
import time
from typing import NamedTuple

from samecase.evaluators.judges.form import TRIAL
from support.server import Response, Server

KEY = "sk-test-0123456789abcdef"


class Reply(NamedTuple):
    text: str = ""
    arguments: dict | None = None
    """Calls the request's first tool with these."""
    stop: str = "end"
    delay: float = 0.0


def failure(status, **headers):
    body = {"type": "error", "error": {"type": "api_error", "message": f"status {status}"}}
    return Response(body, status, {name.replace("_", "-"): v for name, v in headers.items()})


class Provider(Server):
    """Set `script` to a function of the request's JSON, or `play` a list of replies."""

    def __init__(self):
        super().__init__()
        self.script = lambda body: Reply("hello")
        self.hides_trials = True
        """Whether the request with which a judge is tried stays out of the script and the list."""
        self.environment = {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
        }

    def play(self, *replies):
        left = list(replies)
        self.script = lambda body: left.pop(0) if len(left) > 1 else left[0]

    def respond(self, request):
        if self.hides_trials and TRIAL in json.dumps(request.json):
            self.requests.remove(request)
            return failure(401)
        reply = self.script(request.json)
        if not isinstance(reply, Reply):
            return reply
        time.sleep(reply.delay)
        speak = _anthropic if request.path.startswith("/v1/messages") else _openai
        return Response(speak(request.json, reply))


def _anthropic(request, reply):
    content = [{"type": "text", "text": reply.text}] * bool(reply.text)
    if reply.arguments is not None:
        name = request["tools"][0]["name"]
        content.append(
            {"type": "tool_use", "id": "toolu_1", "name": name, "input": reply.arguments}
        )
    ending = "end_turn" if reply.arguments is None else "tool_use"
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": {"end": ending, "length": "max_tokens", "refusal": "refusal"}[reply.stop],
        "usage": {
            "input_tokens": 300,
            "output_tokens": 50,
            "cache_read_input_tokens": 600,
            "cache_creation_input_tokens": 100,
        },
    }


def _openai(request, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.arguments is not None:
        name, arguments = request["tools"][0]["function"]["name"], json.dumps(reply.arguments)
        call = {
            "id": "call_1",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        message["tool_calls"] = [call]
    if reply.stop == "refusal":
        message |= {"content": None, "refusal": reply.text}
    ending = "length" if reply.stop == "length" else "tool_calls" if reply.arguments else "stop"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": 900,
            "completion_tokens": 50,
            "total_tokens": 950,
            "prompt_tokens_details": {"cached_tokens": 600},
        },
    }
