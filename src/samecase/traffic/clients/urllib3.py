"""urllib3, through which botocore sends, and requests above it."""

import io
from collections.abc import Iterator
from typing import Any

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted, needs_whole
from samecase.traffic.clients import AnswerFile, copy_reads, timing_out_as, with_length_of
from samecase.traffic.exchange import Exchange


def patch(urllib3: Any) -> None:
    def urlopen(wrapped: Any, pool: Any, arguments: Any, keywords: Any) -> Any:
        given = dict(zip(("method", "url", "body", "headers"), arguments, strict=False)) | keywords
        url, is_preloaded = given["url"], given.get("preload_content", True)
        if url.startswith("/"):
            url = f"{pool.scheme}://{pool.host}:{pool.port}{url}"
        headers = given.get("headers") or pool.headers
        timeout = _read_timeout(given.get("timeout")) or _read_timeout(pool.timeout)
        with intercepted(
            "urllib3", given["method"], url, headers, given.get("body"), timeout
        ) as seen:
            if seen and (body := seen.damaged_body):
                replaced = {"body": body, "headers": with_length_of(body, headers)}
                arguments, keywords = (), given | replaced
            if not (seen and seen.is_answered):
                response = wrapped(*arguments, **keywords)
                if not seen:
                    return response
                if not seen.takes_its_answer(response.status):
                    seen.receive(response.status, response.headers)
                    seen.add(response.data) if is_preloaded else copy_reads(response, seen)
                    seen.is_over = is_preloaded
                    return response
                response.close()
                response.release_conn()
            with timing_out_as(lambda: urllib3.exceptions.ReadTimeoutError(pool, url, "timed out")):
                seen.begin()
            return _rebuilt(seen, is_preloaded)

    wrap_function_wrapper(urllib3.HTTPConnectionPool, "urlopen", urlopen)


def patch_requests(requests: Any) -> None:
    def send(wrapped: Any, adapter: Any, arguments: Any, keywords: Any) -> Any:
        request = arguments[0] if arguments else keywords["request"]
        url, is_whole = request.url, needs_whole(request.url)
        timeout = _read_timeout(keywords.get("timeout"))
        with intercepted(
            "requests", request.method, url, request.headers, request.body, timeout
        ) as seen:
            if seen and (body := seen.damaged_body):
                (other := request.copy()).body = body
                other.prepare_headers(with_length_of(body, request.headers))
                keywords.pop("request", None)
                arguments = (other, *arguments[1:])
            if not (seen and seen.is_answered):
                response = wrapped(*arguments, **keywords)
                if not seen:
                    return response
                if not seen.takes_its_answer(response.status_code):
                    seen.receive(response.status_code, response.headers)
                    copy_reads(response.raw, seen)
                    _ = is_whole and response.content
                    return response
                response.close()
            with timing_out_as(lambda: requests.ReadTimeout("timed out", request=request)):
                seen.begin()
            return adapter.build_response(request, _rebuilt(seen, is_preloaded=False))

    wrap_function_wrapper(requests.adapters.HTTPAdapter, "send", send)


def _read_timeout(given: Any) -> float | None:
    """It is a number, a pair for connecting and reading, or urllib3's own object."""
    limits = (
        given[-1] if isinstance(given, tuple) else given,
        getattr(given, "_read", None),
        getattr(given, "total", None),
    )
    return min((limit for limit in limits if isinstance(limit, int | float)), default=None)


def _rebuilt(exchange: Exchange, is_preloaded: bool) -> Any:
    from urllib3 import HTTPResponse

    body = io.BufferedReader(AnswerFile(exchange))
    response: Any = HTTPResponse(
        body, exchange.headers, exchange.status, preload_content=is_preloaded
    )

    def stream(amt: int | None = 2**16, decode_content: bool | None = None) -> Iterator[bytes]:
        """Like a chunked reply, it gives what has come, and does not wait for `amt` bytes."""
        with response._error_catcher():
            yield from iter(lambda: body.read1(amt or -1), b"")

    if not is_preloaded:
        response.stream = stream
    return response
