"""One project on a Langfuse server.

`api` is the SDK's client. The calls below it are those that the SDK cannot make: it has no way to
send finished spans, and the scores client of each major version fails on some servers.
"""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import count, islice
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from langfuse.api.client import LangfuseAPI

from samecase.langfuse.settings import Keys, ServerError
from samecase.langfuse.spans import Json
from samecase.langfuse.transport import Transport

T = TypeVar("T")

OLDEST_SERVER = (4, 0)
_TAKES_SCORE_LISTS = (4, 59)
_SPAN_BATCH_BYTES = 3_000_000
_SCORE_BATCH_BYTES = 900_000
IDS_PER_REQUEST = 100
"""More would make a query string too long for common proxies."""


class Server:
    def __init__(self, keys: Keys) -> None:
        self.url = keys.url
        self.transport = Transport(keys)
        self.api = LangfuseAPI(
            base_url=keys.url,
            username=keys.public,
            password=keys.secret,
            httpx_client=self.transport,
        )

    def close(self) -> None:
        self.transport.close()

    @cached_property
    def version(self) -> tuple[int, ...]:
        health = unless_absent(lambda: self.transport.get("/health").json())
        found = re.search(r"\d+\.\d+\.\d+", str(health))
        if not found:
            raise ServerError(f"{self.url} is no Langfuse server. Check LANGFUSE_BASE_URL.")
        version = tuple(map(int, found[0].split(".")))
        if version < OLDEST_SERVER:
            raise ServerError(
                f"{self.url} runs Langfuse {found[0]}, which is not supported: it cannot show or "
                "read back experiments. Upgrade it to version 4."
            )
        return version

    @cached_property
    def project(self) -> Any:
        """Asking for it also proves the address, the version and the keys."""
        _ = self.version
        if not (projects := self.api.projects.get().data):
            raise ServerError("These keys belong to no project. Use the keys of a project.")
        return projects[0]

    def link(self, experiment: str, *compared_with: str) -> str:
        query = urlencode({"baseline": experiment, "c": compared_with}, doseq=True)
        return f"{self.url}/project/{in_path(self.project.id)}/experiments/results?{query}"

    # Spans

    def send_spans(self, spans: Sequence[Json]) -> list[str]:
        """Returns the server's reason for each that it refused. The others are still sent."""

        def post(batch: Sequence[Json]) -> Json:
            scope = {"scope": {"name": "samecase"}, "spans": batch}
            body = {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": [scope]}]}
            return self._post("/otel/v1/traces", body, {"x-langfuse-ingestion-version": "4"})

        return _in_batches(post, spans, _SPAN_BATCH_BYTES)

    def observations(self, fields: str, *filters: Json, **query: Any) -> Iterator[Json]:
        query |= {"filter": json.dumps(filters)} if filters else {}
        return self._follow("/v2/observations", {"fields": fields, "limit": 1000, **query})

    def observations_of(self, trace_ids: Iterable[str], fields: str) -> Iterator[Json]:
        for ids in chunks(trace_ids, IDS_PER_REQUEST):
            yield from self.observations(fields, any_of("stringOptions", "traceId", ids))

    # Scores

    def send_scores(self, scores: Sequence[Json], *, may_be_there: bool = False) -> list[str]:
        if self.version >= _TAKES_SCORE_LISTS:
            return _in_batches(partial(self._post, "/scores"), scores, _SCORE_BATCH_BYTES)
        # On older servers only this route takes a batch. A score keeps the time of its first
        # event, and the value of its last. Among events of one time, the order is random.
        events = [_event(score, score["timestamp"]) for score in scores]
        if may_be_there:
            events += [_event(score, datetime.now(UTC).isoformat()) for score in scores]
        return _in_batches(
            lambda batch: self._post("/ingestion", {"batch": batch}), events, _SCORE_BATCH_BYTES
        )

    def scores(self, **query: Any) -> Iterator[Json]:
        fields = "core,details,subject,annotation"
        return self._follow("/v3/scores", {"fields": fields, "limit": 100, **query})

    def scores_of(self, trace_ids: Iterable[str], **query: Any) -> Iterator[Json]:
        for ids in chunks(trace_ids, IDS_PER_REQUEST):
            yield from self.scores(traceId=",".join(ids), **query)

    def delete_score(self, id: str) -> None:
        unless_absent(lambda: self.transport.delete(f"/scores/{in_path(id)}"))

    def _post(self, path: str, body: Any, headers: dict[str, str] | None = None) -> Json:
        headers = {"content-type": "application/json"} | (headers or {})
        reply = self.transport.post(path, content=msgspec.json.encode(body), headers=headers)
        return dict(reply.json()) if reply.content else {}

    def _follow(self, path: str, query: Json) -> Iterator[Json]:
        while True:
            page = self.transport.get(path, params=query).json()
            yield from page["data"]
            if not (cursor := page["meta"].get("cursor")):
                return
            query = query | {"cursor": cursor}


def _event(score: Json, timestamp: str) -> Json:
    body = {key: value for key, value in score.items() if key != "timestamp"}
    return {"id": uuid.uuid4().hex, "type": "score-create", "timestamp": timestamp, "body": body}


def in_path(name: str) -> str:
    """The SDK puts a name into a path as it is."""
    return quote(name, safe="")


def any_of(kind: str, column: str, values: Sequence[str]) -> Json:
    return {"type": kind, "column": column, "operator": "any of", "value": list(values)}


def trace_of(score: Json) -> str | None:
    subject = score.get("subject") or {}
    return subject.get("id") if subject.get("kind") == "trace" else subject.get("traceId")


def unless_absent(request: Callable[[], T]) -> T | None:
    try:
        return request()
    except ServerError as error:
        if error.status == 404:
            return None
        raise


def pages(request: Callable[..., Any], **query: Any) -> Iterator[Any]:
    """Every row of an SDK list that is paged by number."""
    for number in count(1):
        page = request(page=number, limit=100, **query)
        yield from page.data
        if number >= page.meta.total_pages:
            return


def cursor_pages(request: Callable[..., Any], **query: Any) -> Iterator[Any]:
    cursor = None
    while True:
        page = request(cursor=cursor, limit=100, **query)
        yield from page.data
        if not (cursor := page.meta.cursor):
            return


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def _in_batches(
    post: Callable[[Sequence[Json]], Json], rows: Sequence[Json], limit: int
) -> list[str]:
    """Halves a batch that is past the known limit, or past a proxy's smaller one."""
    if not rows:
        return []
    if len(rows) == 1 or len(msgspec.json.encode(rows)) <= limit:
        try:
            return [f"The server refused a score: {e}" for e in post(rows).get("errors") or ()]
        except ServerError as error:
            if error.status != 413:
                raise
            if len(rows) == 1:
                return [str(error)]
    refusals = _in_batches(post, rows[: len(rows) // 2], limit)
    try:
        return refusals + _in_batches(post, rows[len(rows) // 2 :], limit)
    except ServerError as error:
        error.may_be_stored = True  # The first half is.
        raise
