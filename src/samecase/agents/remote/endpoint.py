"""Asks an agent over HTTP."""

import re
import string
from collections.abc import Callable, Mapping
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from time import time_ns
from typing import Any, NoReturn
from urllib.parse import quote

import httpx
import msgspec

from samecase import template
from samecase.agents.remote.exchange import (
    LONGEST_REPLY,
    TOO_LONG,
    AgentError,
    Chunks,
    Question,
)
from samecase.agents.remote.table import TaskTable
from samecase.errors import Unavailable, UsageError
from samecase.outages import RateLimited, retry_after
from samecase.printing import last_words

# A 500 is not among them: it is how a server says that the agent crashed.
_ENVIRONMENT_STATUSES = (401, 402, 403, 408, 502, 503, 504)
_SAFE_IN_HEADERS = string.punctuation.replace("%", "").replace(";", "").replace(",", "")


class Endpoint:
    def __init__(self, table: TaskTable, settings: Mapping[str, Any], place: str) -> None:
        self._table, settings = table, {**settings, "port": 0}
        # No URL holds a space, so here one marks the case's part.
        probe = template.PLACEHOLDER.sub(
            lambda match: match[0] if template.source_of(match[1]) in settings else " ",
            table.url or "",
        )
        if not re.match(r"https?://[^/?#\s]+([/?]|$)", template.fill_text(probe, settings)):
            raise UsageError(
                f"{place}: url must start with http:// or https:// and a host, and case text may "
                "only come after a / or ? that follows the host."
            )
        # A cookie from one trial must not reach the next.
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        # A kept connection could be to a server that has since ended.
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=0 if table.start else None
        )
        self._client = httpx.Client(cookies=no_cookies, limits=limits, trust_env=not table.start)

    def __call__(self, question: Question) -> Callable[[], Chunks]:
        return partial(self._ask, question)

    def _ask(self, question: Question) -> Chunks:
        table, values = self._table, question.values
        headers = httpx.Headers({"traceparent": question.traceparent})
        body = None
        if table.method != "GET":
            headers["content-type"] = "application/json"
            body = msgspec.json.encode(template.fill(question.body, values))
        escape = partial(quote, safe=_SAFE_IN_HEADERS)
        for name, value in table.headers.items():
            if not template.is_left_out(value, values):
                headers[name] = template.fill_text(value, values, escape)
        with self._client.stream(
            table.method,
            template.fill_text(table.url or "", values, _quote_for_url),
            headers=headers,
            content=body,
            # The scheduler ends an overrun. The longer limit only frees the thread.
            timeout=httpx.Timeout(question.timeout + 5, connect=min(10, question.timeout / 2)),
        ) as response:
            chunks, size = [], 0
            for chunk in response.iter_bytes():
                chunks.append((time_ns(), chunk))
                if (size := size + len(chunk)) > LONGEST_REPLY:
                    raise AgentError(TOO_LONG)
        if not response.is_success:
            _refuse(response, b"".join(chunk for _, chunk in chunks))
        is_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        if is_stream and table.reply != "events":
            # As one text, a phrase that spans two events could not be found.
            raise AgentError('its reply is a stream of events. Set reply = "events", and `output`')
        return chunks


def _quote_for_url(text: str) -> str:
    # Dots alone would move up the path.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _refuse(response: httpx.Response, said: bytes) -> NoReturn:
    status = response.status_code
    problem = f"the server answered {status}{last_words(said)}"
    if status == httpx.codes.TOO_MANY_REQUESTS:
        raise RateLimited(problem, retry_after=retry_after(response.headers))
    if status in _ENVIRONMENT_STATUSES:
        raise Unavailable(problem, retry_after=retry_after(response.headers))
    if response.is_redirect:
        raise Unavailable(f"the server answered {status}. Redirects are not followed: correct url")
    raise AgentError(problem, status if response.is_client_error else None)
