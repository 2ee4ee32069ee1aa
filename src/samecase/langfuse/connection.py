"""Opens a connection. The SDK is imported only then."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from samecase.errors import UsageError
from samecase.langfuse.settings import Keys

if TYPE_CHECKING:
    from samecase.langfuse.server import Server


def connect(keys: Keys | None = None) -> "Server":
    """With the environment's keys, unless given others. It sends no request."""
    keys = keys or Keys.from_environment()
    if not find_spec("langfuse"):
        raise UsageError("Install the Langfuse SDK: pip install 'samecase[langfuse]'.")
    from samecase.langfuse.server import Server

    return Server(keys)


@contextmanager
def connected() -> Iterator["Server"]:
    """A server that has answered, and has accepted the keys."""
    with closing(connect()) as server:
        _ = server.project
        yield server
