"""Changes to the contract, the ledger's history and approvals in the terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType

from samecase.errors import count, some
from samecase.ledger.results import Approved, History, Recorded
from samecase.model import Amendment
from samecase.report.text import Unbroken, grid, section, text

_MOST_LINES = 15
_EASIER = ("loosened", "removed", "relabelled")


def amendment_lines(amendments: Sequence[Amendment]) -> Iterator[tuple[Amendment, str]]:
    """Neighbours that differ in nothing but their names share a line."""

    def alike(a: Amendment) -> object:
        return a.part, a.how, a.detail, a.reason, a.by

    for _, group in groupby(amendments, key=alike):
        first, *others = group
        part = first.part.replace("_", " ")
        what = f"{part} [{first.name}]" if part == "settings" else f"{part} {first.name}"
        if others:
            names = some([first.name, *(other.name for other in others)])
            what = f"{count(len(others) + 1, part.removesuffix('s'))}: {names}"
        yield first, f"{what} ({first.detail})" if first.detail else what


def why(amendment: Amendment) -> str:
    if amendment.reason is None:
        return "no reason is recorded"
    return f"{amendment.by}, {amendment.at:%Y-%m-%d}: {amendment.reason}"


def render_amendments(amendments: Sequence[Amendment], *, reasons: bool = True) -> RenderableType:
    lines = list(amendment_lines(amendments))
    rows = [
        (
            text(first.how, "yellow" if first.how in _EASIER else "dim"),
            text(what) + text(f"\n{why(first)}" if reasons else "", "dim"),
        )
        for first, what in lines[:_MOST_LINES]
    ]
    if more := lines[_MOST_LINES:]:
        rows.append((text(""), text(f"and {len(more):,} more; --json has all", "dim")))
    return grid(rows)


def to_commit(entry: str) -> Unbroken:
    return Unbroken(f"\nCommit this file: {entry}")


def render_recorded(result: Recorded) -> Iterator[RenderableType]:
    if not result.amendments:
        yield text("Nothing to record: the cases, evaluators and rules have not changed.")
        return
    yield render_amendments(result.amendments, reasons=not result.entry)
    if result.entry:
        yield to_commit(result.entry)


def render_history(history: History) -> Iterator[RenderableType]:
    if not history.entries:
        yield text('Nothing is recorded. To begin: samecase record --reason "…"')
    for entry in history.entries:
        changes = [render_amendments(entry.amendments, reasons=False)] if entry.amendments else []
        title = f"{entry.at:%Y-%m-%d %H:%M} {entry.by} {entry.summary}"
        yield section(title, text(entry.entry, "dim"), text(entry.reason), *changes)


def render_approved(result: Approved) -> Iterator[RenderableType]:
    yield text(
        f"Run {result.run} is now `approved`, with scores for {count(result.cases, 'case')}."
    )
    yield to_commit(result.entry)
    yield text("Commit the agent with it, so that cases can be rerun on both sides.")
    yield text("\nsamecase check approved candidate", "bold")
