"""Receives spans by OTLP over HTTP, on loopback, for the attempts that are under way."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from samecase.agents.remote.exchange import LONGEST_REPLY
from samecase.errors import UsageError
from samecase.model import Span
from samecase.tracing.otlp import otlp_spans
from samecase.traffic.loopback import serve

_PROTOBUF = "application/x-protobuf"
_receivers: dict[int, "Receiver"] = {}
_lock = threading.Lock()


def receiver_on(port: int) -> "Receiver":
    """Both sides share it, and it lasts as long as the process. 0 stands for any free port."""
    with _lock:
        if port not in _receivers:
            _receivers[port] = Receiver(port)
        return _receivers[port]


class Receiver:
    def __init__(self, port: int) -> None:
        self._inboxes: dict[str, dict[str, Span]] = {}
        # An address with a trace's id also serves an agent that ignores `traceparent`.
        paths = ("/v1/traces", "/{trace_id}/v1/traces")
        app = Starlette(routes=[Route(path, self._receive, methods=["POST"]) for path in paths])
        try:
            self.url = serve(app, port)
        except OSError as error:
            raise UsageError(
                f"task: otlp_port = {port} cannot be listened on: {error.strerror}. Choose a free "
                "port, and have the agent export there."
            ) from None

    @contextmanager
    def expecting(self, trace_id: str) -> Iterator[dict[str, Span]]:
        """The trace's spans by id, as they arrive. An export that is sent twice counts once."""
        inbox = self._inboxes[trace_id] = {}
        try:
            yield inbox
        finally:
            del self._inboxes[trace_id]

    async def _receive(self, request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > LONGEST_REPLY:
                return Response("The export is too large.", 413)
        is_protobuf = request.headers.get("content-type") == _PROTOBUF
        try:
            is_packed = request.headers.get("content-encoding") == "gzip"
            data = zlib.decompressobj(31).decompress(body, LONGEST_REPLY) if is_packed else body
            traces = otlp_spans(_from_protobuf(data) if is_protobuf else msgspec.json.decode(data))
        except Exception:  # Whatever is wrong with it, the exporter is to drop it.
            return Response("This is not an OTLP export of traces.", 400)
        for trace_id, spans in traces.items():
            inbox = self._inboxes.get(request.path_params.get("trace_id", trace_id))
            if inbox is not None:
                inbox.update({span.id: span for span in spans})
        if is_protobuf:
            return Response(media_type=_PROTOBUF)
        return Response("{}", media_type="application/json")


def _from_protobuf(data: bytes | bytearray) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    return dict(MessageToDict(ExportTraceServiceRequest.FromString(bytes(data))))
