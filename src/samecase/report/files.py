"""What the commands on datasets, recordings, bundles and the store print."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec
from rich.console import RenderableType

from samecase.bundle import Unpacked
from samecase.compare.details import Snapshot
from samecase.datasets.lint import Lint
from samecase.datasets.summaries import Added, Exported, Generated, Imported
from samecase.errors import count, some
from samecase.replay.recording import Frozen
from samecase.report.text import Unbroken, brief, fields, grid, section, text
from samecase.store.upkeep import Pruned, Verified

_MOST_FLAWS = 40


def _left_out(things: Sequence[str]) -> Iterator[RenderableType]:
    if things:
        yield section("Left out", *map(text, things))


def render_imported(result: Imported) -> Iterator[RenderableType]:
    yield Unbroken(f"Wrote {count(result.cases, 'case')} to {result.file}")
    facts = {"read as": result.format}
    if result.rows > result.cases:
        facts["rows"] = f"{result.rows:,}. Repeats are merged, and counted in metadata.count"
    if result.redacted:
        facts["redacted"] = f"{count(result.redacted, 'value')}. Names and addresses are not found"
    if result.metadata:
        facts["metadata"] = f"{some(result.metadata, 30)}. To keep only some: --metadata COLUMN"
    if result.images:
        facts["images"] = (
            f"{result.images:,}. Add `files = true` to the suite, so that it reads them"
        )
    facts["expectations"] = f"{result.expectations:,} of {result.cases:,}"
    facts["version"] = result.dataset[:8]
    yield fields((name, text(fact)) for name, fact in facts.items())
    yield from _left_out(result.left_out)


def render_exported(result: Exported) -> Iterator[RenderableType]:
    yield Unbroken(f"Wrote {count(result.count, result.noun)} to {result.file}")
    yield from _left_out(result.left_out)


def render_unpacked(result: Unpacked) -> Iterator[RenderableType]:
    known = f" ({result.known_runs:,} were there already)" if result.known_runs else ""
    yield text(f"Imported {count(result.files, 'file')} and {count(result.runs, 'run')}{known}.")
    if result.labels:
        yield text(f"Added {count(result.labels, 'label')} that people gave.")
    yield from _left_out(result.left_out)
    yield text(
        "`gate`, `compare` and `show` run none of its code. Read it before `run` or `check`."
    )


def render_added(result: Added) -> Iterator[RenderableType]:
    yield Unbroken(f"Added case {result.case.id} to {result.file}")
    parts = msgspec.to_builtins(result.case)
    yield fields((name, brief(part, 300)) for name, part in parts.items() if name != "id")
    if result.removals:
        rows = [(text(r.kind), text(r.placeholder), text(r.place)) for r in result.removals]
        yield section("Removed", grid(rows))
    yield text("\nNames and addresses are not found. Read the case before you commit it with")
    yield Unbroken(str(result.entry))


def render_lint(result: Lint) -> Iterator[RenderableType]:
    for check, group in groupby(result.flaws, key=lambda flaw: flaw.check):
        flaws = list(group)
        rows = [
            (
                text(flaw.level, "red" if flaw.level == "error" else "yellow"),
                text(flaw.message) + text(f"\n{some(flaw.cases, 8)}" if flaw.cases else "", "dim"),
            )
            for flaw in flaws[:_MOST_FLAWS]
        ]
        more = (
            [text(f"and {len(flaws) - _MOST_FLAWS:,} more", "dim")] if flaws[_MOST_FLAWS:] else []
        )
        yield section(check.replace("_", " ").capitalize(), grid(rows), *more)
    errors = sum(flaw.level == "error" for flaw in result.flaws)
    found = f"{count(errors, 'error')}, {count(len(result.flaws) - errors, 'warning')}"
    yield text(
        f"\n{count(result.cases, 'case')}: {found}. {result.synthetic / result.cases:.0%} are "
        f"marked synthetic, and {result.unsourced:,} name no source."
    )


def render_snapshot(result: Snapshot) -> Iterator[RenderableType]:
    yield text(f"The store has {count(result.cases, 'case')}, as dataset {result.dataset[:8]}.")
    for param, prompt in result.prompts.items():
        yield text(f"The prompt {param} is {prompt.alias} ({prompt.path}).")
    if result.is_unsent:
        yield text("Langfuse does not have them yet. Run `samecase langfuse sync`.", "yellow")


def render_frozen(result: Frozen) -> Iterator[RenderableType]:
    held = f"{count(result.requests, 'request')}, {result.added:,} of them new"
    yield Unbroken(f"{result.file} holds {held}. Its version is {result.version[:8]}.")
    if result.notes:
        yield section("Notes", *map(text, result.notes))


def render_verified(result: Verified) -> Iterator[RenderableType]:
    read = f"{count(result.runs, 'run')} and {count(result.trials, 'trial')}"
    if not result.problems:
        yield text(f"The store is whole: {read}.")
        return
    yield text(f"The store is damaged. {read} were read.", "bold magenta")
    yield section("Problems", *map(text, result.problems))
    yield text(
        "\nTo keep the rest, run `samecase export all.zip`, move .samecase away, and run "
        "`samecase import all.zip`. The ledger is not affected."
    )


def render_pruned(result: Pruned) -> Iterator[RenderableType]:
    verb = "Would remove" if result.dry_run else "Removed"
    which = f": {some(result.removed, 12)}" if result.removed else ""
    freed = f" That freed {result.freed / 1e6:,.1f} MB." if result.freed else ""
    yield text(f"{verb} {count(len(result.removed), 'run')}{which}. Kept: {result.kept:,}.{freed}")
    if result.replies:
        yield text(f"{verb} the stored model replies that are too old: {result.replies:,}.")


def render_generated(generated: Generated) -> Iterator[RenderableType]:
    cases = count(generated.count, f"{generated.kind} case")
    yield text(f"Wrote {cases} to {generated.file}.", "bold")
    if generated.left_out:
        yield text(f"Left out: {', '.join(generated.left_out)}.")
    yield from (text(note, "yellow") for note in generated.notes)
    if generated.kind == "edge":
        yield text("They are compared with the baseline until you give them an expected_output.")
    yield text(f"Read them, and add those that you want to {generated.dataset}.")
