"""How the sides differ: in their outputs, and in the traces of the cases that got worse."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.compare.departure import Departure, differing_parts
from samecase.compare.outputs import Group, OutputChanges
from samecase.content import as_json
from samecase.errors import count, some
from samecase.gate import Decision
from samecase.report.text import brief, fields, section, text

_MOST_CASES, _MOST_ALIKE = 5, 2
_MOST_VALUE_GROUPS, _MOST_TEXT_GROUPS, _SAMPLES = 8, 2, 2


def render_departures(decision: Decision, *, verbose: bool) -> Iterator[RenderableType]:
    shown: list[Departure] = []
    for departure in decision.departures:
        alike = [
            other for other in shown if describe_departure(other) == describe_departure(departure)
        ]
        if len(shown) < (_MOST_CASES if verbose else 1) and len(alike) < _MOST_ALIKE:
            shown.append(departure)
    for departure in shown:
        yield text(departure.case, "bold") + text(f": {describe_departure(departure)}")
        before, after = differing_parts(departure.baseline, departure.candidate)
        rows = [
            *([("  input", brief(departure.input, 130))] if departure.input else []),
            ("  baseline", brief("nothing" if before is None else before, 190)),
            ("  candidate", brief("nothing" if after is None else after, 190)),
        ]
        reasons = {departure.metric: departure.reason, **departure.other_reasons}
        rows += [("  failed", brief(f"{n}: {why or 'worse'}", 300)) for n, why in reasons.items()]
        yield fields(rows)
    if rest := [departure.case for departure in decision.departures if departure not in shown]:
        yield text(f"Also: {some(rest, 10)}", "dim")


def describe_departure(departure: Departure) -> str:
    step = departure.step
    said = {
        "route": f"the agent took another route at {step}",
        "tool": _other_step(departure),
        "argument": f"{step} got other arguments",
        "tool result": f"{step} gave another result for the same arguments, so the cause is in the "
        "tool or in its data",
        "retrieved data": f"{step} found other documents for the same query, so the cause is in "
        "the search or in its data",
        "model reply": f"the model answered differently at {step}",
        "crash": "the task failed",
        "output": "the output is different",
        "final state": "the final state is different",
        "score": "the same output got another score, so the cause is in the evaluator",
    }[departure.kind]
    return f"in turn {departure.turn}, {said}" if departure.turn else said


def _other_step(departure: Departure) -> str:
    before, after = departure.baseline, departure.candidate
    if after is None:
        return f"the agent went on without calling {before}"
    if before is None:
        return f"the agent went on to call {after}"
    return f"the agent's next step was {after}, and not {before}"


def title(changes: OutputChanges) -> str:
    said = f"{changes.changed:,} of {count(changes.compared, 'output')} differed before reruns"
    fields = [f"{name} in {cases:,}" for name, cases in changes.fields.items()]
    return f"{said}: {', '.join(fields[:5])}{', …' * bool(fields[5:])}" if fields[1:] else said


def line(group: Group) -> str:
    return f"{group.description}, {count(len(group.cases), 'case')}"


def largest(changes: OutputChanges) -> list[Group]:
    """Free text is always among them, since one such group stands for many changes."""
    values = [group for group in changes.groups if not group.samples]
    texts = [group for group in changes.groups if group.samples]
    return values[:_MOST_VALUE_GROUPS] + texts[:_MOST_TEXT_GROUPS]


def render_outputs(changes: OutputChanges, most: int | None = None) -> Iterator[RenderableType]:
    if not changes.changed:
        return
    parts: list[RenderableType] = []
    for group in (shown := largest(changes)[:most]):
        parts.append(brief(line(group), 230))
        pairs = (differing_parts(sample.baseline, sample.candidate) for sample in group.samples)
        for before, after in list({as_json(pair): pair for pair in pairs}.values())[:_SAMPLES]:
            parts.append(fields([("  before", brief(before, 130)), ("  now", brief(after, 130))]))
    if rest := len(changes.groups) - len(shown):
        parts.append(text(f"and {count(rest, 'more group')}; --json has all", "dim"))
    yield section(title(changes), *parts)
