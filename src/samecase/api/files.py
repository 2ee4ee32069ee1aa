"""The commands that need no suite."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from samecase.bundle import Unpacked, unpack
from samecase.compare.comparison import Comparison
from samecase.gate import Decision

File = str | PathLike[str]
Range = tuple[float, float]


def compare_files(
    baseline: File,
    candidate: File,
    *,
    by: Sequence[str] = (),
    related_by: str | None = None,
    range: Range = (0, 1),
    common: bool = False,
) -> Comparison:
    """The paired differences. `related_by` names the column that groups related cases."""
    from samecase.commands import gate
    from samecase.sides.stored import read_pair

    runs = read_pair(Path(baseline), Path(candidate), range, related_by)
    return gate.compare_files(*runs, by=by, cluster=related_by, common=common)


def gate_files(
    baseline: File,
    candidate: File,
    *,
    max_drop: float | str | None = None,
    by: str | None = None,
    deterministic: bool = False,
    related_by: str | None = None,
    range: Range = (0, 1),
    common: bool = False,
) -> Decision:
    """The verdict of the default rule: no score may fall by more than `max_drop`."""
    from samecase.commands import gate
    from samecase.sides.stored import read_pair

    runs = read_pair(Path(baseline), Path(candidate), range, related_by)
    return gate.gate_files(
        *runs,
        max_drop=max_drop,
        by=by,
        deterministic=deterministic,
        cluster=related_by,
        common=common,
    )


def import_bundle(file: str | PathLike[str], folder: str | PathLike[str] = ".") -> Unpacked:
    """Unpacks a bundle into a folder. It runs no code, and replaces no file."""
    return unpack(Path(file), Path(folder))


def init(
    folder: File = ".",
    *,
    task: str | None = None,
    cases: File | None = None,
    input: str | Sequence[str] = (),
    baseline_url: str | None = None,
    encoding: str = "utf-8",
    metadata: str | Sequence[str] = (),
    command: str | None = None,
    start: str | None = None,
) -> list[Path]:
    """Writes a suite, and returns its files. It overwrites nothing.

    `task` is your `module:function` or address, and `cases` a log of its requests. Without them,
    it writes a small example. The cases hold what the task is given, and the columns in `metadata`.
    `command` is for an agent that is a program. `start` starts a server, whose path is then `task`.
    """
    from samecase.commands.init import init

    return init(
        Path(folder),
        task,
        cases,
        input=input,
        metadata=metadata,
        baseline_url=baseline_url,
        command=command,
        start=start,
        encoding=encoding,
    ).files


def write_reports(
    decision: Decision,
    *,
    html: File | None = None,
    markdown: File | None = None,
    junit: File | None = None,
    suite: File | None = None,
) -> None:
    """With the `suite` that gave the verdict, the HTML report also has its cases' traces."""
    from samecase.commands import reports

    reports.write_verdict(decision, html=html, markdown=markdown, junit=junit, suite=suite)
