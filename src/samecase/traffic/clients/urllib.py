"""The standard library's `urlopen`."""

import io
from http.client import HTTPMessage, responses
from typing import Any
from urllib.response import addinfourl

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted, needs_whole
from samecase.traffic.clients import copy_reads
from samecase.traffic.exchange import Exchange


def patch(module: Any) -> None:
    def do_open(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
        request = arguments[1]
        url, headers = request.full_url, request.header_items()
        is_whole = needs_whole(url)
        with intercepted(
            "urllib", request.get_method(), url, headers, request.data, request.timeout
        ) as seen:
            if seen and seen.is_answered:
                return _rebuilt(seen)
            response = wrapped(*arguments, **keywords)
            if not seen:
                return response
            seen.receive(response.status, response.headers)
            copy_reads(response, seen)
            if not is_whole:
                return response
            with response:
                response.read()
            return _rebuilt(seen)

    wrap_function_wrapper(module.AbstractHTTPHandler, "do_open", do_open)


def _rebuilt(exchange: Exchange) -> Any:
    headers = HTTPMessage()
    for name, value in exchange.headers.items():
        headers[name] = value
    response: Any = addinfourl(io.BytesIO(exchange.content), headers, exchange.url, exchange.status)
    response.msg = response.reason = responses.get(exchange.status, "")
    return response
