"""`run`, `score`, `runs` and `show RUN` in the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from samecase.compare.details import RunEntry
from samecase.compare.summary import FirstPass, MetricSummary, Summary
from samecase.errors import count, some
from samecase.model import MEASURES, Metric
from samecase.model.replies import ModelCalls
from samecase.model.scores import dollars
from samecase.report.text import STYLES, brief, fields, grid, section, table, text
from samecase.stats.agreement import Confusion

_MOST_LABELS = 8
_MOST_ERRORS = 5


def render_summary(summary: Summary) -> Iterator[RenderableType]:
    trials = f"{summary.trials:,} of {count(summary.planned, 'trial')}"
    yield text(
        f"Run {summary.run}: {summary.variant}, {count(summary.cases, 'case')}, {trials}", "bold"
    )
    if summary.stopped:
        yield text(f"It stopped early: {summary.stopped}.", "bold magenta")
    elif not summary.finished:
        yield text("It is unfinished: some trials have no score.", "bold magenta")
    yield fields(_conditions(summary))
    if metrics := list(_metrics(summary)):
        yield section("Metrics", grid(metrics))
    for name, metric in summary.metrics.items():
        if rows := list(_stability(metric)):
            yield section(f"Cases on {name}", fields(rows))
        if metric.confusion and metric.failing:
            yield section(f"Labels of {name}", _confusion(metric.confusion))
    if summary.failures:
        yield section("Errors", render_failures(summary))
    if summary.notes:
        yield section("Notes", *map(text, summary.notes))


def render_first_pass(result: FirstPass) -> Iterator[RenderableType]:
    for summary in result.runs:
        yield from render_summary(summary)
        yield text("")
    if shard := result.runs[0].shard:
        yield text(f"This is shard {shard}. The verdict comes after `samecase merge`.")
    else:
        yield text("The shards are merged. There is no verdict yet.")


def step_after(result: FirstPass) -> list[str]:
    last = result.runs[-1]
    if not last.shard:
        return ["check", "--resume"] if result.is_check else next_step(last)
    return ["check", "--shard", last.shard, "--resume"] if result.exit_code else _export(last.shard)


def _export(shard: str) -> list[str]:
    return ["export", f"shard-{shard.partition('/')[0]}.zip"]


def next_step(summary: Summary) -> list[str]:
    if summary.shard and summary.finished:
        return _export(summary.shard)
    if not summary.finished:
        return ["run", summary.run, "--resume"]
    failing = [id for metric in summary.metrics.values() for id in metric.failing]
    return ["show", summary.run, *failing[:1]] if failing else ["runs"]


def _conditions(summary: Summary) -> Iterator[tuple[str, RenderableType]]:
    if summary.name:
        yield "name", text(summary.name)
    if summary.shard:
        yield "shard", text(summary.shard)
    yield "dataset", text(summary.dataset[:8])
    for param, prompt in summary.prompts.items():
        yield param, text(f"{prompt.alias} ({prompt.path})")
    if summary.models:
        yield "models", text(", ".join(summary.models))
    measures = [
        f"{name} {m.format(v)}"
        for name, m in MEASURES.items()
        if (v := getattr(summary, name)) is not None
    ]
    measures += ["cost unknown"] * (bool(summary.models) and summary.cost is None)
    if measures:
        yield "each case", text(", ".join(measures))
    if reused := summary.model_calls.reused:
        yield (
            "reused",
            text(f"{reused:,} of {count(reused + summary.model_calls.live, 'model call')}"),
        )
    costs = {"evaluators": summary.evaluation_cost - summary.user_cost, "user": summary.user_cost}
    yield from (
        (name, text(f"{dollars(cost)} in all")) for name, cost in costs.items() if cost > 1e-12
    )


def _metrics(summary: Summary) -> Iterator[list[RenderableType]]:
    for name, metric in summary.metrics.items():
        remarks = []
        if metric.scored < metric.planned:
            remarks.append(f"{metric.scored:,} of {metric.planned:,} scored")
        if metric.passed is not None:
            remarks.append(f"{metric.passed:,} of {metric.planned:,} passed")
        if metric.not_applicable:
            remarks.append(f"{metric.not_applicable:,} not applicable")
        if metric.macro_f1 is not None:
            remarks.append(f"macro-F1 {metric.macro_f1:.3f}")
        if metric.better == "lower":
            remarks.append("lower is better")
        mean = "-" if metric.mean is None else Metric("", range=metric.range).format(metric.mean)
        style = "magenta" if metric.scored < metric.planned else "dim"
        yield [text(name), text(mean, "bold"), text(", ".join(remarks), style)]
    for name, score in summary.scores.items():
        value = "-" if score.value is None else f"{score.value:,.3f}"
        yield [
            text(name),
            text(value, "bold"),
            brief(score.reason or "for the whole run", style="dim"),
        ]


def _stability(metric: MetricSummary) -> Iterator[tuple[str, RenderableType]]:
    if not (stability := metric.stability):
        if metric.failing and metric.passed is not None:
            yield "failed", text(some(metric.failing, 12))
        return
    for label, chances in (("pass^k", stability.pass_all), ("pass@k", stability.pass_any)):
        ks = [k for k in chances if k <= 5 or k == len(chances)]
        yield label, text("  ".join(f"{k}: {chances[k]:.3f}" for k in ks))
    for label, ids in (("never pass", stability.never_pass), ("flaky", stability.flaky)):
        if ids:
            yield label, text(some(ids, 12))


def _confusion(matrix: Confusion) -> RenderableType:
    labels = list(dict.fromkeys([*matrix, *(label for row in matrix.values() for label in row)]))
    if len(labels) > _MOST_LABELS:
        mistakes = Counter(
            {(e, p): n for e, row in matrix.items() for p, n in row.items() if e != p}
        )
        made = table("expected", "got", "trials", left=2)
        for (expected, predicted), number in mistakes.most_common(_MOST_LABELS):
            made.add_row(text(expected), text(predicted), text(f"{number:,}"))
        return made
    made = table("expected \\ got", *(str(at) for at in range(1, len(labels) + 1)))
    for at, label in enumerate(labels, 1):
        row = matrix.get(label, {})
        cells = [
            text(f"{row[p]:>3,}", "" if p == label else "red") if p in row else text("  .", "dim")
            for p in labels
        ]
        made.add_row(text(f"{at} {label}"), *cells)
    return made


def render_failures(summary: Summary) -> RenderableType:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for failure in summary.failures:
        groups[failure.kind, failure.message].append(failure.case)
    commonest = sorted(groups.items(), key=lambda group: -len(group[1]))
    rows = [
        [
            text(kind, "red" if kind == "task" else "magenta"),
            brief(message) + text(f"\n{some(list(dict.fromkeys(cases)))}".rstrip(), "dim"),
        ]
        for (kind, message), cases in commonest[:_MOST_ERRORS]
    ]
    totals = ", ".join(count(n, f"{kind} error") for kind, n in summary.errors.items() if n)
    return grid([[text(totals)], [grid(rows)]])


def render_list(runs: Sequence[RunEntry]) -> Iterator[RenderableType]:
    if not runs:
        yield text("There are no runs yet. `samecase check` makes the first two.")
        return
    metric = next((name for run in runs for name in run.means), "")
    headers = ("run", "started (UTC)", "variant", "dataset", "trials", "cost", metric[:14])
    made = table(*headers, left=4)
    made.columns[0].no_wrap = made.columns[1].no_wrap = made.columns[3].no_wrap = True
    for run in runs:
        mean = run.means.get(metric)
        made.add_row(
            text(run.run, "bold"),
            text(f"{run.created:%Y-%m-%d %H:%M}" if run.created else ""),
            text(" ".join([run.variant, *(f"v{version}" for version in run.prompts.values())])),
            text(run.dataset[:8], "dim"),
            text(f"{run.trials:,}"),
            text(_dollars(run.cost)),
            text("-" if mean is None else f"{mean:.3f}")
            if run.finished
            else text("unfinished", "magenta"),
        )
    yield made
    if any(run.checks for run in runs):
        yield text("")
        yield _checks(runs)


def _checks(runs: Sequence[RunEntry]) -> RenderableType:
    made = table("check", "started (UTC)", "baseline", "candidate", "verdict", "spent", left=5)
    made.columns[0].no_wrap = made.columns[1].no_wrap = True
    checks = [(check, run) for run in runs for check in run.checks]
    for check, run in sorted(checks, key=lambda pair: pair[0].created, reverse=True):
        words = [check.verdict, None if check.state == "finished" else "unfinished"]
        made.add_row(
            text(check.check, "bold"),
            text(f"{check.created:%Y-%m-%d %H:%M}"),
            text(check.baseline),
            text(run.run),
            text(", ".join(filter(None, words)) or "-", STYLES[check.verdict or "invalid"]),
            text(_dollars(check.spent or None)),
        )
    return made


def work_done(attempts: int, model_calls: ModelCalls, spent: float | None) -> str:
    work = [count(attempts, "attempt")]
    if model_calls.live or model_calls.reused:
        work.append(count(model_calls.live, "live model call"))
    if spent != 0:
        work.append("cost unknown" if spent is None else dollars(spent))
    return ", ".join(work)


def _dollars(amount: float | None) -> str:
    return "-" if amount is None else MEASURES["cost"].format(amount)
