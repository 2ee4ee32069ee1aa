"""`plan` in the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from samecase.errors import count
from samecase.gate import Plan, slice_name
from samecase.gate.plan import Sensitivity
from samecase.model import MEASURES
from samecase.report.text import fields, section, text

_UNKNOWN = "unknown until a run has measured it"


def render(plan: Plan) -> Iterator[RenderableType]:
    yield text(f"A check of {count(plan.cases, 'case')}", "bold")
    calls = f"about {plan.calls:,}: {plan.least_calls:,} if no result changes"
    calls += f", {plan.max_calls:,} at most"
    seconds = plan.seconds
    time = _UNKNOWN if seconds is None else f"about {seconds / 60:,.0f} min"
    if seconds is not None and seconds < 120:
        time = f"about {max(1, seconds):.0f} s"
    cost = _UNKNOWN if plan.cost is None else f"about {MEASURES['cost'].format(plan.cost)}"
    if plan.max_cost is not None:
        cost += f", and at most {MEASURES['cost'].format(plan.max_cost)} (max_cost)"
    if plan.max_calls < plan.least_calls:
        calls = (
            f"at least {plan.least_calls:,}, but the budget allows only {plan.max_calls:,}. The "
            "check would stop with no verdict on the agent: raise max_calls or max_cost"
        )
    yield fields([("attempts", text(calls)), ("time", text(time)), ("cost", text(cost))])
    if sweep := plan.sweep:
        rows = [("attempts", text(f"about {sweep.calls:,}, and {sweep.max_calls:,} at most"))]
        if sweep.cost is not None:
            at_that_price = "if each variant costs as much as the latest run"
            rows.append(
                ("cost", text(f"about {MEASURES['cost'].format(sweep.cost)}, {at_that_price}"))
            )
        yield section(f"A sweep of {count(sweep.variants, 'variant')}", fields(rows))
    for rule in plan.rules:
        where = f", in its smallest slice ({slice_name(rule.slice)})" if rule.slice else ""
        title = f"{rule.rule}{where}: {count(rule.cases, 'case')}, tolerance {rule.tolerance:g}"
        yield section(title, fields(_sensitivity(rule)))


def _sensitivity(rule: Sensitivity) -> Iterator[tuple[str, RenderableType]]:
    said = f"{count(rule.broken_cases, 'broken case')} would block, a drop of "
    said += f"{rule.smallest_drop:.3f}."
    if not rule.slice:
        said += (
            " Failures that come and go are caught 19 times in 20 if they add up to "
            f"{count(rule.loss_caught, 'case')}."
        )
    yield "these cases", text(said)
    proof = f"takes {count(rule.cases_needed, 'case')}" if rule.cases_needed else "is not possible"
    origin = "the noise in the latest check" if rule.variance_is_measured else "an assumed noise"
    yield (
        "all traffic",
        text(
            f"If the cases are a random sample, a drop of {rule.detectable_drop:.3f} or more would "
            f"show. To prove that a drop is within the tolerance {proof}. This goes by {origin} "
            f"(variance {rule.variance:.3f})."
        ),
    )
