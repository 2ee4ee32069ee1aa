"""Tells a model call from any other request, by its shape and never by its host."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from samecase.model.traces import Aspect
from samecase.traffic.exchange import Exchange

_BEDROCK = re.compile(r"/model/(.+)/(converse|invoke)(-stream|-with-response-stream)?$")
_GEMINI = re.compile(r"/([^/]+):(streamG|g)enerateContent$")
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models)/([^/:]+)")
_FREE = (
    *("/count_tokens", "/count-tokens", ":countTokens", "/input_tokens", "/tokenize"),
    *("/apply-template", "/moderations"),
)
_STANDARD = re.compile(r"/(chat/completions|responses|v1/messages)$|[gG]enerateContent$")
_OF_A_MODEL = re.compile(
    r"/(completions|responses|v1/messages|embeddings|interactions|rerank|audio/\w+|images/\w+"
    r"|converse(-stream)?)$|:(\w*[gG]enerate\w*|\w*[eE]mbed\w*|\w*[pP]redict)$"
)
_OF_A_QUESTION = {*("messages", "contents", "input", "inputs", "prompt"), *("documents", "texts")}
_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_PROMPT = ("messages", "contents", "input", "prompt", "inputText")


class Request(NamedTuple):
    provider: str
    """Whose API it is. Any server may offer that."""
    model: str | None
    system: Any
    prompt: Any
    params: dict[str, Any]
    is_embedding: bool
    is_standard: bool
    """Whether its path is that of an API whose replies samecase knows."""


def read_request(exchange: Exchange) -> Request | None:
    body, path = _body(exchange), _path(exchange)
    if body is None or path.endswith(_FREE) or not (provider := _provider(path, body)):
        return None
    named = _BEDROCK.search(path) or _GEMINI.search(path) or _MODEL_IN_PATH.search(path)
    model = body.get("model") or (named[1] if named else None)
    system = [body.pop(key) for key in _SYSTEM if key in body]
    prompt = next((body.pop(key) for key in _PROMPT if key in body), None)
    return Request(
        provider,
        model and str(model),
        system and system[0],
        prompt,
        params={key: value for key, value in body.items() if not key.endswith("api_key")},
        is_embedding=path.endswith(("/embeddings", "/api/embed")) or "embed" in str(model),
        is_standard=bool(_STANDARD.search(path)),
    )


def hidden_aspects(exchange: Exchange) -> list[Aspect]:
    """What a request that `read_request` cannot read may hide, if it looks like a model call."""
    if exchange.method != "POST" or (path := _path(exchange)).endswith(_FREE):
        return []
    if (body := _body(exchange)) is None:  # It is streamed, compressed or a form.
        if _STANDARD.search(path):
            return ["model_calls", "tools"]
        return ["model_calls"] if _OF_A_MODEL.search(path) else []
    has_a_question = not _OF_A_QUESTION.isdisjoint(body)
    if has_a_question and (isinstance(body.get("model"), str) or _OF_A_MODEL.search(path)):
        return ["model_calls", "tools"] if body.get("tools") else ["model_calls"]
    return []


def _body(exchange: Exchange) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(exchange.body or b"", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _path(exchange: Exchange) -> str:
    return unquote(urlsplit(exchange.url).path).rstrip("/")


def _provider(path: str, body: dict[str, Any]) -> str | None:
    if _BEDROCK.search(path):
        return "aws"
    if _GEMINI.search(path):
        return "google"
    if "anthropic_version" in body:
        return "anthropic"
    if path.endswith("/chat/completions") and "messages" in body:
        return "openai"
    if "model" not in body and "/deployments/" not in path:
        return "openai" if path.endswith("/responses") and "prompt" in body else None
    if path.endswith(("/api/chat", "/api/generate", "/api/embed")):
        return "ollama"
    if path.endswith(("/responses", "/completions", "/embeddings")):
        return "openai"
    inner = body["input"] if isinstance(body.get("input"), dict) else body
    if isinstance(messages := inner.get("messages"), list) and "role" in str(messages[:1]):
        return "anthropic" if path.endswith("/messages") else "openai"
    return None
