import sys
from time import monotonic
from typing import TYPE_CHECKING

from samecase.errors import count
from samecase.report.text import console, printable, text
from samecase.runner import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_LOG_SECONDS = 30


class ProgressDisplay:
    """On standard error: a bar in a terminal, and in a log a line now and then."""

    def __init__(self) -> None:
        self._console = console(sys.stderr)
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        self._stage: Progress | None = None
        self._bar: Bar | None = None
        self._shown_at = self._said_at = 0.0
        self._named: set[str] = set()

    def announce(self, plan: str) -> None:
        self._console.print(text(plan, "dim"))
        self._stage = self._stage or Progress("", 0, 0)

    def update(self, progress: Progress) -> None:
        if progress is not self._stage:
            self._begin(progress)
        elif self._bar and progress.is_over:
            self._bar.stop()
        elif monotonic() - self._shown_at > (0.1 if self._bar else _LOG_SECONDS):
            self._shown_at = monotonic()
            figures = f"{count(progress.errors, 'error')}, ${progress.cost:,.2f}"
            if self._bar:
                self._bar.update(self._bar.task_ids[0], completed=progress.done, figures=figures)
            else:
                self._console.print(f"{progress.done:,} of {progress.planned:,}: {figures}")

    def _begin(self, progress: Progress) -> None:
        trials = count(progress.planned, "trial")
        if progress.planned and not self._stage:
            limit = f"at most {progress.max_calls:,} attempts (max_calls)"
            self._console.print(f"Running {trials}, with {limit}.", style="dim")
        elif progress.planned and not self._is_live:
            is_due = progress.stage not in self._named or monotonic() - self._said_at > _LOG_SECONDS
            if is_due:
                is_rerun = progress.stage == "reruns"
                said = f"Rerunning {trials}." if is_rerun else f"Next: {progress.stage}."
                self._console.print(text(said))
                self._said_at = monotonic()
        self._named.add(progress.stage)
        self._stage, self._shown_at, self._bar = progress, monotonic(), None
        if self._is_live and not progress.is_over:
            from rich import progress as bars  # A log does without its import.

            self._bar = bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.MofNCompleteColumn(),
                bars.TextColumn("{task.fields[figures]}"),
                bars.TimeRemainingColumn(),
                console=self._console,
                transient=True,
            )
            self._bar.add_task(printable(progress.stage)[:40], total=progress.planned, figures="")
            self._bar.start()
