from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from rich.console import RenderableType
from rich.segment import Segment, Segments

from samecase.bundle import Unpacked
from samecase.compare.agreement import Agreement
from samecase.compare.comparison import Comparison
from samecase.compare.details import CaseDetail, RunEntry, Snapshot
from samecase.compare.queue import Queue
from samecase.compare.summary import FirstPass, Summary
from samecase.datasets.lint import Lint
from samecase.datasets.outcomes import Added, Exported, Imported
from samecase.errors import UsageError
from samecase.gate import Plan
from samecase.gate.sweep import Sweep
from samecase.langfuse.results import Diagnosis, Pulled, Pushed, Queued, Synced
from samecase.ledger.results import Approved, History, Recorded
from samecase.model import Result
from samecase.replay.results import Frozen
from samecase.report import (
    cases,
    comparisons,
    files,
    langfuse,
    ledger,
    people,
    plans,
    runs,
    sweeps,
    upkeep,
)
from samecase.report.text import Unbroken, command, console, printable
from samecase.store.upkeep import Pruned, Verified

Report = Result | list[RunEntry]

_RENDERERS: dict[type, Callable[[Any], Iterable[RenderableType]]] = {
    Plan: plans.render,
    Recorded: ledger.render_recorded,
    History: ledger.render_history,
    Approved: ledger.render_approved,
    Imported: files.render_imported,
    Exported: files.render_exported,
    Unpacked: files.render_unpacked,
    Verified: upkeep.render_verified,
    Pruned: upkeep.render_pruned,
    Added: files.render_added,
    Lint: files.render_lint,
    Snapshot: files.render_snapshot,
    Frozen: files.render_frozen,
    Agreement: people.render_agreement,
    Queue: people.render_queue,
    Queued: people.render_queued,
    Synced: langfuse.render_synced,
    Pushed: langfuse.render_pushed,
    Pulled: langfuse.render_pulled,
    Diagnosis: langfuse.render_diagnosis,
}


def print_report(
    result: Report,
    *,
    file: TextIO | None = None,
    suite: str | PathLike[str] | None = None,
    full: bool = False,
) -> None:
    """Prints what the command line would. `suite` goes into the closing command."""
    parts: Iterable[RenderableType]
    more: list[str] = []
    is_elsewhere = suite and Path(suite).resolve() != Path("samecase.toml").resolve()
    where = ["--suite", str(suite)] if is_elsewhere else []
    match result:
        case Comparison():
            parts, more = comparisons.render(result, where), comparisons.next_step(result)
        case Summary():
            parts, more = runs.render_summary(result), runs.next_step(result)
        case FirstPass():
            parts, more = runs.render_first_pass(result), runs.step_after(result)
        case Sweep():
            parts, more = sweeps.render(result), sweeps.next_step(result)
        case CaseDetail():
            parts = cases.render(result, full=full)
        case list():
            parts = runs.render_list(result)
        case _ if type(result) in _RENDERERS:
            parts = _RENDERERS[type(result)](result)
        case _:
            kind = type(result).__name__
            raise UsageError(f"There is no report for a {kind}. Give a command's whole result.")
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


def _trimmed(line: list[Segment]) -> list[Segment]:
    """Without the spaces that tables pad with, which clutter a log."""
    while line and not line[-1].text.strip():
        line.pop()
    if line:
        line[-1] = Segment(line[-1].text.rstrip(), line[-1].style)
    return [*line, Segment.line()]
