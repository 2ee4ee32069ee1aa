"""`blame` in the terminal, and the sentences that other reports share with it."""

from collections.abc import Iterator
from statistics import fmean

from rich.console import RenderableType

from samecase.errors import count, some
from samecase.model import Check, Run, Verdict
from samecase.model.blame import Blame, Cause
from samecase.model.scores import dollars
from samecase.report.runs import work_done
from samecase.report.text import STYLES, brief, fields, section, text

NO_CAUSE = "No single part of the change explains the loss."
_MOST_LINES = 6


def plan_of_blame(
    check: Check, candidate: Run, parts: int, cases: int, trials: int, limit: int
) -> str:
    price = ""
    if costs := [t.cost + t.evaluation_cost for t in candidate.first_pass_trials() if t.cost]:
        price = f" With no reply reused, that is {dollars((trials + check.calls) * fmean(costs))}."
    return (
        f"The change has {count(parts, 'part')}, and {count(cases, 'case')} got worse. Each cause "
        f"takes about {trials:,} attempts to find, and about {check.calls:,} to check the "
        f"rest.{price} It stops at {limit:,} attempts (max_calls)."
    )


def render(blame: Blame) -> Iterator[RenderableType]:
    yield text(summary(blame), "bold")
    yield from _causes(blame)
    rows = []
    if blame.causes and not blame.stopped:
        rest = text(blame.rest.upper(), f"bold {STYLES[blame.rest]}")
        rows.append(("the rest", rest + text(f"  {blame.rest_reason}")))
    rows += [("gains", text(said))] if (said := gains(blame)) else []
    if blame.patch:
        rows.append(("next", text(f"`git apply {blame.patch}` takes the causes back.")))
    elif blame.causes and not blame.stopped:
        rows.append(("next", text("Fix or take back these lines. --patch FILE writes a patch.")))
    elif not blame.stopped:
        rows.append(("next", text("`samecase view` shows both traces side by side.")))
    if blame.stopped:
        rows.append(("next", text("Raise the limit or fix the cause, and add --resume.")))
    if rows:
        yield text("")
        yield fields(rows)
    work = work_done(blame.calls, blame.model_calls, blame.spent)
    yield text(f"\nCheck {blame.check}: {count(blame.parts, 'part')}. It took {work}.", "dim")


def render_causes(blame: Blame) -> Iterator[RenderableType]:
    """For the report of a check."""
    yield text(f"\n{summary(blame)} {gains(blame)}", "bold")
    yield from _causes(blame)


def _causes(blame: Blame) -> Iterator[RenderableType]:
    for causes in blame.groups:
        yield section(some([cause.place for cause in causes], 3), *marked_lines(causes))


def summary(blame: Blame) -> str:
    if blame.stopped:
        return f"Blame stopped early: {blame.stopped}."
    if not blame.causes:
        return NO_CAUSE
    found = f"Found {count(len(blame.groups), 'cause')} among {count(blame.parts, 'part')}"
    them = "it" if len(blame.groups) == 1 else "them"
    if blame.rest is Verdict.PASS:
        return f"{found}. Without {them}, the change passes."
    return f"{found}. Without {them}, the verdict is {blame.rest}."


def marked_lines(causes: list[Cause]) -> Iterator[RenderableType]:
    for cause in causes:
        for line in diff_lines(cause):
            yield brief(line, 230, {"+": "green", "-": "red"}.get(line[0], "dim"))
    yield text(harm(causes))


def diff_lines(cause: Cause) -> list[str]:
    lines = []
    for sign, content in (("-", cause.removed), ("+", cause.added)):
        own = content.split("\n") if content else []
        lines += [f"{sign} {line}" for line in own[:_MOST_LINES]]
        lines += [f"  and {len(own) - _MOST_LINES:,} more lines"] * (len(own) > _MOST_LINES)
    return lines or ["  (a blank line)" if cause.line else "  (the whole file)"]


def harm(causes: list[Cause]) -> str:
    first = causes[0]
    who = "Together these edits explain" if causes[1:] else "It explains"
    cases = f": {some(first.cases, 6)}" if first.cases else ""
    return f"{who} {first.share:.0%} of the loss{cases}."


def gains(blame: Blame) -> str:
    kept = f"The rest keeps the gains in {some(blame.kept_gains, 6)}." if blame.kept_gains else ""
    lost = (
        f"The gains in {some(blame.lost_gains, 6)} did not show again." if blame.lost_gains else ""
    )
    return " ".join(filter(None, [kept, lost]))
