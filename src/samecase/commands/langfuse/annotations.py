"""What people answered on a run's traces in Langfuse."""

from collections.abc import Iterable
from typing import Any

from samecase.datasets.files import Row
from samecase.errors import UsageError
from samecase.langfuse import connected
from samecase.model import Run, Trial
from samecase.workspace import Workspace


def annotated_labels(workspace: Workspace, run: Run, score: str) -> list[Row]:
    trials = trials_by_trace(workspace, run, run.first_pass_trials())
    rows = []
    for trace, answer in answers(workspace, trials, score).items():
        trial = trials[trace]
        cells = {"case_id": trial.case_id, "trial": trial.number, "run": run.id}
        rows.append(Row(f"Langfuse, trace {trace}", cells | {"human": answer["value"]}))
    if not rows:
        raise UsageError(
            f"Nobody has annotated a trace of run {run.id} with {score!r} in Langfuse."
        )
    return rows


def trials_by_trace(workspace: Workspace, run: Run, trials: Iterable[Trial]) -> dict[str, Trial]:
    traced = ((workspace.store.traces(run.id, trial), trial) for trial in trials)
    return {traces[-1].id: trial for traces, trial in traced if traces}


def answers(workspace: Workspace, traces: Iterable[str], name: str) -> dict[str, dict[str, Any]]:
    """The latest that a person gave on each trace."""
    from samecase.langfuse.server import trace_of

    workspace.suite.require_langfuse()
    with connected() as server:
        scores = [s for s in server.scores_of(traces, name=name) if s["source"] == "ANNOTATION"]
    return {trace_of(s) or "": s for s in sorted(scores, key=lambda score: score["updatedAt"])}
