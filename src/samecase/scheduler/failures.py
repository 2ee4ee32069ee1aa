"""Who failed: the product, or something that it depends on."""

import random
import traceback
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from samecase.content import encodable
from samecase.errors import Unavailable, describe
from samecase.outages import RateLimited, by_status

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
    "HTTPClientError",  # botocore
}
# Raised while an outage was being handled, these are a fault in the handling.
_BUGS = (LookupError, AttributeError, NameError, TypeError, ArithmeticError, AssertionError)
_STATUS_NAMES = ("status_code", "status")
_LONGEST_WAIT = 120.0
_LONGEST_MESSAGE = 2000
_PACKAGE = str(Path(__file__).parent.parent)
_jitter = random.Random()


def as_unavailable(error: BaseException) -> Unavailable | None:
    """The environment's failure behind an error, however the agent wrapped it."""
    for cause in _causes(error):
        if isinstance(cause, Unavailable):
            return cause
        if isinstance(cause, BaseExceptionGroup):
            # One bug among them is the product's, whatever else went wrong at the same time.
            found = [as_unavailable(member) for member in cause.exceptions]
            outages = sorted(filter(None, found), key=lambda one: not isinstance(one, RateLimited))
            return outages[0] if all(found) else None
        kind = type(cause)
        if kind.__module__.startswith("litellm") and kind.__name__ == "APIConnectionError":
            continue  # LiteLLM wraps every error that it does not know in this one.
        if status := _status(cause):
            return by_status(status, _headers(cause), str(cause))
        if names := _CONNECTION_ERRORS.intersection(k.__name__ for k in kind.__mro__):
            return RateLimited() if "ModelRateLimitError" in names else Unavailable()
        if getattr(cause, "is_retryable", None) is True:  # LangChain's errors say so.
            return Unavailable()
    return None


def is_refusal(error: BaseException) -> bool:
    return any(400 <= _status(cause) < 500 for cause in _causes(error))


def _causes(error: BaseException) -> Iterator[BaseException]:
    queue, seen = [error], set()
    for cause in queue:
        if id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            queue += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            handled = None if isinstance(cause, _BUGS) else cause.__context__
            queue += filter(None, [cause.__cause__ or handled])


def _status(error: BaseException) -> int:
    response = getattr(error, "response", None)
    statuses = [getattr(h, name, None) for h in (error, response) for name in _STATUS_NAMES]
    if isinstance(response, dict):  # botocore
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if type(error).__module__.startswith("google"):
        statuses.append(getattr(error, "code", None))
    return next((status for status in statuses if isinstance(status, int)), 0)


def _headers(error: BaseException) -> object:
    response = getattr(error, "response", None)
    return getattr(error if response is None else response, "headers", None)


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
