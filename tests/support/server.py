"""A real HTTP server on loopback."""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from typing import Any, NamedTuple


class Request(NamedTuple):
    method: str
    path: str
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Response(NamedTuple):
    body: Any = b""
    status: int = 200
    headers: dict = {}


class Server:
    """Answers with `respond(request)`. If that is `None`, it drops the connection."""

    def __init__(self, respond=None):
        self.requests = []
        self.respond = respond or self.respond
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                server.requests.append(
                    request := Request(self.command, self.path, self.headers, body)
                )
                if (response := server.respond(request)) is None:
                    self.close_connection = True
                    return None
                body, status, headers = response
                if isinstance(body, Iterator):
                    return self.stream(body, status, headers)
                if not isinstance(body, bytes):
                    body = json.dumps(body).encode()
                    headers = {"content-type": "application/json"} | headers
                self.send_response(status)
                for name, value in (headers | {"content-length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)
                return None

            def stream(self, chunks, status, headers):
                """A chunk that is `None` drops the connection."""
                self.send_response(status)
                for name, value in (headers | {"transfer-encoding": "chunked"}).items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in chain(chunks, [b""]):
                    if chunk is None:
                        self.close_connection = True
                        return
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

            do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

            def handle(self):
                with suppress(ConnectionError):
                    super().handle()

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256

        self._http = Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
