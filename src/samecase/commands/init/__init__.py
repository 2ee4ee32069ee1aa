"""`init`: the starter suite, or a suite around an agent that exists."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from samecase.commands.init.existing import Target, Written, around
from samecase.commands.init.starter import copy_starter
from samecase.errors import UsageError


def init(
    folder: Path,
    task: str | None,
    cases: str | PathLike[str] | None,
    *,
    input: str | Sequence[str],
    metadata: str | Sequence[str],
    baseline_url: str | None,
    command: str | None = None,
    start: str | None = None,
    encoding: str,
) -> Written:
    if not (task or cases or input or metadata or baseline_url or command or start):
        return Written(copy_starter(folder), [], [])
    if bool(task) == bool(command) or not cases:
        raise UsageError(
            "Give your agent, as --task or as --command, and a file of requests for it, as --cases."
        )
    if start and not (task and task.startswith(("/", "http://"))):
        raise UsageError("With --start, give the path that takes a request, as in --task /chat.")
    return around(
        folder,
        Target(task or "", baseline_url, command, start),
        Path(cases),
        input=[input] if isinstance(input, str) else input,
        metadata=[metadata] if isinstance(metadata, str) else metadata,
        encoding=encoding,
    )
