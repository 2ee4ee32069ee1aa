from collections.abc import Iterator

from rich.console import RenderableType

from samecase.errors import count, some
from samecase.report.text import section, text
from samecase.store.upkeep import Pruned, Verified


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
