"""The `[langfuse]` table, and the keys, which come from the environment alone."""

import os
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from samecase.errors import Unavailable, UsageError
from samecase.model import Table

_VARIABLES = ("LANGFUSE_BASE_URL", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")


class ServerError(Unavailable):
    """The server is down, slow or refusing."""

    def __init__(self, message: str, status: int | None = None, *, may_be_stored: bool = False):
        super().__init__(message)
        self.status = status
        self.may_be_stored = may_be_stored
        """Whether the server may have acted on the request all the same."""


def _findable(name: str) -> str:
    folders = name.split("/")
    if "|" in name or not name.isprintable() or any(f.strip() in ("", ".", "..") for f in folders):
        raise ValueError("Langfuse could not find this name again. Drop any | and any empty folder")
    return name


Name = Annotated[str, AfterValidator(_findable)]


class LangfuseTable(Table):
    """With this table and the LANGFUSE_* variables, every run appears as an experiment."""

    dataset: Name | None = Field(None, description="Left out: the suite's name.")
    experiment: str | None = Field(None, description="Left out: the suite's name.")
    prompts: dict[str, Name] = Field({}, description="A param's name there. Default: SUITE/PARAM.")
    wait: float = Field(10, gt=0, description="Seconds that a run or check may spend on Langfuse.")
    read_back: float = Field(30, gt=0, description="Seconds that the server may take to store.")


@dataclass(frozen=True)
class Keys:
    url: str
    public: str = field(repr=False)
    secret: str = field(repr=False)

    @staticmethod
    def are_mentioned() -> bool:
        """Whether the environment has any of the variables, if only an empty one."""
        return any(name in os.environ for name in _VARIABLES)

    @classmethod
    def from_environment(cls) -> "Keys":
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        # The SDK's older name. Unlike the SDK, this never falls back on Langfuse Cloud.
        values[_VARIABLES[0]] = values[_VARIABLES[0]] or os.environ.get("LANGFUSE_HOST", "").strip()
        if unset := [name for name, value in values.items() if not value]:
            raise UsageError(f"Set {' and '.join(unset)}, from the project's settings in Langfuse.")
        url, public, secret = values.values()
        if not _is_address(url):
            raise UsageError(
                "LANGFUSE_BASE_URL must be an address such as http://localhost:3000, with no "
                "password in it."
            )
        return cls(url.rstrip("/").removesuffix("/api/public"), public, secret)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and url.isprintable()
