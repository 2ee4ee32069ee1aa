"""`sweep` in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.errors import count
from samecase.gate.sweep import Sweep, Swept, ranked
from samecase.model import MEASURES, Metric, Verdict
from samecase.report.runs import work_done
from samecase.report.text import STYLES, brief, grid, section, table, text

_MOST_METRICS = 2


def render(sweep: Sweep) -> Iterator[RenderableType]:
    label = text("BEST", "bold green") if sweep.best else text("NO WINNER", "bold red")
    yield grid([(label, text(headline(sweep), "bold"))])
    metrics = columns(sweep, _MOST_METRICS)
    made = table("variant", "verdict", *(metric.name for metric in metrics), left=2)
    for row in (sweep.baseline, *in_order(sweep)):
        means = (row.means.get(metric.name) for metric in metrics)
        figures = (
            "-" if mean is None else m.format(mean) for m, mean in zip(metrics, means, strict=True)
        )
        verdict = text(standing(sweep, row), STYLES[row.verdict] if row.verdict else "dim")
        made.add_row(text(row.variant), verdict, *map(text, figures))
    yield text("")
    yield made
    others = [row for row in in_order(sweep) if row.verdict is not Verdict.PASS and row.run]
    if others:
        yield section(
            "Why not",
            *(text(f"{r.variant}: ", "bold") + brief(r.reason, 150) for r in others),
        )
    if sweep.notes:
        yield section("Notes", *map(text, sweep.notes))
    work = work_done(sweep.calls, sweep.model_calls, sweep.spent)
    yield text(f"\nCost and latency are for one case. In all: {work}.", "dim")


def headline(sweep: Sweep) -> str:
    if sweep.stopped:
        return f"The sweep stopped early: {sweep.stopped}."
    passed = sum(row.verdict is Verdict.PASS for row in sweep.variants)
    among = f"{passed:,} of {count(len(sweep.variants), 'variant')} passed"
    if not (best := next((row for row in sweep.variants if row.variant == sweep.best), None)):
        return f"{among}."
    metric = preferred(sweep)
    old, new = (row.means.get(metric.name) for row in (sweep.baseline, best))
    said = f"{best.variant}. {among}, and it has the best {metric.name}: {metric.format(new or 0)}"
    if best.check is None:
        return f"{said}. It is the baseline, so change nothing."
    said += "" if old is None else f", against {metric.format(old)} for the baseline"
    return f"{said}. It passed again on fresh trials."


def next_step(sweep: Sweep) -> list[str]:
    checks = [row.check for row in sweep.variants if row.variant == sweep.best and row.check]
    return ["sweep", "--resume"] if sweep.stopped else ["gate", *checks] if checks else ["view"]


def preferred(sweep: Sweep) -> Metric:
    return (MEASURES | sweep.metrics)[sweep.prefer]


def columns(sweep: Sweep, most: int | None = None) -> list[Metric]:
    shown = [
        *list(sweep.metrics.values())[:most],
        preferred(sweep),
        MEASURES["cost"],
        MEASURES["latency"],
    ]
    return sorted(dict.fromkeys(shown), key=lambda metric: metric.is_measure)


def in_order(sweep: Sweep) -> list[Swept]:
    return ranked(sweep.variants, preferred(sweep))


def standing(sweep: Sweep, row: Swept) -> str:
    if row.verdict is None:
        return "baseline"
    return "best" if row.variant == sweep.best else row.verdict.value if row.run else "not run"
