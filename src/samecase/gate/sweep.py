"""The result of a sweep, and the order in which its variants are preferred."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import field

from samecase.compare.summary import Summary
from samecase.model import MEASURES, Metric, Result, Verdict
from samecase.model.bases import Rows, Tabular
from samecase.model.replies import ModelCalls


class Swept(Result):
    variant: str
    params: dict[str, Any]
    verdict: Verdict | None = Verdict.INVALID
    """`None` for the baseline."""
    cost: float | None = None
    """Like `latency`, the mean for a case."""
    latency: float | None = None
    means: dict[str, float | None] = {}
    """Of every metric, those two included."""
    reason: str = "it was not run"
    run: str | None = None
    check: str | None = None
    confirmed: bool = False
    """Whether it passed again on fresh trials."""

    def measure(self, summary: Summary) -> None:
        self.run, self.cost, self.latency = summary.run, summary.cost, summary.latency
        self.means = {name: getattr(summary, name) for name in MEASURES}
        self.means |= {name: metric.mean for name, metric in summary.metrics.items()}


class Sweep(Result, Tabular, kw_only=True):
    best: str | None = None
    variants: list[Swept]
    baseline: Swept
    prefer: str
    metrics: dict[str, Metric]
    sweep: str
    created: datetime
    locked: bool = False
    finished: bool = False
    calls: int = 0
    """The attempts that this command made."""
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    spent: float | None = 0.0
    stopped: str | None = None
    notes: list[str] = []
    link: str | None = None

    @property
    def exit_code(self) -> int:
        if self.best:
            return 0
        verdicts = {row.verdict for row in self.variants}
        if self.stopped or verdicts & {Verdict.INVALID, Verdict.PASS}:
            return Verdict.INVALID.exit_code
        return (Verdict.REVIEW if Verdict.REVIEW in verdicts else Verdict.BLOCK).exit_code

    def _shown(self) -> Iterator[str | Rows]:
        yield f"The best is {self.best}." if self.best else "There is no winner."
        yield self.rows()
        yield from self.notes

    def rows(self) -> Rows:
        """One for the baseline, and one for each variant."""
        return [
            {"variant": row.variant, "verdict": row.verdict, **row.means}
            for row in (self.baseline, *self.variants)
        ]


def ranked(rows: Iterable[Swept], prefer: Metric) -> list[Swept]:
    """The most preferred first, and of equals the cheaper. Unknown figures come last."""

    def rank(row: Swept) -> tuple[float, float]:
        mean = row.means.get(prefer.name)
        cost = math.inf if row.cost is None else row.cost
        return math.inf if mean is None else round(prefer.harm(mean), 12), cost

    return sorted(rows, key=rank)
