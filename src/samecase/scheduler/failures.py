"""Who failed: the product, or something that it depends on."""

import random
import time
import traceback
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

from samecase.content import encodable
from samecase.errors import Unavailable, describe

SLOW_DOWN_STATUSES = (429, 529)  # The second is Anthropic's "overloaded".
_PROVIDER_STATUSES = (401, 403, 408, 429)
# By name, since the libraries that define them are the agent's dependencies and not ours.
_CONNECTION_ERRORS = {
    "ConnectionError",  # Python and requests
    "gaierror",
    "APIConnectionError",  # the providers' SDKs
    "ModelConnectionError",  # LangChain
    "ModelRateLimitError",
    "ModelTimeoutError",
    "NetworkError",  # httpx
    "TimeoutException",
    "RemoteProtocolError",
    "ProxyError",
    "ClientConnectionError",  # aiohttp
    "Timeout",  # requests
}
# Raised while an outage was being handled, these are a fault in the handling.
_BUGS = (LookupError, AttributeError, NameError, TypeError, ArithmeticError, AssertionError)
_LONGEST_WAIT = 120.0
_LONGEST_MESSAGE = 2000
_PACKAGE = str(Path(__file__).parent.parent)
_jitter = random.Random()


class RateLimited(Unavailable):
    """A provider wants fewer calls."""


def as_unavailable(error: BaseException) -> Unavailable | None:
    """The environment's failure behind an error, however the agent wrapped it."""
    for cause in _causes(error):
        if isinstance(cause, Unavailable):
            return cause
        response = getattr(cause, "response", None)
        status = _status(cause) or _status(response)
        if status in _PROVIDER_STATUSES or 500 <= status < 600:
            headers = getattr(cause if response is None else response, "headers", None)
            kind = RateLimited if status in SLOW_DOWN_STATUSES else Unavailable
            return kind(retry_after=retry_after(headers))
        if status:
            return None
        if names := _CONNECTION_ERRORS.intersection(k.__name__ for k in type(cause).__mro__):
            return RateLimited() if "ModelRateLimitError" in names else Unavailable()
    return None


def is_refusal(error: BaseException) -> bool:
    holders = (h for cause in _causes(error) for h in (cause, getattr(cause, "response", None)))
    return any(400 <= _status(holder) < 500 for holder in holders)


def _causes(error: BaseException) -> Iterator[BaseException]:
    queue, seen = [error], set()
    for cause in queue:
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            queue += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            handled = None if isinstance(cause, _BUGS) else cause.__context__
            queue += filter(None, [cause.__cause__ or handled])


def _status(holder: object) -> int:
    statuses = (getattr(holder, name, None) for name in ("status_code", "status"))
    return next((status for status in statuses if isinstance(status, int)), 0)


def retry_after(headers: Any) -> float | None:
    from email.utils import parsedate_to_datetime

    if not (value := headers.get("retry-after") if hasattr(headers, "get") else None):
        return None
    try:
        is_seconds = value.replace(".", "", 1).isdecimal()
        return (
            float(value) if is_seconds else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None


def backoff(retry: int, retry_after: float | None) -> float:
    """Seconds to wait before a retry, counted from 0."""
    if retry_after is None:
        retry_after = 0.5 * 2.0 ** min(retry, 8) * _jitter.uniform(0.75, 1.25)
    return min(max(0.0, retry_after), _LONGEST_WAIT)


def message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        return message(error.exceptions[0])
    text = describe(error)
    return encodable(text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}…")


def stack(error: BaseException) -> str:
    """The traceback from the user's first frame on."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = dropwhile(lambda frame: frame.filename.startswith(_PACKAGE), frames)
    return encodable("".join(traceback.format_list(list(theirs))))
