"""A stand-in for a Langfuse 4.16 server, with the surprises that a real one has."""

import base64
import json
import re
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from urllib.parse import parse_qsl, unquote, urlsplit

from support.langfuse_traces import observation, otlp_spans
from support.server import Response, Server

PUBLIC, SECRET, PROJECT = "pk-lf-standin", "sk-lf-standin-secret", "local-project"
LIMITS = {
    "/v2/prompts": 2**20,
    "/scores": 2**20,
    "/dataset-items": 4.5 * 2**20,
    "/ingestion": 4.5 * 2**20,
}
ROUTES = []


def route(method, pattern):
    def register(handler):
        ROUTES.append((method, re.compile(pattern.replace("{}", "([^/]+)")), handler))
        return handler

    return register


def refusal(status, message):
    return Response({"message": message}, status)


def in_transit(value, top=True):
    """What JavaScript and the server's cleaning make of a value."""
    if isinstance(value, str):
        if top:
            try:
                return in_transit(json.loads(value), top=False)
            except ValueError:
                pass
        return re.sub(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]", "", value) or (None if top else "")
    if isinstance(value, dict):
        return {key: in_transit(value[key], top=False) for key in sorted(value, key=len)}
    if isinstance(value, list):
        return [in_transit(item, top=False) for item in value]
    if type(value) in (int, float) and float(value).is_integer() and abs(value) < 1e21:
        return int(Decimal(repr(float(value))))
    return value


def stamp(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class StandIn(Server):
    def __init__(self, version="4.16.0"):
        super().__init__()
        self.version = version
        self.fault = lambda request: False
        """Returns a response, `None` to drop the connection, or `False` for no fault."""
        self.lateness = 0
        self.stores = True
        self.exchanges = []
        self.prompts, self.datasets, self.item_writes = [], {}, []
        self.spans, self.score_writes = [], []
        self.media, self.deletions_left = {}, float("inf")
        self.configs, self.queues, self.queue_items = [], [], []
        self._lock, self._last = threading.Lock(), datetime.now(UTC)

    @property
    def environment(self):
        keys = {"LANGFUSE_PUBLIC_KEY": PUBLIC, "LANGFUSE_SECRET_KEY": SECRET}
        return {"LANGFUSE_BASE_URL": self.url} | keys

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def respond(self, request):
        if (fault := self.fault(request)) is not False:
            return fault
        return self.serve(request)

    def serve(self, request):
        url = urlsplit(request.path)
        path, query = url.path.removeprefix("/api/public"), dict(parse_qsl(url.query))
        keys = "Basic " + base64.b64encode(f"{PUBLIC}:{SECRET}".encode()).decode()
        if path.startswith("/bucket/") and request.method == "GET":
            return Response(self.media[path.removeprefix("/bucket/")])
        if path.startswith("/bucket/"):
            assert "authorization" not in request.headers
            self.media[path.removeprefix("/bucket/")] = request.body
            return Response({})
        if path != "/health" and request.headers.get("authorization") != keys:
            return refusal(401, "Invalid credentials.")
        if len(request.body) > LIMITS.get(path, float("inf")):
            return Response(b"Body exceeded limit", 413)
        body = (
            request.json
            if "json" in request.headers.get("content-type", "") and request.body
            else request
        )
        for method, pattern, handler in ROUTES:
            if method == request.method and (match := pattern.fullmatch(path)):
                with self._lock:
                    given = query if method == "GET" else body
                    reply = handler(self, given, *map(unquote, match.groups()))
                    reply = reply if isinstance(reply, Response) else Response(reply)
                    reply = reply._replace(body=json.loads(json.dumps(reply.body)))
                self.exchanges.append((request, reply))
                return reply
        return refusal(404, "No such route.")

    def now(self):
        self._last = max(datetime.now(UTC), self._last + timedelta(milliseconds=1))
        return stamp(self._last)

    def made(self, **fields):
        now = self.now()
        return {"id": uuid.uuid4().hex, "createdAt": now, "updatedAt": now} | fields

    @route("GET", "/health")
    def health(self, _):
        return {"status": "OK", "version": self.version}

    @route("GET", "/projects")
    def projects(self, _):
        organization = {"id": "local-org", "name": "Local"}
        return {
            "data": [{"id": PROJECT, "name": "Test", "organization": organization, "metadata": {}}]
        }

    # Prompts

    @route("POST", "/v2/prompts")
    def add_prompt(self, body):
        body = body | {"name": body["name"].strip()}
        versions = [prompt for prompt in self.prompts if prompt["name"] == body["name"]]
        labels = [*(body.get("labels") or ()), "latest"]
        for prompt in versions:
            prompt["labels"] = [label for label in prompt["labels"] if label not in labels]
        fields = {"type": "text", "config": {}, "tags": [], "commitMessage": None} | body
        self.prompts.append(self.made(**fields | {"version": len(versions) + 1, "labels": labels}))
        return Response(self.prompts[-1], 201)

    @route("PATCH", "/v2/prompts/{}/versions/{}")
    def label_prompt(self, body, name, version):
        own = [prompt for prompt in self.prompts if prompt["name"] == name]
        for prompt in own:
            prompt["labels"] = [x for x in prompt["labels"] if x not in body["newLabels"]]
        own[int(version) - 1]["labels"] += body["newLabels"]
        return own[int(version) - 1]

    @route("GET", "/v2/prompts")
    def list_prompts(self, query):
        own = [prompt for prompt in self.prompts if prompt["name"] == query["name"]]
        summary = own and {
            **{key: own[-1][key] for key in ("name", "type", "tags")},
            "versions": [prompt["version"] for prompt in own],
            "labels": [label for prompt in own for label in prompt["labels"]],
            "lastUpdatedAt": own[-1]["updatedAt"],
            "lastConfig": {},
        }
        return numbered([summary] if own else [], query)

    @route("GET", "/v2/prompts/{}")
    def get_prompt(self, query, name):
        if "version" in query and "label" in query:
            return refusal(400, "Cannot specify both version and label")
        label = None if "version" in query else query.get("label", "production")
        for prompt in self.prompts:
            is_wanted = label in prompt["labels"] or str(prompt["version"]) == query.get("version")
            if prompt["name"] == name and is_wanted:
                return prompt
        return refusal(404, "Prompt not found")

    # Datasets

    @route("POST", "/v2/datasets")
    def add_dataset(self, body):
        empty = dict.fromkeys(["description", "metadata", "inputSchema", "expectedOutputSchema"])
        dataset = self.datasets.setdefault(body["name"], self.made(projectId=PROJECT, **empty))
        dataset |= body
        return dataset

    @route("GET", "/v2/datasets")
    def list_datasets(self, query):
        return numbered(list(self.datasets.values()), query)

    @route("GET", "/v2/datasets/{}")
    def get_dataset(self, _, name):
        if re.search("%(?![0-9a-fA-F]{2})", name):  # The server decodes the name twice.
            return refusal(500, "URI malformed")
        return self.datasets.get(unquote(name)) or refusal(404, "Dataset not found")

    def rename_dataset(self, old, new):
        self.datasets[new] = self.datasets.pop(old) | {"name": new}
        for item in self.item_writes:
            item["datasetName"] = new if item["datasetName"] == old else item["datasetName"]

    def items(self, then="9"):
        return {item["id"]: item for item in self.item_writes if item["updatedAt"] <= then}

    @route("POST", "/dataset-items")
    def add_item(self, body):
        if not (dataset := self.datasets.get(body["datasetName"])):
            return refusal(404, "Dataset not found")
        if len(id := body.get("id") or uuid.uuid4().hex) > 255:
            return refusal(400, "Invalid request data")
        empty = dict.fromkeys(
            ["input", "expectedOutput", "metadata", "sourceTraceId", "sourceObservationId"]
        )
        old = self.items().get(id, empty | {"status": "ACTIVE", "datasetId": dataset["id"]})
        if old["datasetId"] != dataset["id"]:
            return refusal(409, "The id exists in another dataset")
        given = {key: value for key, value in body.items() if value is not None}
        given |= {
            k: in_transit(given[k]) for k in ("input", "expectedOutput", "metadata") if k in given
        }
        self.item_writes.append(old | given | self.made(id=id, mediaReferences=[]))
        return self.item_writes[-1]

    @route("GET", "/dataset-items")
    def list_items(self, query):
        then = stamp(datetime.fromisoformat(query["version"])) if "version" in query else "9"
        items = sorted(self.items(then).values(), key=lambda item: item["createdAt"], reverse=True)
        wanted = (query["datasetName"], "ACTIVE")
        return numbered([i for i in items if (i["datasetName"], i["status"]) == wanted], query)

    @route("GET", "/dataset-items/{}")
    def get_item(self, _, id):
        return self.items().get(id) or refusal(404, "Dataset item not found")

    # Spans and experiments. A span that is sent twice is there twice.

    @route("POST", "/otel/v1/traces")
    def add_spans(self, body):
        if self.stores:
            self.spans += [(time.time() + self.lateness, span) for span in otlp_spans(body)]
        return {"name": "otel-ingestion-job"}

    @route("DELETE", "/traces")
    def delete_traces(self, body):
        ids = body["traceIds"]
        self.spans = [(at, span) for at, span in self.spans if span["traceId"] not in ids]
        self.score_writes = [(at, s) for at, s in self.score_writes if s.get("traceId") not in ids]
        return {"message": "Traces deleted successfully"}

    def shown_spans(self):
        shown = (span for at, span in self.spans if at <= time.time())
        return sorted(shown, key=lambda span: -int(span["startTimeUnixNano"]))

    @route("GET", "/v2/observations")
    def observations(self, query):
        rows = list(map(observation, self.shown_spans()))
        for condition in json.loads(query.get("filter", "[]")):
            column, value = condition["column"], condition["value"]
            wanted = set({"any of": value, "=": [value]}[condition["operator"]])
            rows = [r for r in rows if wanted & set(r[column] if column == "tags" else [r[column]])]
        for key in query.keys() & {"traceId", "environment", "isRootObservation"}:
            rows = [row for row in rows if str(row[key]).lower() == query[key].lower()]
        return by_cursor(rows, query, 1000)

    def item_rows(self):
        for span in self.shown_spans():
            own = {k.removeprefix("langfuse.experiment."): v for k, v in span["attributes"].items()}
            if own.get("item.root_observation_id") == span["spanId"]:
                shown = observation(span)
                same = (
                    "id",
                    "traceId",
                    "startTime",
                    "endTime",
                    "level",
                    "environment",
                    "input",
                    "output",
                )
                yield {key: shown[key] for key in same} | {
                    "experimentId": own["id"],
                    "experimentDescription": own.get("description", ""),
                    "experimentName": own["name"],
                    "experimentItemId": own["item.id"],
                    "experimentDatasetId": own.get("dataset.id"),
                    "experimentItemVersion": own.get("item.version"),
                    "expectedOutput": own.get("item.expected_output", ""),
                    "experimentItemMetadata": flattened(json.loads(own.get("item.metadata", "{}"))),
                    "experimentMetadata": flattened(json.loads(own.get("metadata", "{}"))),
                }

    @route("GET", "/experiment-items")
    def experiment_items(self, query):
        rows = [row for row in self.item_rows() if row["experimentId"] == query["experimentId"]]
        return by_cursor(rows, query)

    @route("GET", "/experiments")
    def experiments(self, query):
        if "fromStartTime" not in query:
            return refusal(400, "Invalid request data")
        groups = {}
        for row in self.item_rows():
            groups.setdefault(row["experimentId"], []).append(row)
        rows = [
            {
                "id": id,
                "name": rows[0]["experimentName"],
                "description": rows[0]["experimentDescription"],
                "startTime": min(row["startTime"] for row in rows),
                "endTime": max(row["endTime"] for row in rows),
                "itemCount": len({row["experimentItemId"] for row in rows}),
                "datasetId": rows[0]["experimentDatasetId"],
                "metadata": rows[0]["experimentMetadata"],
            }
            for id, rows in groups.items()
        ]
        return by_cursor(having(rows, query, id="id", name="name"), query)

    @route("POST", "/dataset-run-items")
    def add_run_item(self, body):
        run = uuid.uuid5(uuid.NAMESPACE_URL, body["runName"]).hex[:16]
        ids = {key: body.get(key) for key in ("datasetItemId", "traceId", "observationId")}
        return self.made(datasetRunId=run, datasetRunName=body["runName"], **ids)

    # Media

    @route("POST", "/media")
    def add_media(self, body):
        id = body["sha256Hash"].replace("+", "-").replace("/", "_")[:22]
        return {"mediaId": id, "uploadUrl": None if id in self.media else f"{self.url}/bucket/{id}"}

    @route("GET", "/media/{}")
    def get_media(self, _, id):
        about = {"mediaId": id, "contentType": "", "contentLength": len(self.media[id])}
        link = {"url": f"{self.url}/bucket/{id}", "urlExpiry": self.now()}
        return about | link | {"uploadedAt": self.now()}

    @route("PATCH", "/media/{}")
    def confirm_media(self, body, id):
        return {}

    # Scores

    def keep_score(self, score, timestamp=None):
        score = {"id": uuid.uuid4().hex, "timestamp": timestamp or self.now()} | score
        if self.stores and score.get("configId") in (None, *(c["id"] for c in self.configs)):
            self.score_writes.append(
                (time.time() + self.lateness, score | {"updatedAt": self.now()})
            )
        return {"id": score["id"]}

    @route("POST", "/scores")
    def add_score(self, body):
        if isinstance(body, list) and self.version != "4.16.0":
            return Response({"accepted": len([self.keep_score(score) for score in body])}, 202)
        if isinstance(body, list) or isinstance(body["value"], bool):
            return refusal(400, "Invalid request data")
        if len(body.keys() & {"traceId", "sessionId", "datasetRunId"}) != 1:
            return refusal(400, "Invalid request data")
        if body.get("dataType") == "TEXT" and len(body["value"]) > 500:
            return refusal(400, "Invalid request data")
        return self.keep_score({key: value for key, value in body.items() if key != "timestamp"})

    @route("POST", "/ingestion")
    def ingest(self, body):
        for event in body["batch"]:
            self.keep_score(event["body"], event["timestamp"])
        done = [{"id": event["id"], "status": 201} for event in body["batch"]]
        return Response({"successes": done, "errors": []}, 207)

    @route("DELETE", "/scores/{}")
    def delete_score(self, _, id):
        if (left := self.deletions_left) <= 0:
            return Response({"message": "Rate limit exceeded"}, 429, {"retry-after": "60"})
        self.deletions_left = left - 1
        self.score_writes = [(at, score) for at, score in self.score_writes if score["id"] != id]
        return Response({"message": "Score deletion queued successfully"}, 202)

    @route("GET", "/v3/scores")
    def scores(self, query):
        merged = {}
        # The real worker orders events of one time at random. Here the first always wins.
        shown = [score for at, score in reversed(self.score_writes) if at <= time.time()]
        shown = shown if self.version == "4.16.0" else shown[::-1]
        for score in sorted(shown, key=lambda score: datetime.fromisoformat(score["timestamp"])):
            first = merged.get(score["id"], score)
            merged[score["id"]] = first | score | {"timestamp": first["timestamp"]}
        rows = having(merged.values(), query, traceId="traceId", experimentId="datasetRunId")
        rows = having(rows, query, name="name", id="id", source="source", queueId="queueId")
        return by_cursor(list(map(score_row, rows[::-1])), query, meta={"limit": 100})

    # Annotation queues

    @route("GET", "/score-configs")
    def list_configs(self, query):
        return numbered(self.configs, query)

    @route("POST", "/score-configs")
    def add_config(self, body):
        if len(body["name"]) > 35:
            return refusal(400, "Invalid request data")
        self.configs.append(self.made(projectId=PROJECT, isArchived=False, **body))
        return self.configs[-1]

    @route("GET", "/annotation-queues")
    def list_queues(self, query):
        return numbered(self.queues, query)

    @route("POST", "/annotation-queues")
    def add_queue(self, body):
        if any(queue["name"] == body["name"] for queue in self.queues):
            return refusal(400, "A queue with this name already exists.")
        self.queues.append(self.made(**{"description": None} | body))
        return self.queues[-1]

    @route("GET", "/annotation-queues/{}/items")
    def list_queue_items(self, query, queue):
        return numbered([item for item in self.queue_items if item["queueId"] == queue], query)

    @route("POST", "/annotation-queues/{}/items")
    def add_queue_item(self, body, queue):
        self.queue_items.append(self.made(**{"queueId": queue, "status": "PENDING"} | body))
        return self.queue_items[-1]


def score_row(score):
    kind = score.get("dataType") or (
        "CATEGORICAL" if isinstance(score["value"], str) else "NUMERIC"
    )
    if score.get("observationId"):
        subject = {"kind": "observation", "id": score["observationId"], "traceId": score["traceId"]}
    elif score.get("traceId"):
        subject = {"kind": "trace", "id": score["traceId"]}
    else:
        subject = {"kind": "experiment", "id": score["datasetRunId"]}
    return {
        **{
            key: score.get(key)
            for key in ("id", "name", "comment", "updatedAt", "queueId", "authorUserId")
        },
        "projectId": PROJECT,
        "source": score.get("source", "API"),
        "environment": score.get("environment") or "default",
        "timestamp": score["timestamp"],
        "createdAt": score["updatedAt"],
        "metadata": score.get("metadata") or {},
        "dataType": kind,
        "value": bool(score["value"]) if kind == "BOOLEAN" else score["value"],
        "subject": subject,
    }


def having(rows, query, **columns):
    asked = {column: query[key].split(",") for key, column in columns.items() if key in query}
    return [row for row in rows if all(row.get(c) in wanted for c, wanted in asked.items())]


def flattened(value, prefix=""):
    flat = {}
    for key, item in value.items():
        if isinstance(item, dict):
            flat |= flattened(item, f"{prefix}{key}.")
        else:
            flat[prefix + key] = item if isinstance(item, str) else json.dumps(item)
    return flat


def numbered(rows, query):
    page, limit = int(query.get("page", 1)), int(query.get("limit", 50))
    if limit > 100:
        return refusal(400, "Invalid request data")
    meta = {
        "page": page,
        "limit": limit,
        "totalItems": len(rows),
        "totalPages": -(-len(rows) // limit),
    }
    return {"data": rows[(page - 1) * limit : page * limit], "meta": meta}


def by_cursor(rows, query, most=100, meta=None):
    start, limit = int(query.get("cursor", 0)), int(query.get("limit", 50))
    if limit > most:
        return refusal(400, "Invalid request data")
    more = {"cursor": str(start + limit)} if start + limit < len(rows) else {}
    return {"data": rows[start : start + limit], "meta": (meta or {}) | more}
