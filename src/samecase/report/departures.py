"""Where the traces of the cases that got worse part, in words and in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.compare.departure import Departure, differing_parts
from samecase.errors import some
from samecase.gate import Decision
from samecase.report.text import brief, fields, text

_MOST_CASES, _MOST_ALIKE = 5, 2


def render_departures(decision: Decision) -> Iterator[RenderableType]:
    shown: list[Departure] = []
    for departure in decision.departures:
        alike = [
            other for other in shown if describe_departure(other) == describe_departure(departure)
        ]
        if len(shown) < _MOST_CASES and len(alike) < _MOST_ALIKE:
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
        return f"the agent ended without calling {before}"
    if before is None:
        return f"the agent went on to call {after}"
    return f"the agent's next step was {after}, and not {before}"
