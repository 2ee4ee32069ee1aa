"""Turns LangChain's and LangGraph's callbacks into spans, with no change to the agent."""

import re
import time
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import config as runnable_config  # It may be half imported.
from msgspec.structs import replace
from pydantic_core import PydanticUndefined

from samecase.content import decoded, each, encodable, observed
from samecase.errors import describe
from samecase.model import Span, SpanKind, Usage
from samecase.model.traces import DEFAULTS, ROLE, SERVICE_TIER
from samecase.tracing import known_tools
from samecase.tracing.recorder import (
    Recorder,
    current_span_id,
    new_span_id,
    recorder_for_work,
)
from samecase.tracing.tree import HELD
from samecase.traffic.messages import Message, ToolRequest, ToolResult, ToolUse

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
# LangGraph steers with exceptions; they are no failures.
_CONTROL_FLOW = "GraphBubbleUp"
_HANDOFF = re.compile(r"transfer_(back_)?to|hand_?off|delegate", re.IGNORECASE)


def register(tracers: Any) -> None:
    """Adds the handler to every run, on every thread. `tracers` is LangChain's hook module."""
    handler = ContextVar("samecase_langchain", default=_Handler())  # noqa: B039
    tracers.register_configure_hook(handler, inheritable=True)


class _Handler(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        # By run id, for threads that carry LangChain's config but not the trial's context.
        self._recorders: dict[UUID | None, Recorder] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        metadata = run.get("metadata") or {}
        is_node = any(tag.startswith("graph:step:") for tag in run.get("tags") or ())
        if span := self._start("node" if is_node else "step", serialized, inputs, run):
            if is_node:
                span.attributes = {"graph.step": metadata.get("langgraph_step")}
            elif self._is_edge(run):
                span.kind = "edge"
            else:
                span.attributes = {"langchain": True}

    def _is_edge(self, run: dict[str, Any]) -> bool:
        """A node runs as a sequence: its function, its writes, and then its conditional edges."""
        parent = self._recorders[run["run_id"]].langchain_spans.get(run.get("parent_run_id"))
        steps = [tag for tag in run.get("tags") or () if tag.startswith("seq:step:")]
        if not (parent and parent.kind == "node" and steps):
            return False
        return int(steps[-1].removeprefix("seq:step:")) > 2

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        if use := self._start_model(serialized, messages[0], run):
            for message in messages[0]:
                results = [_result(message)] if isinstance(message, ToolMessage) else []
                use.read_prompt([Message(message.type, [], _requests(message), results)])

    def on_llm_start(self, serialized: Any, prompts: Any, **run: Any) -> None:
        self._start_model(serialized, prompts[0], run)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        arguments = run.get("inputs")
        if span := self._start(
            "tool", serialized, input_str if arguments is None else arguments, run
        ):
            given = arguments or {}
            defaults = {k: v for k, v in _defaults(span.name).items() if k not in given}
            known = {"gen_ai.tool.call.id": run.get("tool_call_id"), DEFAULTS: defaults}
            span.attributes = {key: value for key, value in known.items() if value}

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        self._start("retrieval", serialized, query, run)

    def on_chain_end(self, outputs: Any, **run: Any) -> None:
        self._end(run, outputs)

    def on_retriever_end(self, documents: Any, **run: Any) -> None:
        self._end(run, documents)

    def on_tool_end(self, output: Any, **run: Any) -> None:
        is_message = isinstance(output, BaseMessage)
        if not (span := self._end(run, output.content if is_message else output)):
            return
        # A `Command` may carry the tool's message, and may send the graph to another agent.
        update = getattr(output, "update", None)
        carried = each(update.get("messages")) if isinstance(update, dict) else [output]
        for message in carried:
            if isinstance(message, ToolMessage) and message.status == "error":
                is_ours = span.attributes.get("gen_ai.tool.call.id") in (None, message.tool_call_id)
                span.error = encodable(str(message.content)) if is_ours else span.error
        if getattr(output, "goto", None) and _HANDOFF.search(span.name):
            span.attributes[ROLE] = "handoff"

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        generation = response.generations[0][0]
        message, recorder = getattr(generation, "message", None), self._recorders.get(run["run_id"])
        if not ((span := self._end(run, message or generation.text)) and message and recorder):
            return
        recorder.langchain_tool_uses[span.id].requests = _requests(message)
        span.model = message.response_metadata.get("model_name") or span.model
        if tier := message.response_metadata.get("service_tier"):
            span.attributes = {SERVICE_TIER: tier}
        tokens = message.usage_metadata or {}
        if tokens.get("total_cost") == 0:  # It came from LangChain's cache.
            span.usage, span.cost = Usage(), 0.0
        elif tokens.get("total_tokens"):
            span.usage = _usage(tokens)

    def _on_error(self, error: BaseException, **run: Any) -> None:
        if not (span := self._end(run, None)):
            return
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if _CONTROL_FLOW not in kinds:
            span.error = encodable(describe(error))
        elif span.kind == "tool" and "GraphInterrupt" in kinds:
            span.attributes[HELD] = True

    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _on_error

    def _start_model(self, serialized: Any, prompt: Any, run: dict[str, Any]) -> ToolUse | None:
        if not (span := self._start("model", serialized, prompt, run)):
            return None
        metadata, params = run.get("metadata") or {}, run.get("invocation_params") or {}
        span.model = metadata.get("ls_model_name") or params.get("model")
        span.provider = metadata.get("ls_provider")
        span.params = _data(
            {k: v for k, v in params.items() if v is not None and not _is_private(k)}
        )
        use = self._recorders[run["run_id"]].langchain_tool_uses[span.id] = ToolUse()
        use.read_params(span.params)
        return use

    def _start(
        self, kind: SpanKind, serialized: Any, input: Any, run: dict[str, Any]
    ) -> Span | None:
        parent_run = run.get("parent_run_id")
        recorder = self._recorders.get(parent_run) or recorder_for_work(f"a LangChain {kind}")
        if recorder is None:
            return None
        self._recorders[run["run_id"]] = recorder
        recorder.current_langchain_span = lambda: _running_span(recorder)
        parent = recorder.langchain_spans.get(parent_run)
        span = recorder.langchain_spans[run["run_id"]] = Span(
            id=new_span_id(),
            parent=parent.id if parent else current_span_id(),
            name=run.get("name") or (serialized or {}).get("name") or kind,
            kind=kind,
            start=time.time_ns(),
            input=_data(input),
        )
        return span

    def _end(self, run: dict[str, Any], output: Any) -> Span | None:
        if not (recorder := self._recorders.pop(run["run_id"], None)):
            return None
        span = recorder.langchain_spans[run["run_id"]]
        span.end, span.output = time.time_ns(), _data(output)
        return span


def _requests(message: BaseMessage) -> list[ToolRequest]:
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    return [ToolRequest(call["id"], str(call["name"]), observed(call["args"])) for call in calls]


def _result(message: ToolMessage) -> ToolResult:
    content = decoded(observed(message.content))
    return ToolResult(message.tool_call_id, message.name, content, message.status == "error")


def _defaults(name: str) -> dict[str, Any]:
    schema = getattr(known_tools.find(name), "args_schema", None)
    if isinstance(schema, dict):
        properties = schema.get("properties", {})
        return {key: one["default"] for key, one in properties.items() if "default" in one}
    fields = getattr(schema, "model_fields", {}).items()
    return {
        key: observed(one.default) for key, one in fields if one.default is not PydanticUndefined
    }


def _running_span(recorder: Recorder) -> Span | None:
    manager = (runnable_config.var_child_runnable_config.get() or {}).get("callbacks")
    return recorder.langchain_spans.get(getattr(manager, "parent_run_id", None))


def _is_private(param: str) -> bool:
    return param.startswith("_") or param.endswith(("headers", "api_key"))


def _usage(tokens: Any) -> Usage:
    details = tokens.get("input_token_details") or {}

    def total(*endings: str) -> int:
        return sum(number or 0 for key, number in details.items() if key.endswith(endings))

    # Anthropic's cache writes come by lifetime, and OpenAI's reads may carry a service tier.
    written = total("cache_creation", "_5m_input_tokens", "_1h_input_tokens")
    read = total("cache_read")
    usage = Usage.from_inclusive(tokens["input_tokens"], tokens["output_tokens"], read, written)
    return replace(usage, cache_write_1h=total("_1h_input_tokens"))


def _data(value: Any) -> Any:
    """JSON data, with each message reduced to what it says: ids differ in every trial."""
    if isinstance(value, BaseMessage):
        return _message(value)
    if isinstance(value, dict):
        return {encodable(str(key)): _data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item) for item in value]
    return observed(value)


def _message(message: BaseMessage) -> dict[str, Any]:
    content: Any = message.content
    if isinstance(content, list):
        content = [b for b in content if not (isinstance(b, dict) and b.get("type") == "tool_use")]
    data = {"role": _ROLES.get(message.type, message.type), "content": content}
    if calls := _requests(message):
        data["tool_calls"] = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return dict(observed(data))
