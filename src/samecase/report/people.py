"""Calibrations and the review queue in the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from samecase.compare.agreement import Agreement
from samecase.compare.departure import differing_parts
from samecase.compare.fields import TOOLS, name_of
from samecase.compare.queue import Answer, Exhibit, Pending, Queue, Undone
from samecase.content import as_text, same
from samecase.errors import count
from samecase.langfuse.results import Queued
from samecase.report.comparisons import rule_name
from samecase.report.ledger import to_commit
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
_EXAMPLES = 3
_LONGEST_WHOLE = 160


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
    if people := result.people:
        among = "" if people.kappa is None else f", kappa {people.kappa:.3f}"
        figures["people with each other"] = f"{people.agreed:,} of {people.outputs:,} alike{among}"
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
        yield to_commit(result.entry)


def render_queue(queue: Queue, where: list[str]) -> Iterator[RenderableType]:
    waiting = f"{count(len(queue.items), 'rule') if queue.items else 'Nothing is left'} to decide"
    label = text(queue.verdict.upper(), f"bold {STYLES[queue.verdict]}")
    if queue.decided and queue.decision:
        yield text(queue.decided)
        yield Unbroken(f"To take it back: {command('review', 'undo', queue.decision, *where)}\n")
    yield grid([(label, text(f"{waiting} in check {queue.check}.", "bold"))])
    for item in queue.items:
        yield section(rule_name(item), text(item.reason), *_pending(item))
    if queue.notes:
        yield section("Notes", *map(text, queue.notes))
    for entry in queue.entries:
        yield to_commit(entry)
    if queue.items:
        first = queue.items[0]
        about = [first.cases[0].case] if first.cases else ["--rule", first.rule]
        if first.groups:
            about = ["--group", first.groups[0].group]
            if not first.groups[0].description.startswith(name_of(TOOLS)):
                yield text("\nAdd --keep to expect the better output from now on.")
        about += ["--from", queue.bundle] if queue.bundle else []
        signed = [*about, "--reason", "WHY", "--by", "NAME", *where]
        yield Unbroken(
            "\n" + "\n".join(command("review", how, *signed) for how in ("approve", "reject"))
        )


def render_undone(result: Undone, where: list[str]) -> Iterator[RenderableType]:
    yield text(f"Taken back: {result.undone}")
    yield from map(text, result.notes)
    yield from map(to_commit, result.entries)
    if result.queue:
        yield text("")
        yield from render_queue(result.queue, where)


def _pending(item: Pending) -> Iterator[RenderableType]:
    exhibits = {exhibit.case: exhibit for exhibit in item.cases}
    for alike in item.groups[:_MOST_SHOWN]:
        title = f"\n{alike.description}, {count(len(alike.cases), 'case')}"
        yield text(title, "bold") + text(f"  --group {alike.group}", "dim")
        if alike.needs_samples:
            yield from (part for id in alike.cases[:_EXAMPLES] for part in _exhibit(exhibits[id]))
        else:
            yield from (brief(exhibits[id].input, 72, "dim") for id in alike.cases[:_EXAMPLES])
    grouped = {id for alike in item.groups for id in alike.cases}
    single = [exhibit for exhibit in item.cases if exhibit.case not in grouped]
    for exhibit in single[:_MOST_SHOWN]:
        yield from _exhibit(exhibit)
    if more := len(item.groups[_MOST_SHOWN:]) + len(single[_MOST_SHOWN:]):
        yield text(f"\nand {more:,} more in `samecase view`", "dim")
    if not item.cases:
        yield text("No single case is left to decide. This is about the rule as a whole.")


def _exhibit(exhibit: Exhibit) -> Iterator[RenderableType]:
    def cell(side: Answer | None, output: Any) -> RenderableType:
        if side is None:
            return text("not run", "dim")
        score = [] if side.score is None else [f"score {side.score:g}"]
        shown = text("no output", "dim") if output is None else brief(output, 600)
        return (
            shown + text("\n") + brief(": ".join(filter(None, [*score, side.reason])), 300, "dim")
        )

    answers = exhibit.baseline, exhibit.candidate
    before, after = (answer and answer.output for answer in answers)
    is_long = len(as_text(before)) > _LONGEST_WHOLE and not same(before, after)
    outputs = differing_parts(before, after) if is_long else (before, after)

    yield text(f"\n{exhibit.case}", "bold") + text(": ") + brief(exhibit.input, 300)
    sides = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for name in ("baseline", "candidate"):
        sides.add_column(name, ratio=1, overflow="fold")
    sides.add_row(*map(cell, answers, outputs))
    yield sides


def render_queued(result: Queued) -> Iterator[RenderableType]:
    yield text(
        f"The queue {result.queue} got {count(result.added, 'case')}; it had {result.known:,}."
    )
    yield Unbroken(result.link)
