"""`server` is the stand-in, or on an explicit opt-in a real server. `standin` takes faults."""

import json
import os
import re
import time
import uuid
from functools import cache, partial
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from support.langfuse import StandIn
from support.project import wait_until

SPEC = os.environ.get("SAMECASE_LANGFUSE_SPEC")
REAL = os.environ.get("SAMECASE_TEST_LANGFUSE")


class Remote:
    """Looks at a server as a user's own script would."""

    def __init__(self, environment):
        self.environment = environment
        self.url, *keys = environment.values()
        self.http = httpx.Client(base_url=f"{self.url}/api/public", auth=tuple(keys), timeout=60)
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        """Unique, since nothing on a real server is cleaned up."""

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def rows(self, path, **query):
        return self.http.get(path, params={"limit": 100} | query).raise_for_status().json()["data"]

    def items(self, experiment):
        fields = "core,dataset,io,itemMetadata,experimentMetadata"
        query = {"experimentId": experiment, "fromStartTime": "2020-01-01T00:00:00Z"}
        return self.rows("/experiment-items", fields=fields, **query)

    def spans(self, trace):
        fields = "core,basic,io,metadata,model,usage,prompt,trace_context"
        return self.rows("/v2/observations", traceId=trace, fields=fields)

    def scores(self, **query):
        return {s["name"]: s for s in self.rows("/v3/scores", fields="core,details", **query)}

    def eventually(self, condition):
        wait_until(condition, seconds=120, pause=0.5 if REAL else 0.01)

    def make(self, project, *arguments, tables="", **parts):
        """A suite with a name of its own, whose runs have the time to arrive."""
        suite = project.make(*arguments, tables=f"[langfuse]\nwait = 120\n{tables}", **parts)
        project.edit("samecase.toml", 'name = "test"', f'name = "{self.name}"')
        return suite

    def add_span(self, trace=None, **observation):
        """As another program would. Gives its trace, once the server shows it."""
        trace, id, now = trace or uuid.uuid4().hex, uuid.uuid4().hex[:16], str(time.time_ns())
        attributes = [
            {"key": f"langfuse.observation.{key}", "value": {"stringValue": value}}
            for key, value in observation.items()
        ]
        span = {"traceId": trace, "spanId": id, "name": "other", "attributes": attributes}
        span |= {"startTimeUnixNano": now, "endTimeUnixNano": now}
        self.post("/otel/v1/traces", resourceSpans=[{"scopeSpans": [{"spans": [span]}]}])
        self.eventually(lambda: id in [shown["id"] for shown in self.spans(trace)])
        return trace

    def add_score(self, trace, name, value, **more):
        """A second one of that name on that trace replaces the first."""
        id = f"{trace}-{name}"
        self.post("/scores", id=id, traceId=trace, name=name, value=value, **more)
        self.eventually(lambda: self.scores(traceId=trace).get(name, {}).get("value") == value)
        return id

    def annotate(self, trace, name, value, comment=""):
        """As a person does in Langfuse's pages."""
        config = next((c for c in self.rows("/score-configs") if c["name"] == name), None)
        labels = [{"label": label, "value": at} for at, label in enumerate(("fail", "pass"))]
        config = config or self.post(
            "/score-configs", name=name, dataType="CATEGORICAL", categories=labels
        )
        how = {"source": "ANNOTATION", "configId": config["id"], "dataType": "CATEGORICAL"}
        id = self.add_score(trace, name, value, comment=comment, **how)
        self.eventually(lambda: (self.scores(traceId=trace)[name]["comment"] or "") == comment)
        return id

    def queued(self, queued):
        """The spans in the queue that `review push` has filled."""
        items = self.rows(f"/annotation-queues/{queued.link.rpartition('/')[2]}/items")
        ids = [item["objectId"] for item in items]
        where = json.dumps(
            [{"column": "id", "type": "stringOptions", "operator": "any of", "value": ids}]
        )
        find = partial(self.rows, "/v2/observations", fields="core,io", filter=where)
        self.eventually(lambda: len(find()) == len(ids))
        return find()


@pytest.fixture
def standin(monkeypatch):
    with StandIn() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.remote = Remote(server.environment)
        yield server
    if SPEC:
        for request, response in server.exchanges:
            if server.version == "4.16.0":
                require_conformity(request, response)


@pytest.fixture
def server(request, monkeypatch):
    if not REAL:
        return request.getfixturevalue("standin").remote
    names = ("LANGFUSE_BASE_URL", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
    environment = dict(zip(names, REAL.split(), strict=True))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return Remote(environment)


@pytest.fixture
def recorded():
    if not SPEC:
        pytest.skip("SAMECASE_LANGFUSE_SPEC does not name the folder with Langfuse's specification")
    return lambda name: json.loads((Path(SPEC) / f"wire/{name}.json").read_text())["exchanges"]


@cache
def specification():
    from ruamel.yaml import YAML

    def with_nulls(node):
        """OpenAPI 3.0 says `nullable` where JSON Schema has a type for it."""
        if isinstance(node, list):
            return [with_nulls(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: with_nulls(value) for key, value in node.items()}
        if "oneOf" in node:  # Its alternatives overlap.
            node["anyOf"] = node.pop("oneOf")
        return {"anyOf": [{"type": "null"}, node]} if node.pop("nullable", None) is True else node

    return with_nulls(YAML(typ="safe").load(Path(SPEC) / "openapi.yml"))


def require_conformity(request, response):
    from jsonschema import Draft4Validator

    spec, url = specification(), urlsplit(request.path)
    paths = (p for p in spec["paths"] if re.fullmatch(re.sub("{.*?}", "[^/]+", p), url.path))
    operation = spec["paths"][next(paths)][request.method.lower()]
    if response.status >= 300:
        return
    parameters = {p["name"]: p for p in operation.get("parameters", ()) if p["in"] == "query"}
    given = dict(parse_qsl(url.query))
    assert given.keys() <= parameters.keys(), request.path
    assert {name for name, p in parameters.items() if p.get("required")} <= given.keys()
    reply = next(r for status, r in operation["responses"].items() if status[0] == "2")
    sent = request.body and "json" in request.headers.get("content-type", "")
    for part, body in (
        (operation.get("requestBody"), sent and request.json),
        (reply, response.body),
    ):
        if body and part and "content" in part:
            schema = part["content"]["application/json"]["schema"]
            Draft4Validator(schema | {"components": spec["components"]}).validate(body)


@pytest.fixture
def sdk_4(server):
    """The environment of a process that has the older SDK."""
    if not (folder := os.environ.get("SAMECASE_LANGFUSE_SDK_4")):
        pytest.skip("SAMECASE_LANGFUSE_SDK_4 does not name a folder with version 4 of the SDK")
    return os.environ | {"PYTHONPATH": folder}
