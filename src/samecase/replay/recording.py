"""The table `[replay]`, and the file that it names."""

from collections import defaultdict
from collections.abc import Iterable, Set
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec
from pydantic import Field, model_validator

from samecase.content import digest, excerpt
from samecase.datasets import as_lines, json_lines, read_text, write_file
from samecase.errors import UsageError
from samecase.model import Result, Table

FORMAT = 1


class ReplayTable(Table):
    """The dependencies that answer from a recording. All else stays live, model calls included."""

    file: str = "recording.jsonl"
    tools: list[str] = Field([], description="LangChain tools and @samecase.tool functions.")
    hosts: list[str] = Field([], description="Each as HOST, HOST:PORT or either with a /PATH.")

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.tools or self.hosts):
            raise ValueError('name what to freeze: tools = ["search"] or hosts = ["api.shop.test"]')
        if schemed := [host for host in self.hosts if "://" in host]:
            raise ValueError(f"write {schemed[0]} without its {schemed[0].partition('/')[0]}//")
        return self

    def host_of(self, url: str) -> str | None:
        """The entry of `hosts` that freezes this address."""
        asked = urlsplit(url)
        port = asked.port or (443 if asked.scheme == "https" else 80)
        for host in self.hosts:
            frozen = urlsplit(f"//{host}")
            is_there = frozen.hostname == asked.hostname and frozen.port in (None, port)
            if is_there and asked.path.startswith(frozen.path):
                return host
        return None


class Exchange(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One request of one case, with its reply."""

    case: str
    request: dict[str, Any]
    """`tool` and `arguments`, or `method`, `url` and `body`."""
    reply: Any = None
    error: tuple[str, str] | None = None
    """The class and message of what a tool raised."""
    seconds: float = 0.0

    @property
    def is_failure(self) -> bool:
        """Whether an outage or a wrong key would explain it."""
        status = self.reply["status"] if "url" in self.request and self.reply else 0
        return self.error is not None or status in (401, 403, 408, 429) or status >= 500


def describe(request: dict[str, Any]) -> str:
    if "tool" in request:
        return f"{request['tool']}({excerpt(request['arguments'], 300)})"
    body = "" if request["body"] is None else f" with {excerpt(request['body'], 300)}"
    return f"{request['method']} {request['url']}{body}"


class Recording:
    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self._replies: dict[tuple[str, str], list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            self._replies[exchange.case, digest(exchange.request)].append(exchange)

    @classmethod
    def read(cls, path: Path) -> "Recording":
        """A file that is not there is an empty recording."""
        rows = list(json_lines(read_text(path), path)) if path.exists() else []
        if rows and rows[0].cells != {"format": FORMAT}:
            raise UsageError(
                f'{path} does not start with {{"format": {FORMAT}}}. If it is a recording, upgrade '
                "samecase; if not, name another file in [replay]."
            )
        exchanges = []
        for place, cells in rows[1:]:
            try:
                exchanges.append(msgspec.convert(cells, Exchange))
            except msgspec.ValidationError as error:
                raise UsageError(f"{place}: {error}. Restore the line, or delete it.") from None
        return cls(exchanges)

    def write(self, path: Path) -> None:
        write_file(path, as_lines([{"format": FORMAT}, *self.exchanges]))

    @property
    def exchanges(self) -> list[Exchange]:
        return [exchange for key in sorted(self._replies) for exchange in self._replies[key]]

    @cached_property
    def version(self) -> str:
        return digest(msgspec.to_builtins(self.exchanges))

    def replies(self, case: str, request: dict[str, Any]) -> list[Exchange]:
        """In the order that the case got them, if it asked the same more than once."""
        return self._replies.get((case, digest(request)), [])

    def of_case(self, case: str) -> list[Exchange]:
        return self._by_case.get(case, [])

    @cached_property
    def _by_case(self) -> dict[str, list[Exchange]]:
        return {case: list(own) for case, own in groupby(self.exchanges, lambda each: each.case)}

    def extended(self, attempts: Iterable[list[Exchange]]) -> "Recording":
        """With the replies that it lacked. One that it has is never replaced."""
        whole = Recording(self.exchanges)
        for exchanges in attempts:
            for key, replies in Recording(exchanges)._replies.items():
                whole._replies[key] += replies[len(whole._replies[key]) :]
        return whole

    def renewed(self, fresh: "Recording", whole: Set[str] = frozenset()) -> "Recording":
        """The fresh replies, and its own where those are missing or have turned into failures.

        A case that ran `whole` and got good replies loses those that it did not ask for again.
        """
        failing = {
            key
            for key, replies in fresh._replies.items()
            if _has_failure(replies) and not _has_failure(self._replies.get(key, []))
        }
        answered = {case for case, _ in fresh._replies} - {case for case, _ in failing}
        done = answered.intersection(whole)
        merged = Recording(fresh.exchanges)
        for key, replies in self._replies.items():
            if key in failing:
                merged._replies[key] = list(replies)
            elif key[0] not in done:
                merged._replies[key] += replies[len(merged._replies[key]) :]
        return merged


def _has_failure(replies: list[Exchange]) -> bool:
    return any(exchange.is_failure for exchange in replies)


class Replay(msgspec.Struct):
    """What is frozen, and the replies."""

    table: ReplayTable
    recording: Recording
    is_recording: bool = False
    """Whether what the recording lacks is fetched, and noted in the trace."""


class Frozen(Result):
    """A recording after `replay record`."""

    file: str
    version: str
    requests: int
    added: int
    failed: list[str]
    """The cases that met an environment error, and so recorded nothing."""
    notes: list[str]
