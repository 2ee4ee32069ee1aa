"""Which answers of a provider are its own failure, and how long it wants to be left alone."""

import re
import time
from typing import Any

from samecase.errors import Unavailable

SLOW_DOWN_STATUSES = (429, 529)  # The second is Anthropic's "overloaded".
# A wrong key, no credit left, no permission, and timeouts. 424 is Bedrock's failed model.
_PROVIDER_STATUSES = (401, 402, 403, 408, 424, 429)
_RETRY_DELAY = re.compile(r"""retryDelay['"]:\s*['"]([0-9]+(?:\.[0-9]+)?)s""")  # Google's
_SLOW_DOWN = re.compile(
    r"overloaded|rate.?limit|throttl|resource.?exhausted|\b429\b", re.IGNORECASE
)
# Anthropic, Gemini and DashScope answer these with 400, as if the request were wrong.
_ABOUT_THE_ACCOUNT = re.compile(
    r"credit balance|billing|usage limits?|quota|arrearage|insufficient.(balance|credit|funds)|"
    r"api.?key|location is not supported|budget has been exceeded|余额|欠费",
    re.IGNORECASE,
)
_BAD_REQUEST = re.compile(
    r"invalid.(request|prompt|argument)|bad.?request|validation|context.(length|size)|"
    r"content.(filter|policy)|tool.use.failed|\b400\b",
    re.IGNORECASE,
)


class RateLimited(Unavailable):
    """A provider wants fewer calls."""


def by_status(status: int, headers: Any, body: str = "", message: str = "") -> Unavailable | None:
    is_of_the_account = status == 400 and _ABOUT_THE_ACCOUNT.search(body)
    if not (status in _PROVIDER_STATUSES or 500 <= status < 600 or is_of_the_account):
        return None
    kind = RateLimited if status in SLOW_DOWN_STATUSES else Unavailable
    delay = _RETRY_DELAY.search(body)
    return kind(message, retry_after=float(delay[1]) if delay else retry_after(headers))


def by_error_event(error: str, message: str = "") -> Unavailable | None:
    """For an error inside a stream, which has no status of its own."""
    if _SLOW_DOWN.search(error):
        return RateLimited(message)
    is_the_requests = _BAD_REQUEST.search(error) and not _ABOUT_THE_ACCOUNT.search(error)
    return None if is_the_requests else Unavailable(message)


def retry_after(headers: Any) -> float | None:
    from email.utils import parsedate_to_datetime

    if not hasattr(headers, "get"):
        return None
    if _is_number(milliseconds := headers.get("retry-after-ms") or ""):
        return float(milliseconds) / 1000
    if _is_number(value := headers.get("retry-after") or ""):
        return float(value)
    try:
        return parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return None


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
