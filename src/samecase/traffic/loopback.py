"""A server on loopback, on a thread of its own, for as long as the process lasts."""

import asyncio
import atexit
import socket
import threading
from concurrent.futures import Future
from contextvars import Context

import uvicorn
from starlette.types import ASGIApp


def serve(app: ASGIApp, port: int = 0) -> str:
    """Gives its address. It raises `OSError` if the port is taken."""
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        interface="asgi3",
        log_config=None,
        log_level="critical",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=3600,  # Else it may close a connection just as the client uses it.
    )
    ending: Future[None] = Future()

    async def until_the_end() -> None:
        """It is cancelled, since uvicorn's own way to stop would add up to 0.2 s to a command."""
        serving = asyncio.create_task(uvicorn.Server(config).serve([listener]))
        await asyncio.wrap_future(ending)
        serving.cancel()

    def end() -> None:
        ending.set_result(None)
        thread.join()

    thread = threading.Thread(target=asyncio.run, args=[until_the_end()], daemon=True)
    Context().run(thread.start)  # It is no work of the attempt that happens to need it first.
    # The server wakes ten times a second. Python can crash if it does so during the shutdown.
    atexit.register(end)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
