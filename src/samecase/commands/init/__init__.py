"""`init`: the starter suite, or a suite around an agent that exists."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from samecase.commands.init.existing import Written, around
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
    encoding: str,
) -> Written:
    if not (task or cases or input or metadata or baseline_url):
        return Written(copy_starter(folder), [], [])
    if not (task and cases):
        raise UsageError("Give both --task, your agent, and --cases, a file of requests for it.")
    return around(
        folder,
        task,
        Path(cases),
        input=[input] if isinstance(input, str) else input,
        metadata=[metadata] if isinstance(metadata, str) else metadata,
        baseline_url=baseline_url,
        encoding=encoding,
    )
