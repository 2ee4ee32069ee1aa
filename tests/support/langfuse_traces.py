"""How the stand-in for Langfuse reads OTLP, and shows a span as an observation."""

import base64
import json
from datetime import UTC, datetime

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def otlp_spans(body):
    """`body` is JSON, or a request with protobuf in it."""
    is_json = isinstance(body, dict)
    if not is_json:
        import gzip

        is_zipped = body.headers.get("content-encoding") == "gzip"
        data = gzip.decompress(body.body) if is_zipped else body.body
        body = MessageToDict(ExportTraceServiceRequest.FromString(data))
    for resource in body["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            ids = () if is_json else span.keys() & {"traceId", "spanId", "parentSpanId"}
            attributes = {a["key"]: _value(a["value"]) for a in span.get("attributes", ())}
            yield (
                span
                | {key: base64.b64decode(span[key]).hex() for key in ids}
                | {"attributes": attributes}
            )


def _value(value):
    ((kind, content),) = value.items()
    if kind == "arrayValue":
        return [_value(item) for item in content.get("values", ())]
    return int(content) if kind == "intValue" else content


def observation(span):
    attributes = span["attributes"]
    own = {key.removeprefix("langfuse.observation."): value for key, value in attributes.items()}
    usage, cost = (json.loads(own.get(f"{what}_details", "{}")) for what in ("usage", "cost"))
    metadata = {key[9:]: value for key, value in own.items() if key.startswith("metadata.")}
    return {
        "id": span["spanId"],
        "traceId": span["traceId"],
        "startTime": _time(span["startTimeUnixNano"]),
        "endTime": _time(span["endTimeUnixNano"]),
        "projectId": "local-project",
        "parentObservationId": span.get("parentSpanId"),
        "isRootObservation": "parentSpanId" not in span,
        "type": own.get("type", "span").upper(),
        "name": span["name"],
        "version": "",
        "level": own.get("level", "DEFAULT"),
        "statusMessage": own.get("status_message", ""),
        "environment": attributes.get("langfuse.environment", "default"),
        "sessionId": attributes.get("langfuse.session.id", ""),
        "tags": attributes.get("langfuse.trace.tags", []),
        "input": own.get("input"),
        "output": own.get("output"),
        "metadata": metadata | json.loads(own.get("metadata", "{}")),
        "model": own.get("model.name", ""),
        "modelParameters": json.loads(own.get("model.parameters", "{}")),
        "usageDetails": usage and {"total": sum(usage.values())} | usage,
        "costDetails": cost and {"total": sum(cost.values())} | cost,
        "totalCost": cost.get("total", sum(cost.values())),
        "promptName": own.get("prompt.name", ""),
        "promptVersion": own.get("prompt.version"),
        **dict.fromkeys(["modelId", "inputPrice", "outputPrice", "totalPrice"]),
    }


def _time(nanoseconds):
    moment = datetime.fromtimestamp(int(nanoseconds) / 1e9, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
