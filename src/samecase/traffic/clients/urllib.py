"""The standard library's `urlopen`."""

import io
from copy import copy
from http.client import HTTPMessage, responses
from typing import IO, Any
from urllib.response import addinfourl

from wrapt import wrap_function_wrapper

from samecase.traffic.attempts import intercepted, needs_whole
from samecase.traffic.clients import AnswerFile, copy_reads, with_length_of
from samecase.traffic.exchange import Exchange


def patch(module: Any) -> None:
    def do_open(wrapped: Any, _: object, arguments: Any, keywords: Any) -> Any:
        request = arguments[1]
        url, headers = request.full_url, request.header_items()
        is_whole = needs_whole(url)
        with intercepted(
            "urllib", request.get_method(), url, headers, request.data, request.timeout
        ) as seen:
            if seen and (body := seen.damaged_body):
                other = copy(request)
                other.headers, other.unredirected_hdrs = {}, {}
                other.data, other.headers = body, with_length_of(body, headers)
                arguments = (arguments[0], other, *arguments[2:])
            if not (seen and seen.is_answered):
                response = wrapped(*arguments, **keywords)
                if not seen:
                    return response
                if not seen.takes_its_answer(response.status):
                    return _watched(response, seen, is_whole)
                response.close()
            seen.begin()
            return _rebuilt(seen, io.BufferedReader(AnswerFile(seen)))

    wrap_function_wrapper(module.AbstractHTTPHandler, "do_open", do_open)


def _watched(response: Any, exchange: Exchange, is_whole: bool) -> Any:
    exchange.receive(response.status, response.headers)
    copy_reads(response, exchange)
    if not is_whole:
        return response
    with response:
        return _rebuilt(exchange, io.BytesIO(response.read()))


def _rebuilt(exchange: Exchange, body: IO[bytes]) -> Any:
    headers = HTTPMessage()
    for name, value in exchange.headers.items():
        headers[name] = value
    response: Any = addinfourl(body, headers, exchange.url, exchange.status)
    response.getheader, response.getheaders = headers.get, headers.items
    response.msg = response.reason = responses.get(exchange.status, "")
    return response
