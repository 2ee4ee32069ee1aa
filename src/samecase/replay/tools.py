"""Tool calls: those of plain functions, and LangChain's."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, TypeVar, cast

from wrapt import register_post_import_hook, wrap_function_wrapper

from samecase.content import as_json, observed
from samecase.model.traces import DEFAULTS, KEYWORDS
from samecase.replay.tape import Turn, tape_for
from samecase.tracing import known_tools, load_sdk, own_tracer, recorder_for_work

F = TypeVar("F", bound=Callable[..., Any])

_LANGCHAINS_OWN = ("run_manager", "config", "callbacks", "runtime")
# A tool may be both LangChain's and ours, and LangChain's async path may call its sync one.
_inside: ContextVar[str | None] = ContextVar("samecase_tool", default=None)


def tool(function: F) -> F:
    """Makes each call a tool call in the trial's trace, which `[replay]` can then freeze.

    Outside a trial it changes nothing.
    """
    name, signature = function.__name__, inspect.signature(function)
    known_tools.add(name, function)
    load_sdk()  # Now, so that it adds to no trial's latency.

    @contextmanager
    def traced(arguments: Any, keywords: Any) -> Iterator[Turn]:
        recorder = recorder_for_work(f"the tool {name}")
        around = recorder and recorder.current_langchain_span and recorder.current_langchain_span()
        if not recorder or (around and (around.kind, around.name) == ("tool", name)):
            tape_for(tool=name)  # Refuses a thread that has slipped out of its trial.
            yield Turn()
            return
        given = signature.bind(*arguments, **keywords).arguments
        named = {key: value for key, value in given.items() if key != "self"}
        attributes = {"gen_ai.tool.name": name, "input.value": as_json(observed(named))}
        attributes |= _implied(signature, given)
        with (
            own_tracer().start_as_current_span(name, attributes=attributes) as span,
            _turn(name, named) as turn,
        ):
            yield turn
            if (reply := observed(turn.reply)) is not None:
                is_nested = isinstance(reply, dict | list)
                span.set_attribute("output.value", as_json(reply) if is_nested else reply)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with traced(arguments, keywords) as turn:
            if not turn.is_answered:
                turn.reply = function(*arguments, **keywords)
        return turn.reply

    @wraps(function)
    async def acall(*arguments: Any, **keywords: Any) -> Any:
        with traced(arguments, keywords) as turn:
            if not turn.is_answered:
                turn.reply = await function(*arguments, **keywords)
        return turn.reply

    return cast(F, acall if inspect.iscoroutinefunction(function) else call)


def _implied(signature: inspect.Signature, given: Collection[str]) -> dict[str, str]:
    """The attributes that tell what a tool got beside its named arguments."""
    parameters = signature.parameters.values()
    keywords = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
    implied = {KEYWORDS: keywords} if keywords else {}
    unused = {p.name: p.default for p in parameters if p.name not in given}
    if defaults := {name: value for name, value in unused.items() if value is not signature.empty}:
        implied[DEFAULTS] = as_json(observed(defaults))
    return implied


@contextmanager
def _turn(name: str, arguments: dict[str, Any]) -> Iterator[Turn]:
    tape = None if _inside.get() == name else tape_for(tool=name)
    with tape.turn({"tool": name, "arguments": arguments}) if tape else nullcontext(Turn()) as turn:
        token = _inside.set(name)
        try:
            yield turn
            if tape and isinstance(turn.reply, Iterator):
                turn.reply = list(turn.reply)  # As the agent will get it from the recording.
        finally:
            _inside.reset(token)


@cache
def intercept_langchain() -> None:
    def prepare(wrapped: Any, instance: Any, arguments: Any, keywords: Any) -> Any:
        _intercept_class(type(instance))  # type: ignore[arg-type]
        return wrapped(*arguments, **keywords)

    def patch(module: Any) -> None:
        wrap_function_wrapper(module, "BaseTool.run", prepare)
        wrap_function_wrapper(module, "BaseTool.arun", prepare)

    register_post_import_hook(patch, "langchain_core.tools.base")


@cache
def _intercept_class(kind: type) -> None:
    """Below `run`, so that validation, callbacks and error handling stay LangChain's."""

    def named(instance: Any, arguments: Any, keywords: Any) -> dict[str, Any]:
        given = dict(zip(instance.args, arguments, strict=False)) | keywords
        return {k: v for k, v in given.items() if k in instance.args and k not in _LANGCHAINS_OWN}

    def shaped(instance: Any, reply: Any) -> Any:
        is_pair = instance.response_format == "content_and_artifact"
        return tuple(reply) if is_pair else reply

    def run(wrapped: Any, instance: Any, arguments: Any, keywords: Any) -> Any:
        with _turn(instance.name, named(instance, arguments, keywords)) as turn:
            if not turn.is_answered:
                turn.reply = wrapped(*arguments, **keywords)
        return shaped(instance, turn.reply)

    async def arun(wrapped: Any, instance: Any, arguments: Any, keywords: Any) -> Any:
        with _turn(instance.name, named(instance, arguments, keywords)) as turn:
            if not turn.is_answered:
                turn.reply = await wrapped(*arguments, **keywords)
        return shaped(instance, turn.reply)

    wrap_function_wrapper(kind, "_run", run)
    wrap_function_wrapper(kind, "_arun", arun)
