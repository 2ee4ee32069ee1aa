"""`samecase review` and `samecase judge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from samecase.cli import options as o

review = Typer(rich_markup_mode=None)
judge = Typer(help="Measure a judge against people.", no_args_is_help=True, rich_markup_mode=None)

Case = Annotated[str | None, Argument(show_default="all that awaits review")]
Rule = Annotated[str | None, Option(metavar="NAME", help="This rule. Needed to override a block.")]
Group = Annotated[str | None, Option(metavar="ID", help="All cases that changed in one way.")]
Keep = Annotated[bool, Option("--keep", help="Make the better output each case's expectation.")]
Decider = Annotated[str, Option("--by", metavar="NAME", help="Who decides.")]
Check = Annotated[
    str | None,
    Option(
        "--check",
        "--run",
        metavar="ID",
        help="A check, or its candidate.",
        show_default="the latest",
    ),
]
Run = Annotated[str | None, Option(metavar="ID", show_default="the latest")]
Judge = Annotated[str | None, Option("--judge", metavar="NAME", help="If the suite has several.")]


def _chosen(suite: Path | None, check: str | None, bundle: Path | None) -> str | None:
    latest = o.open_suite(suite).adopt(bundle) if bundle else None
    return check or latest


@review.callback(invoke_without_command=True)
def queue(
    context: Context,
    run: Check = None,
    bundle: o.Bundle = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """List what awaits a person, or record their decision."""
    if context.invoked_subcommand is None:
        queue = o.open_suite(suite).review.queue(_chosen(suite, run, bundle))
        queue.bundle = str(bundle) if bundle else None
        o.emit(queue, suite, json)
    else:  # The options may stand before the subcommand too.
        given = {"run": run, "bundle": bundle, "suite": suite, "json": json}
        context.default_map = {context.invoked_subcommand: given}


@review.command()
def approve(
    reason: o.Reason,
    by: Decider,
    case: Case = None,
    rule: Rule = None,
    group: Group = None,
    keep: Keep = False,
    run: Check = None,
    bundle: o.Bundle = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Let a case or a rule pass, for this version of the agent."""
    queue = o.open_suite(suite).review.approve(
        case,
        rule=rule,
        group=group,
        keep=keep,
        reason=reason,
        by=by,
        run=_chosen(suite, run, bundle),
    )
    queue.bundle = str(bundle) if bundle else None
    o.emit(queue, suite, json)


@review.command()
def reject(
    reason: o.Reason,
    by: Decider,
    case: Case = None,
    rule: Rule = None,
    group: Group = None,
    keep: Keep = False,
    run: Check = None,
    bundle: o.Bundle = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Block this version of the agent on a case or a rule."""
    queue = o.open_suite(suite).review.reject(
        case,
        rule=rule,
        group=group,
        keep=keep,
        reason=reason,
        by=by,
        run=_chosen(suite, run, bundle),
    )
    queue.bundle = str(bundle) if bundle else None
    o.emit(queue, suite, json)


@review.command()
def undo(
    decision: Annotated[
        str | None, Argument(help="A decision's id, or a case.", show_default="the latest")
    ] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why, for the ledger.")] = None,
    by: o.By = None,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Take back a decision, and the expectations that it kept."""
    o.emit(o.open_suite(suite).review.undo(decision, reason=reason, by=by), suite, json)


@review.command()
def push(run: Check = None, suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Send the queue to a Langfuse annotation queue."""
    o.emit(o.open_suite(suite).review.push(run), suite, json)


@review.command()
def pull(run: Check = None, suite: o.SuitePath = None, json: o.Json = False) -> None:
    """Record the answers that were given in Langfuse."""
    o.emit(o.open_suite(suite).review.pull(run), suite, json)


@judge.command()
def calibrate(
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="With columns case_id, human and perhaps judge.")
    ] = None,
    langfuse: Annotated[str | None, Option(metavar="SCORE", help="People's score there.")] = None,
    name: Judge = None,
    run: Run = None,
    positive: Annotated[str | None, Option(metavar="LABEL", help="The label for a pass.")] = None,
    encoding: o.Encoding = "utf-8",
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Report the agreement with people, and put it into the ledger."""
    result = o.open_suite(suite).judge.calibrate(
        labels, judge=name, run=run, langfuse=langfuse, positive=positive, encoding=encoding
    )
    o.emit(result, suite, json)


@judge.command()
def sample(
    out: o.Out,
    size: Annotated[int, Option(min=1)] = 100,
    name: Judge = None,
    run: Run = None,
    force: o.Force = False,
    suite: o.SuitePath = None,
    json: o.Json = False,
) -> None:
    """Write outputs for people to label, without the judge's verdicts."""
    o.emit(
        o.open_suite(suite).judge.sample(out, judge=name, run=run, size=size, force=force),
        suite,
        json,
    )
