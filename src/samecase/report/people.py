"""Calibrations and the review queue in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from samecase.compare.agreement import Agreement
from samecase.compare.queue import Answer, Exhibit, Queue
from samecase.errors import count
from samecase.langfuse.results import Queued
from samecase.model import Verdict
from samecase.report.comparisons import rule_name
from samecase.report.text import (
    STYLES,
    Unbroken,
    brief,
    command,
    fields,
    grid,
    section,
    table,
    text,
)

_MOST_SHOWN = 10


def render_agreement(result: Agreement) -> Iterator[RenderableType]:
    label = text("ACCEPTED", "bold green") if result.accepted else text("NOT ACCEPTED", "bold red")
    yield grid([(label, text(result.reason, "bold"))])
    verdicts = sorted({verdict for row in result.confusion.values() for verdict in row})
    counts = table("people \\ judge", *verdicts)
    for human, row in result.confusion.items():
        counts.add_row(text(human), *(text(f"{row.get(verdict, 0):,}") for verdict in verdicts))
    yield section(count(result.labels, "label"), counts)

    figures = {"accuracy": f"{result.accuracy:.3f}"}
    figures["kappa"] = "undefined" if result.kappa is None else f"{result.kappa:.3f}"
    for name, (low, high) in result.intervals.items():
        figures[name] = f"{getattr(result, name):.3f} ({low:.3f} to {high:.3f})"
    if result.judged_pass_rate is not None:
        figures["pass rate, as judged"] = f"{result.judged_pass_rate:.3f}"
    if rate := result.corrected_pass_rate:
        figures["pass rate, corrected"] = f"{rate.rate:.3f} ({rate.low:.3f} to {rate.high:.3f})"
    yield section("Agreement, with 95% intervals", fields((k, text(v)) for k, v in figures.items()))
    if wrong := result.disagreements:
        rows = [
            (
                text(x.case),
                text(f"people {x.human}, judge {x.judge} ") + brief(x.reason, 120, "dim"),
            )
            for x in wrong[:_MOST_SHOWN]
        ]
        yield section(count(len(wrong), "disagreement"), grid(rows))
    if result.entry:
        yield Unbroken(f"\nCommit {result.entry}")


def render_queue(queue: Queue) -> Iterator[RenderableType]:
    waiting = (
        f"{count(len(queue.items), 'rule')} to decide" if queue.items else "Nothing awaits a person"
    )
    label = text(queue.verdict.upper(), f"bold {STYLES[queue.verdict]}")
    yield grid([(label, text(f"{waiting} in run {queue.candidate}.", "bold"))])
    for item in queue.items:
        more = item.cases[_MOST_SHOWN:]
        rest = [text(f"\nand {len(more):,} more in `samecase view`", "dim")] if more else []
        shown = (part for exhibit in item.cases[:_MOST_SHOWN] for part in _exhibit(exhibit))
        yield section(rule_name(item), text(item.reason), *shown, *rest)
    if queue.notes:
        yield section("Notes", *map(text, queue.notes))
    for entry in queue.entries:
        yield Unbroken(f"\nCommit {entry}")
    if queue.verdict is Verdict.REVIEW:
        first = queue.items[0]
        about = [first.cases[0].case] if first.cases else ["--rule", first.rule]
        yield Unbroken(
            "\n" + command("review", "approve", *about, "--reason", "WHY", "--by", "NAME")
        )


def _exhibit(exhibit: Exhibit) -> Iterator[RenderableType]:
    def cell(side: Answer | None) -> RenderableType:
        if side is None:
            return text("not run", "dim")
        score = "no score" if side.score is None else f"{side.score:g}"
        output = text("no output", "dim") if side.output is None else brief(side.output, 600)
        return output + text("\n") + brief(f"{score} {side.reason}", 300, "dim")

    yield text(f"\n{exhibit.case}", "bold") + text(": ") + brief(exhibit.input, 300)
    sides = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for name in ("baseline", "candidate"):
        sides.add_column(name, ratio=1, overflow="fold")
    sides.add_row(cell(exhibit.baseline), cell(exhibit.candidate))
    yield sides


def render_queued(result: Queued) -> Iterator[RenderableType]:
    yield text(
        f"The queue {result.queue} got {count(result.added, 'case')}; it had {result.known:,}."
    )
    yield Unbroken(result.link)
