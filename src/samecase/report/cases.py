"""`show RUN CASE` in the terminal."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import UNSET, to_builtins
from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from samecase.compare.details import CaseDetail, TrialDetail
from samecase.content import as_json, as_text
from samecase.errors import count
from samecase.model import MEASURES, Metric, Score, Span, Trace, Trial
from samecase.model.conversations import messages_of
from samecase.model.traces import REUSED
from samecase.report.text import brief, fields, grid, section, text

_VALUE_CELLS = 600
_SPAN_CELLS = 180


def render(detail: CaseDetail, *, full: bool) -> Iterator[RenderableType]:
    def value(content: Any) -> Text:
        return text(content) if full else brief(content, _VALUE_CELLS)

    case = detail.case
    yield text(f"Case {case.id} in run {detail.run} ({detail.variant})", "bold")
    rows = (
        [("input", value(case.input))] if case.input is not None or not case.is_conversation else []
    )
    rows += [("user", value(to_builtins(case.user)))] if case.user else []
    rows += [("context", value(case.context))] * (case.context is not None)
    rows += [("expected", value(case.expected_output))] if case.has_expectation else []
    rows += [("metadata", value(case.metadata))] * bool(case.metadata)
    yield fields(rows)
    if not detail.trials:
        yield text("\nIt has not run yet.")
    for alike in _grouped(detail.trials, full):
        trial, traces = alike[0].trial, alike[0].traces
        numbers = ", ".join(str(each.trial.number) for each in alike)
        title = f"Trial {numbers}" if len(alike) == 1 else f"Trials {numbers}, with one outcome"
        outcome = list(_said(trial, value))
        if trial.status != "ok":
            outcome.append((trial.status.replace("_", " "), text(trial.error, "red")))
        scores = grid(_score(detail.metrics[name], score) for name, score in trial.scores.items())
        yield section(title + " (rerun)" * alike[0].is_rerun, fields(outcome), scores)
        for number, trace in enumerate(traces, 1):
            if full or number == len(traces):
                attempt = f", attempt {number} of {len(traces)}" if len(traces) > 1 else ""
                yield section(f"Trace {trace.id}{attempt}", _tree(trace, full))
                if trace.printed:
                    lines = trace.printed.rstrip().split("\n")
                    yield section("It printed", text("\n".join(lines if full else lines[-10:])))
    if not full and detail.trials:
        yield text(
            "\nAdd --full for whole prompts and values, every trial and every attempt.", "dim"
        )


def _said(trial: Trial, value: Callable[[Any], Text]) -> Iterator[tuple[str, Text]]:
    for number, turn in enumerate(trial.conversation.turns if trial.conversation else (), 1):
        yield f"turn {number}, user", value(turn.input)
        if turn.latency is not None:
            latency = text(f" ({MEASURES['latency'].format(turn.latency)})", "dim")
            yield f"turn {number}, agent", value(turn.output) + latency
    if trial.conversation and trial.conversation.reached_max_turns:
        yield "the end", text("it reached max_turns", "yellow")
    if not trial.conversation and trial.status == "ok":
        yield "output", value(trial.output)
    if trial.state is not UNSET:
        yield "final state", value(trial.state)


def _grouped(trials: list[TrialDetail], full: bool) -> list[list[TrialDetail]]:
    groups = defaultdict(list)
    for each in trials:
        trial = each.trial
        said = messages_of(trial.conversation.turns) if trial.conversation else trial.output
        scores = [score.value for score in trial.scores.values()]
        outcome = [said, trial.state or None, trial.error, scores]
        groups[str(trial.number) if full else as_json(outcome)].append(each)
    return list(groups.values())


def _score_label(metric: Metric, score: Score) -> tuple[str, str]:
    """The score in a word or a figure, and the colour that goes with it."""
    if score.value is None:
        return ("error", "magenta") if score.status == "error" else ("n/a", "dim")
    if metric.range == (0, 1) and score.value in metric.range:
        return ("pass", "green") if score.value == metric.best else ("FAIL", "red")
    return metric.format(score.value), ""


def _score(metric: Metric, score: Score) -> tuple[Text, Text]:
    reason = f": {score.reason}" if score.reason else ""
    return text(*_score_label(metric, score)), text(metric.name) + text(reason, "dim")


def _tree(trace: Trace, full: bool) -> Tree:
    """Unless `full`, a framework's own steps are left out, and their children move up."""
    branches: list[Tree] = []
    for depth, span in trace.walk():
        del branches[depth:]
        if not branches:
            branches.append(Tree(_span(span, full), guide_style="dim"))
        elif full or span.kind != "step" or span.error or not span.attributes.get("langchain"):
            branches.append(branches[-1].add(_span(span, full)))
        else:
            branches.append(branches[-1])
    return branches[0]


def _span_figures(span: Span) -> list[str]:
    seconds = span.seconds
    figures = ["unfinished" if seconds is None else MEASURES["latency"].format(seconds)]
    if span.kind != "model":
        return figures
    if REUSED in span.attributes:
        figures = [f"reused, {MEASURES['latency'].format(span.attributes[REUSED])} when live"]
    if usage := span.usage:
        cache = [(usage.cache_read, "cache read"), (usage.cache_write, "cache write")]
        cached = "".join(f" + {tokens:,} {kind}" for tokens, kind in cache if tokens)
        figures.append(f"{usage.input:,}{cached} in, {count(usage.output, 'token')} out")
    return [*figures, "cost unknown" if span.cost is None else MEASURES["cost"].format(span.cost)]


def _span(span: Span, full: bool) -> RenderableType:
    def value(content: Any) -> Text:
        return text(content) if full else brief(content, _SPAN_CELLS)

    head = text("" if span.kind == "turn" else f"{span.kind} ", "cyan") + text(
        span.model or span.name, "bold"
    )
    if span.kind == "edge":
        head += text(f" -> {as_text(span.output)}")
    head += text(("\n" if span.kind == "model" else "  ") + ", ".join(_span_figures(span)), "dim")
    rows: list[tuple[str, RenderableType]] = []
    if span.kind == "model":
        params = {k: v for k, v in span.params.items() if full or not isinstance(v, dict | list)}
        rows += [("params", value(params))] * bool(params)
        rows += [(role, value(content)) for role, content in _messages(span.input)]
        rows += [("reply", value(content)) for _, content in _messages(span.output)]
    elif span.kind not in ("edge", "turn"):
        shows_input = span.input is not None and (full or span.kind != "node")
        rows += [("in", value(span.input))] * shows_input
        rows += [("out", value(span.output))] * (span.output is not None)
    if span.error:
        rows.append(("error", text(span.error, "red")))
    if stack := span.attributes.get("exception.stacktrace"):
        rows.append(
            (
                "raised at",
                text("\n".join(str(stack).rstrip().split("\n")[0 if full else -4 :]), "dim"),
            )
        )
    return Group(head, fields(rows)) if rows else head


def _messages(content: Any) -> Iterator[tuple[str, Any]]:
    """Each message's role, with what it says or calls."""
    for item in content if isinstance(content, list) else [content] * (content is not None):
        if not (isinstance(item, dict) and "role" in item):
            yield "prompt", item
            continue
        said, calls = item.get("content") or item.get("parts"), item.get("tool_calls") or ()
        if said or not calls:
            yield str(item["role"]), said or ""
        for call in calls:
            is_ours = isinstance(call, dict) and call.keys() == {"name", "arguments"}
            yield (
                str(item["role"]),
                f"{call['name']}({as_text(call['arguments'])})" if is_ours else call,
            )
