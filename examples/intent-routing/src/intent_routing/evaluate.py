"""`intent-eval`: this project's own view of a run, on samecase's Python API."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated

import typer

import samecase
from intent_routing import HOME

EXPERIMENT = "intent-routing-eval"
CURRENT = "baseline"  # The variant with intent-classifier.md.

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@contextmanager
def _suite() -> Iterator[samecase.Suite]:
    try:
        yield samecase.Suite(HOME / "samecase.toml", progress=True)
    except (samecase.UsageError, samecase.Unavailable) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, samecase.UsageError) else 4) from None


@app.command()
def sync() -> None:
    """Snapshot the current prompt and cases, and send them to Langfuse if its keys are set."""
    with _suite() as suite:
        snapshot = suite.snapshot(CURRENT)
    print(f"Prompt: intent-classifier {snapshot.prompts['prompt'].alias}")
    print(f"Dataset: intent-routing-dialogues {snapshot.dataset[:8]}, {snapshot.cases} cases")
    raise typer.Exit(snapshot.exit_code)


@app.command()
def run(
    case: Annotated[list[str] | None, typer.Option(help="Only this case.")] = None,
    prompt_version: Annotated[int | None, typer.Option(help="An earlier prompt.")] = None,
) -> None:
    """Run the cases, and print each with its scores."""
    with _suite() as suite:
        earlier = None if prompt_version is None else {"prompt": prompt_version}
        name = f"intent-prompt-v{{prompt}}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        summary = suite.run(CURRENT, cases=case or (), prompts=earlier, name=name)
        for detail in suite.details(summary.run):
            _print_case(detail)
    print(f"Experiment: {EXPERIMENT}\nRun: {summary.name} ({summary.run})")
    for evaluator, metric in summary.metrics.items():
        print(f"{evaluator}: {metric.passed or 0}/{metric.planned} passed")
    for evaluator, score in summary.scores.items():
        print(f"{evaluator}: {score.reason if score.value is None else f'{score.value:.3f}'}")
    if summary.link:
        print(f"Langfuse: {summary.link}")
    raise typer.Exit(summary.exit_code)


@app.command()
def check() -> None:
    """Gate intent-classifier.candidate.md against intent-classifier.md."""
    with _suite() as suite:
        decision = suite.check("baseline", "candidate")
    samecase.print_report(decision, suite=suite.path)
    raise typer.Exit(decision.exit_code)


def _print_case(detail: samecase.CaseDetail) -> None:
    for each in detail.trials:
        trial, case = each.trial, detail.case
        expected = case.expected_output if case.has_expectation else None
        values = {"input": case.input, "expected": expected, "actual": trial.output}
        print(f"Case {case.id}")
        for label, value in values.items():
            print(f"  {label}: {json.dumps(value, ensure_ascii=False, default=str)}")
        if trial.error:
            print(f"  {trial.status}: {trial.error!r}")
        for name, score in trial.scores.items():
            outcome = (
                "PASS" if score.value else "FAIL" if score.value == 0 else score.status.upper()
            )
            print(f"  {name}: {outcome}  {score.reason}".rstrip())
        print(f"  trace id: {each.traces[-1].id}\n")
