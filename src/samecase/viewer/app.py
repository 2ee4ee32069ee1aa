"""Routes, and what keeps other sites out."""

import gc
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from threading import Lock
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from samecase.commands.workspace import Workspace
from samecase.errors import UsageError
from samecase.report.pages import STATIC, render
from samecase.viewer import cases, memory, people, runs
from samecase.viewer.page import Empty, Page, Redirect

USUAL_PORT = 7263
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

# Some views import the suite's evaluators, and a process has one table of modules.
_ONE_AT_A_TIME = Lock()

View = Callable[[Workspace, QueryParams], Page | Redirect | Response | str]
_VIEWS: dict[tuple[str, str], View] = {
    ("GET", "/"): runs.listing,
    ("GET", "/pulse"): runs.pulse,
    ("GET", "/compare"): runs.comparison,
    ("GET", "/sweep"): runs.sweep,
    ("GET", "/cases"): cases.matrix,
    ("GET", "/trace"): cases.trace,
    ("GET", "/file"): cases.image,
    ("GET", "/dataset"): cases.dataset,
    ("GET", "/review"): people.queue,
    ("POST", "/review"): people.decide,
    ("GET", "/label"): people.next_to_label,
    ("POST", "/label"): people.label,
}
_PERSONAL = (people.queue, people.next_to_label, people.label)
_NAME = "samecase-name"
"""The cookie that remembers who decides and labels in this browser."""
_YEAR = 365 * 86_400


def serve(suite: Path, port: int | None, on_ready: Callable[[str], object]) -> None:
    """Until it is interrupted. With no `port`, it takes the usual one, or else any."""
    # Reading a large dataset makes many objects and no garbage.
    gc.set_threshold(500_000)
    with Workspace(suite) as workspace:
        memory.lend_datasets(workspace.store)
        cases.prepare(workspace)
    listener = _listen([USUAL_PORT, 0] if port is None else [port])
    on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}")
    server(suite).run([listener])


def server(suite: Path) -> uvicorn.Server:
    config = uvicorn.Config(_application(suite), log_level="warning", lifespan="off", ws="none")
    return uvicorn.Server(config)


def _listen(ports: list[int]) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", ports[0]))
    except OSError as error:
        if ports[1:]:
            return _listen(ports[1:])
        raise UsageError(
            f"Port {ports[0]} cannot be used: {error.strerror}. Choose another."
        ) from None


def _application(suite: Path) -> Starlette:
    def endpoint(view: View) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            form = parse_qsl((await request.body()).decode(errors="replace"))
            query = QueryParams(form) if request.method == "POST" else request.query_params
            if view in _PERSONAL and "by" not in query and (name := request.cookies.get(_NAME)):
                query = QueryParams([*query.multi_items(), ("by", unquote(name))])
            response = await run_in_threadpool(_respond, suite, view, request, query)
            if form and (name := query.get("by", "").strip()):
                response.set_cookie(_NAME, quote(name), max_age=_YEAR, samesite="strict")
            return response

        return answer

    routes = [
        Route(path, endpoint(view), methods=[method]) for (method, path), view in _VIEWS.items()
    ]
    return Starlette(
        routes=[*routes, Mount("/static", StaticFiles(directory=STATIC))],
        exception_handlers={404: _not_found, Exception: _fault},
        middleware=[
            # Another site's name can be made to resolve to this address.
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=_guard),
        ],
    )


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    is_ours = request.headers.get("origin") == f"http://{request.headers['host']}"
    if request.method not in ("GET", "HEAD") and not is_ours:
        return PlainTextResponse("Only the viewer's own pages may write.", 403)
    response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


def _respond(suite: Path, view: View, request: Request, query: QueryParams) -> Response:
    frame: dict[str, Any] = {"suite": "", "here": request.url.path}
    try:
        with _ONE_AT_A_TIME, Workspace(suite) as workspace:
            frame["suite"] = workspace.suite.file.name
            memory.lend_datasets(workspace.store)
            result = view(workspace, query)
    except Empty as error:
        return _problem(200, "Nothing here yet", str(error), **frame)
    except UsageError as error:
        is_asked = request.url.query or request.method == "POST"
        title, status = ("That cannot be done", 400) if is_asked else ("This needs fixing", 200)
        return _problem(status, title, str(error), **frame)
    match result:
        case Page(template, values):
            return HTMLResponse(render(template, **frame, **values))
        case Redirect(address):
            return RedirectResponse(address, 303)
    return result if isinstance(result, Response) else PlainTextResponse(result)


def _not_found(request: Request, error: Exception) -> Response:
    return _problem(404, "There is no such page", "The links above lead to all that there is.")


def _fault(request: Request, error: Exception) -> Response:
    details = "The terminal that runs `samecase view` has the details. Please report them."
    return _problem(500, "This is a fault in samecase", details)


def _problem(status: int, title: str, message: str, suite: str = "", here: str = "") -> Response:
    page = render("problem", title=title, message=message, suite=suite, here=here)
    return HTMLResponse(page, status)
