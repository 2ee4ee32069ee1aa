"""The server and its routes."""

import gc
import socket
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from threading import Lock, Thread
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

from samecase.errors import UsageError, is_disk_full
from samecase.report.pages import STATIC, render
from samecase.viewer import cases, memory, people, runs
from samecase.viewer.access import Guard, redirect_file, viewer_token
from samecase.viewer.page import Empty, Page, Redirect
from samecase.workspace import Workspace

USUAL_PORT = 7263

# Some views import the suite's evaluators, and a process has one table of modules.
_ONE_AT_A_TIME = Lock()

View = Callable[[Workspace, QueryParams], Page | Redirect | Response | str]
_VIEWS: dict[tuple[str, str], View] = {
    ("GET", "/"): runs.listing,
    ("GET", "/pulse"): runs.pulse,
    ("GET", "/compare"): runs.comparison,
    ("GET", "/sweep"): runs.sweep,
    ("GET", "/audit"): runs.audit,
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


def serve(
    suite: Path,
    port: int | None,
    on_ready: Callable[[str], object],
    *,
    check: str | None = None,
    opens_browser: bool,
) -> None:
    """Until it is interrupted. With no `port`, it takes the usual one, or else any."""
    # Reading a large dataset makes many objects and no garbage.
    gc.set_threshold(500_000)
    with Workspace(suite) as workspace:
        memory.share_datasets(workspace.store)
        cases.prepare(workspace)
        token, folder = viewer_token(workspace), workspace.store.folder
    listener = _listen([USUAL_PORT, 0] if port is None else [port])
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}"
    address += f"/compare?check={quote(check)}" if check else ""
    with ExitStack() as stack:
        if opens_browser:
            file = stack.enter_context(redirect_file(folder, address))
            Thread(target=webbrowser.open, args=[file], daemon=True).start()
        on_ready(address)
        server(suite, token).run([listener])


def server(suite: Path, token: str) -> uvicorn.Server:
    application = _application(suite, token)
    config = uvicorn.Config(application, log_level="warning", lifespan="off", ws="none")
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


def _application(suite: Path, token: str) -> Starlette:
    def endpoint(path: str, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            form = parse_qsl((await request.body()).decode(errors="replace"))
            query = QueryParams(form) if request.method == "POST" else request.query_params
            if view in _PERSONAL:
                cookies = {"by": _NAME, "labelled": people.LABELLED}.items()
                known = [(key, unquote(request.cookies.get(name, ""))) for key, name in cookies]
                query = QueryParams([*known, *query.multi_items()])
            response = await run_in_threadpool(_respond, suite, path, view, request, query)
            if name := dict(form).get("by", "").strip():
                _remember(response, _NAME, name)
            return response

        return answer

    pages = [
        *(Route(p, endpoint(p, view), methods=[method]) for (method, p), view in _VIEWS.items()),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return Starlette(
        # Pages link to each other by relative addresses, so they work in both places.
        routes=[Mount(f"/{token}", routes=pages), *pages],
        exception_handlers={404: _not_found, Exception: _fault},
        middleware=[
            # Another site's name can be made to resolve to this address.
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=Guard(token)),
        ],
    )


def _respond(suite: Path, path: str, view: View, request: Request, query: QueryParams) -> Response:
    frame: dict[str, Any] = {"suite": "", "here": path}
    try:
        with _ONE_AT_A_TIME, Workspace(suite) as workspace:
            frame["suite"] = workspace.suite.file.name
            memory.share_datasets(workspace.store)
            result = view(workspace, query)
    except Empty as error:
        return _problem(200, "Nothing here yet", str(error), **frame)
    except UsageError as error:
        is_asked = request.url.query or request.method == "POST"
        title, status = ("That cannot be done", 400) if is_asked else ("This needs fixing", 200)
        return _problem(status, title, str(error), **frame)
    except OSError as error:
        if not is_disk_full(error):
            raise
        return _problem(507, "The disk is full", f"{error}. Make room, and try again.", **frame)
    match result:
        case Page(template, values, status):
            return HTMLResponse(render(template, **frame, **values), status)
        case Redirect(address, cookies):
            response = RedirectResponse(address, 303)
            for name, value in cookies:
                _remember(response, name, value)
            return response
    return result if isinstance(result, Response) else PlainTextResponse(result)


def _remember(response: Response, cookie: str, value: str) -> None:
    response.set_cookie(cookie, quote(value, safe=""), max_age=_YEAR, samesite="strict")


def _not_found(request: Request, error: Exception) -> Response:
    return _problem(404, "There is no such page", "The links above lead to all that there is.")


def _fault(request: Request, error: Exception) -> Response:
    details = "The terminal that runs `samecase view` has the details. Please report them."
    return _problem(500, "This is a fault in samecase", details)


def _problem(status: int, title: str, message: str, suite: str = "", here: str = "") -> Response:
    page = render("problem", title=title, message=message, suite=suite, here=here)
    return HTMLResponse(page, status)
