"""HTTP beneath the SDK: one deadline, rate limits, and retries only where they are safe."""

import threading
import time
from concurrent.futures import Future
from itertools import count
from typing import Any

import httpx

from samecase.content import excerpt
from samecase.errors import describe
from samecase.langfuse.settings import Keys, ServerError

_REQUEST_SECONDS = 30
_RETRIES = 3
_RATE_LIMIT_RETRIES = 10
_LONGEST_PAUSE = 120
# Sent twice, these store twice. Everything else is a read, or an upsert by id.
_NOT_REPEATABLE = ("/otel/v1/traces", "/v2/prompts", "/score-configs", "/items")
_REMEDIES = {
    401: "Check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, and that they belong to this server.",
    403: "Use the keys of a project, and check that its plan allows this.",
    413: "Raise the size limit of the server, or of the proxy before it.",
    429: "Try again when its rate limit allows.",
}


class Transport(httpx.Client):
    """Raises for every failure, so the SDK's own retries, which know no deadline, never start."""

    def __init__(self, keys: Keys) -> None:
        super().__init__(
            base_url=f"{keys.url}/api/public",
            auth=(keys.public, keys.secret),
            timeout=_REQUEST_SECONDS,
        )
        self._address = keys.url
        self._deadline = float("inf")
        self._has_answered = False

    def allow(self, seconds: float) -> None:
        """Sets the time that all requests from now on may take together."""
        self._deadline = time.monotonic() + seconds

    @property
    def seconds(self) -> float:
        """Those that one request may take now."""
        return max(0, min(_REQUEST_SECONDS, self._deadline - time.monotonic()))

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        # Cloud allows few deletions a day, and waiting for the next would hold up everything else.
        patience = 0 if request.method == "DELETE" else _RATE_LIMIT_RETRIES
        is_repeatable = request.method != "POST" or not request.url.path.endswith(_NOT_REPEATABLE)
        for retry in count():
            try:
                return self._send_once(request, options)
            except ServerError as error:
                pause = error.retry_after or 0.25 * 2**retry
                is_passing = error.status in (None, 408, 429) or (error.status or 0) >= 500
                if (
                    not is_passing
                    or (error.may_be_stored and not is_repeatable)
                    or retry >= (patience if error.status == 429 else _RETRIES)
                    or pause > min(_LONGEST_PAUSE, self._deadline - time.monotonic())
                ):
                    raise
            time.sleep(pause)
        raise AssertionError

    def _send_once(self, request: httpx.Request, options: dict[str, Any]) -> httpx.Response:
        out_of_time = f"{self._address} needed more time than [langfuse] wait allows."
        if not (seconds := self.seconds):
            raise ServerError(out_of_time)
        reply: Future[httpx.Response] = Future()

        def fetch() -> None:
            try:
                reply.set_result(httpx.Client.send(self, request, **options))
            except Exception as error:
                reply.set_exception(error)

        # httpx times each read alone, and no name lookup, so only a thread can hold a deadline.
        threading.Thread(target=fetch, daemon=True).start()
        try:
            response = reply.result(seconds)
        except (TimeoutError, httpx.TimeoutException):
            late = f"{self._address} did not answer in time. Check that it is up."
            is_just_busy = self._has_answered and seconds < _REQUEST_SECONDS
            raise ServerError(out_of_time if is_just_busy else late, may_be_stored=True) from None
        except httpx.HTTPError as error:
            raise ServerError(
                f"{self._address} cannot be reached ({describe(error)}). Check LANGFUSE_BASE_URL, "
                "and that the server is up.",
                may_be_stored=not isinstance(error, httpx.ConnectError),
            ) from None
        self._has_answered = True
        if not response.is_success:
            raise self._refusal(response)
        if response.content and "json" not in response.headers.get("content-type", ""):
            wrong = f"{self._address} does not answer as Langfuse does. Check LANGFUSE_BASE_URL."
            raise ServerError(wrong, response.status_code)
        return response

    def _refusal(self, response: httpx.Response) -> ServerError:
        status, said = response.status_code, excerpt(" ".join(response.text.split()), 240)
        remedy = _REMEDIES.get(status, "Look at the server's logs." if status >= 500 else "")
        if response.is_redirect:
            remedy = f"Set LANGFUSE_BASE_URL to where it leads: {response.headers.get('location')}"
        error = ServerError(
            f"{self._address} answered {status}: {said}. {remedy}".strip(),
            status,
            may_be_stored=status >= 500 and status != 503,
        )
        if (after := response.headers.get("retry-after", "")).replace(".", "", 1).isdecimal():
            error.retry_after = float(after)
        return error
