"""`audit` in the terminal: the gaps first."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.console import RenderableType

from samecase.content import excerpt
from samecase.errors import count, some
from samecase.model import Trial
from samecase.model.audit import Audit, Mutation, Outcome
from samecase.model.scores import dollars
from samecase.report.runs import work_done
from samecase.report.text import brief, section, text

MEANINGS: dict[Outcome, str] = {
    "missed": "The agent behaves otherwise, and the suite passes. Add an evaluator for this.",
    "no effect": "No case shows a difference. Add a case that needs it, or delete it.",
    "undecided": "The trials did not settle these.",
    "caught": "The suite would hold such a change.",
}
_STYLES = {"missed": "red", "no effect": "yellow", "undecided": "magenta", "caught": "green"}
_MOST_CAUGHT = 10
_TRIALS_FOR_A_CASE, _FEWEST_TRIALS = 3, 90
"""A mutation that reaches few cases needs more trials of each."""


def plan_of_audit(mutations: Sequence[Mutation], first_pass: Sequence[Trial], limit: int) -> str:
    trials = sum(max(_TRIALS_FOR_A_CASE * each.reached, _FEWEST_TRIALS) for each in mutations)
    costs = [trial.cost + trial.evaluation_cost for trial in first_pass if trial.cost]
    price = f" and {dollars(trials * fmean(costs))}" if costs else ""
    return (
        f"Trying {count(len(mutations), 'mutation')}. With a model that varies, that takes about "
        f"{trials:,} attempts{price}. It stops at {limit:,} attempts (max_calls)."
    )


def described(mutation: Mutation) -> str:
    match mutation.how:
        case "removed":
            return f"without the line {excerpt(mutation.text, 160)}"
        case "withheld":
            return f"without the tool {mutation.text}"
        case "wrong":
            return f"with a wrong result from {mutation.text}"
    return f"with a failure of {mutation.text}"


def effect_in_words(path: Sequence[str], value: str, *, is_new: bool) -> str:
    field = " ".join(path) or "the output"
    return f"{field} {'now has' if is_new else 'no longer has'} {value[:120]}"


def summary(audit: Audit) -> str:
    caught, total = len(audit.with_outcome("caught")), len(audit.mutations)
    return f"The suite caught {caught:,} of {count(total, 'mutation')}."


def render(audit: Audit) -> Iterator[RenderableType]:
    yield text(summary(audit), "bold")
    if audit.stopped:
        yield text(f"The audit stopped early: {audit.stopped}. To go on, add --resume.", "yellow")
    for outcome, meaning in MEANINGS.items():
        if own := audit.with_outcome(outcome):
            shown = own[:_MOST_CAUGHT] if outcome == "caught" else own
            lines = [line for mutation in shown for line in _lines(mutation)]
            lines += [text(f"and {len(own) - len(shown):,} more", "dim")] * (len(own) > len(shown))
            yield section(f"{outcome.capitalize()} ({len(own):,})", text(meaning, "dim"), *lines)
    work = work_done(audit.calls, audit.model_calls, audit.spent)
    yield text(f"\n{audit.variant} on {count(audit.cases, 'case')}. It took {work}.", "dim")


def _lines(mutation: Mutation) -> Iterator[RenderableType]:
    yield text(described(mutation), _STYLES[mutation.outcome])
    if mutation.reason and mutation.outcome != "caught":
        cases = f", in {some(mutation.cases, 3)}" if mutation.cases else ""
        yield brief(f"  {mutation.reason}{cases}", 230)


def next_step(audit: Audit) -> list[str]:
    idle = (mutation.kind for mutation in audit.with_outcome("no effect"))
    if "instruction" in idle and not audit.stopped:
        model = ["--model", "PROVIDER:MODEL"]
        return ["dataset", "generate", "--kind", "edge", *model, "--out", "new-cases.jsonl"]
    return []
