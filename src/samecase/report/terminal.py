from collections.abc import Iterable
from os import PathLike
from typing import TextIO

from rich.console import RenderableType
from rich.segment import Segment, Segments

from samecase.compare.comparison import Comparison
from samecase.compare.details import CaseDetail, RunEntry
from samecase.compare.queue import Queue, Undone
from samecase.compare.summary import FirstPass, Summary
from samecase.errors import UsageError
from samecase.gate.sweep import Sweep
from samecase.model import Result
from samecase.model.audit import Audit
from samecase.report import (
    audit,
    cases,
    comparisons,
    people,
    runs,
    sweeps,
)
from samecase.report.text import Unbroken, command, console, printable, suite_option

Report = Result | list[RunEntry]


def print_report(
    result: Report,
    *,
    file: TextIO | None = None,
    suite: str | PathLike[str] | None = None,
    full: bool = False,
) -> None:
    """Prints what the command line would. `suite` goes into the closing command.

    With `full`, a verdict has all that --verbose shows, and a case all that --full does.
    """
    parts: Iterable[RenderableType]
    more: list[str] = []
    where = suite_option(suite)
    match result:
        case Comparison():
            parts, more = (
                comparisons.render(result, where, verbose=full),
                comparisons.next_step(result),
            )
        case Summary():
            parts, more = runs.render_summary(result), runs.next_step(result)
        case FirstPass():
            parts, more = runs.render_first_pass(result), runs.step_after(result)
        case Sweep():
            parts, more = sweeps.render(result), sweeps.next_step(result)
        case Audit():
            parts, more = audit.render(result), audit.next_step(result)
        case CaseDetail():
            parts = cases.render(result, full=full)
        case Queue():
            parts = people.render_queue(result, where)
        case Undone():
            parts = people.render_undone(result, where)
        case list():
            parts = runs.render_list(result)
        case _:
            parts = _render_other(result)
    if isinstance(result, Comparison | Summary | Sweep) and result.link:
        parts = [*parts, Unbroken(f"\nLangfuse: {result.link}")]
    out = console(file)
    for part in parts:
        if isinstance(part, Unbroken):
            out.print(printable(part), soft_wrap=True)
            continue
        lines = out.render_lines(part, pad=False)
        out.print(Segments(segment for line in lines for segment in _trimmed(line)), end="")
    if more:
        out.print()
        out.print(command(more[0], *where, *more[1:]), style="bold", soft_wrap=True)


def _render_other(result: Result) -> Iterable[RenderableType]:
    from samecase.report.renderers import RENDERERS

    if type(result) not in RENDERERS:
        kind = type(result).__name__
        raise UsageError(f"There is no report for a {kind}. Give a command's whole result.")
    return RENDERERS[type(result)](result)


def _trimmed(line: list[Segment]) -> list[Segment]:
    """Without the spaces that tables pad with, which clutter a log."""
    while line and not line[-1].text.strip():
        line.pop()
    if line:
        line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
    return [*line, Segment.line()]
