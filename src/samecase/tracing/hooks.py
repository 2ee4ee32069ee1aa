"""Listens to the libraries that an agent uses. None of them is imported for that."""

from functools import cache
from typing import Any

from opentelemetry.trace import StatusCode
from wrapt import register_post_import_hook, wrap_function_wrapper

from samecase import traffic
from samecase.model.traces import MCP_METHOD
from samecase.threads import follow_threads
from samecase.tracing import known_tools, otel
from samecase.tracing.recorder import (
    current_recorder,
    report_stray_request,
)


@cache
def prepare() -> None:
    """Call it before the task's import, which makes its tools and may make its clients."""
    follow_threads()
    traffic.intercept_clients()
    traffic.watch_strays(report_stray_request)
    otel.listen()
    register_post_import_hook(
        "samecase.tracing.langchain:register", "langchain_core.tracers.context"
    )
    register_post_import_hook(_know_langchains_tools, "langchain_core.tools.base")
    register_post_import_hook(_see_mcp_calls, "mcp.client.session")
    register_post_import_hook(_notice_processes, "multiprocessing.process")
    register_post_import_hook(_notice_process_pools, "multiprocessing.pool")
    register_post_import_hook(_notice_process_executors, "concurrent.futures.process")


def install() -> None:
    """Call it after the task's import, which may set up its own provider of tracers."""
    prepare()
    otel.provide_tracers()


def _know_langchains_tools(module: Any) -> None:
    def made(wrapped: Any, tool: Any, arguments: Any, keywords: Any) -> None:
        wrapped(*arguments, **keywords)
        known_tools.add(tool.name, tool)

    wrap_function_wrapper(module.BaseTool, "__init__", made)


def _see_mcp_calls(module: Any) -> None:
    """An MCP server flags its failure, but most agents show the model only the text."""

    async def called(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
        if not current_recorder():
            return await wrapped(*arguments, **keywords)
        name = f"tools/call {arguments[0] if arguments else keywords.get('name')}"
        marks = {MCP_METHOD: "tools/call"}
        with otel.own_tracer().start_as_current_span(name, attributes=marks) as span:
            result = await wrapped(*arguments, **keywords)
            if getattr(result, "isError", None) or getattr(result, "is_error", None):
                texts = (getattr(part, "text", "") for part in result.content)
                span.set_status(StatusCode.ERROR, " ".join(texts) or "the MCP tool failed")
            return result

    otel.load_sdk()
    wrap_function_wrapper(module.ClientSession, "call_tool", called)


def _in_another_process(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
    if recorder := current_recorder():
        recorder.miss("the task gave work to another process, where it cannot be traced")
    return wrapped(*arguments, **keywords)


def _notice_processes(module: Any) -> None:
    wrap_function_wrapper(module.BaseProcess, "start", _in_another_process)


def _notice_process_pools(module: Any) -> None:
    def handed_over(wrapped: Any, pool: object, arguments: Any, keywords: Any) -> Any:
        if isinstance(pool, module.ThreadPool):
            return wrapped(*arguments, **keywords)
        return _in_another_process(wrapped, pool, arguments, keywords)

    wrap_function_wrapper(module.Pool, "_check_running", handed_over)


def _notice_process_executors(module: Any) -> None:
    wrap_function_wrapper(module.ProcessPoolExecutor, "submit", _in_another_process)
