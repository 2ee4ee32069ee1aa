"""When two requests are identical, and which must always be sent."""

import re
from hashlib import sha256
from typing import TYPE_CHECKING

from samecase.traffic import Exchange

if TYPE_CHECKING:
    from samecase.tracing.capture import ModelCall

# Any other header may change the reply, as a gateway's choice of model does.
_NO_PART_OF_IT = re.compile(
    r"host|connection|content-length|accept-encoding|user-agent|date|cookie|idempotency-key|"
    r"traceparent|tracestate|baggage|b3|sentry-trace|langsmith-trace|x-(stainless|b3|datadog)-.*|"
    r"(x-)?(ms-)?(client-)?request-id|amz-sdk-.*|x-amz-(date|content-sha256|security-token)|"
    r"x-amzn-trace-id|x-goog-api-client|x-server-timeout"
)
_AWS_KEY = re.compile(
    r"Credential=([^/]+)/"
)  # The rest of that header is a new signature each time.
_WORK_AT_THE_PROVIDER = (
    *("store", "background", "conversation", "previous_response_id", "container", "mcp_servers"),
    *("web_search_options", "enable_search", "search_parameters", "data_sources", "plugins"),
    "promptVariables",
)
_OWN_TOOLS = ("function", "custom")
_OWN_TOOL_KEYS = {"name", "functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
_SEARCHES = re.compile(r"search|sonar|:online|compound")


def identity(exchange: Exchange, salt: str) -> str:
    """The credential is among the headers, so it is kept only as part of this salted hash."""
    parts = [salt, exchange.method, exchange.url]
    for name, value in sorted(exchange.request_headers.items()):
        if not _NO_PART_OF_IT.fullmatch(name):
            parts += [name, key[1] if (key := _AWS_KEY.search(value)) else value]
    head = "\n".join(parts).encode(errors="replace")
    return sha256(b"%b\n\n%b" % (head, exchange.body or b"")).hexdigest()


def is_always_live(call: "ModelCall") -> bool:
    """Its reply depends on the provider's tools or state, or it changes that state."""
    request, params = call.request, call.request.params
    tools = params.get("tools") or (params.get("toolConfig") or {}).get("tools") or ()
    names_a_stored_prompt = isinstance(request.prompt, dict) or "prompt" in params
    return (
        any(params.get(key) for key in _WORK_AT_THE_PROVIDER)
        or not all(map(_runs_here, tools))
        or names_a_stored_prompt
        or bool(_SEARCHES.search(request.model or ""))
    )


def _runs_here(tool: object) -> bool:
    if not isinstance(tool, dict):
        return False
    if "type" in tool:
        return tool["type"] in _OWN_TOOLS
    return "name" in tool or tool.keys() <= _OWN_TOOL_KEYS
