"""Keeps other users and other sites out.

The address begins with a token, which only its owner can read from the store's folder. It stays the
same from one start to the next, so that bookmarks hold.
"""

import hmac
import os
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from html import escape
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from samecase.workspace import Workspace

_COOKIE_SECONDS = 30 * 86_400
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_USER = os.getuid() if hasattr(os, "getuid") else None


def viewer_token(workspace: Workspace) -> str:
    """One that another user may have read or written is replaced."""
    workspace.lock("viewer")
    path = workspace.store.folder / f"viewer-{_USER}.token"
    with suppress(OSError):
        file, token = path.lstat(), path.read_bytes()
        is_private = _USER is None or (file.st_uid == _USER and not file.st_mode & 0o077)
        if is_private and re.fullmatch(rb"[0-9a-f]{32}", token):
            return token.decode()
    _write_private(path, new := secrets.token_hex(16))
    return new


@contextmanager
def redirect_file(folder: Path, address: str) -> Iterator[str]:
    """What a browser opens in place of the address: every user can read its command line."""
    path = folder.resolve() / f"viewer-{urlsplit(address).port}.html"
    _write_private(path, f'<meta http-equiv="refresh" content="0; url={escape(address)}/">')
    try:
        yield path.as_uri()
    finally:
        path.unlink(missing_ok=True)


def _write_private(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode())


class Guard:
    """A browser that has had the token gets a cookie, with which an address may leave it out.

    Browsers send a cookie to every port. So each viewer's has a name of its own, does not give the
    token away, and ends.
    """

    def __init__(self, token: str) -> None:
        self._token = token
        self._cookie = f"samecase-{self._signature('name')[:8]}"

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        first_part = request.scope["path"].removeprefix("/").partition("/")[0]
        has_token = _is_same(first_part, self._token)
        if not (has_token or self._has_cookie(request)):
            return PlainTextResponse("Open the whole address that `samecase view` printed.", 403)
        own = f"http://{request.headers['host']}"
        # A script may give the printed address as its origin.
        is_ours = request.headers.get("origin") in (own, f"{own}/{self._token}")
        if request.method not in ("GET", "HEAD") and not is_ours:
            return PlainTextResponse("Only the viewer's own pages may write.", 403)
        response = await call_next(request)
        response.headers.update(_HEADERS)
        if has_token:
            end = str(int(time.time()) + _COOKIE_SECONDS)
            value = f"{end}.{self._signature(end)}"
            response.set_cookie(
                self._cookie, value, _COOKIE_SECONDS, httponly=True, samesite="strict"
            )
        return response

    def _has_cookie(self, request: Request) -> bool:
        end, _, signature = request.cookies.get(self._cookie, "").partition(".")
        return _is_same(signature, self._signature(end)) and int(end) > time.time()

    def _signature(self, text: str) -> str:
        return hmac.digest(self._token.encode(), text.encode(), "sha256").hex()


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
