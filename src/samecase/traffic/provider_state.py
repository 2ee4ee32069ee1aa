"""Whether the reply to a request depends on more than the request."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samecase.traffic.capture.requests import Request

_WORK_AT_THE_PROVIDER = (
    *("store", "background", "conversation", "previous_response_id", "thread", "container"),
    *("mcp_servers", "web_search_options", "enable_search", "search_parameters", "data_sources"),
    *("plugins", "promptVariables", "prompt_id", "preset"),
)
_PLAIN_SETTINGS = frozenset(
    """
    model stream stream_options temperature top_p top_k min_p seed n stop stop_sequences max_tokens
    max_completion_tokens max_output_tokens presence_penalty frequency_penalty repetition_penalty
    logit_bias logprobs top_logprobs response_format text tools tool_choice parallel_tool_calls
    functions function_call max_tool_calls reasoning reasoning_effort thinking thinking_budget
    enable_thinking chat_template_kwargs verbosity output_config output_format prediction modalities
    include truncation store user metadata safety_identifier prompt_cache_key
    prompt_cache_retention cache_control service_tier speed inference_geo context_management
    anthropic_version anthropic_beta encoding_format dimensions usage provider session_id
    generationConfig generation_config safetySettings toolConfig labels inferenceConfig
    additionalModelRequestFields options format think keep_alive raw
    """.split()  # noqa: SIM905
)
# Beside `function` and `custom`, the providers define tools that the agent must run itself.
_OWN_TOOLS = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|computer|memory)(_\w+)?"
)
_OWN_TOOL_KEYS = {"name", "functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
_MODELS_WITH_STATE = re.compile(r"(?<![a-z])search|deep-research|sonar|:online|compound|@preset/")


def is_always_live(request: "Request") -> bool:
    """Its reply depends on the provider's tools or state, or it changes that state."""
    params = request.params
    tools = params.get("tools") or (params.get("toolConfig") or {}).get("tools") or ()
    names_a_stored_prompt = isinstance(request.prompt, dict) or "prompt" in params
    return (
        any(params.get(key) for key in _WORK_AT_THE_PROVIDER)
        or not all(map(_runs_here, tools))
        or names_a_stored_prompt
        or bool(_MODELS_WITH_STATE.search(request.model or ""))
    )


def has_unknown_settings(request: "Request") -> bool:
    """One may name something at the provider, which can change between two checks."""
    return any(value for key, value in request.params.items() if key not in _PLAIN_SETTINGS)


def _runs_here(tool: object) -> bool:
    if not isinstance(tool, dict):
        return False
    if "type" in tool:
        return bool(_OWN_TOOLS.fullmatch(str(tool["type"])))
    return "name" in tool or tool.keys() <= _OWN_TOOL_KEYS
