"""Which judge a command is about, and what it has judged."""

from collections.abc import Iterator

from samecase.commands.sides import find_manifest, parse_side
from samecase.commands.workspace import Workspace
from samecase.errors import UsageError, suggest
from samecase.evaluators import JudgeTable
from samecase.model import Run, Trial


def judges(workspace: Workspace) -> dict[str, JudgeTable]:
    tables = workspace.suite.file.evaluators.items()
    return {name: table for name, table in tables if isinstance(table, JudgeTable)}


def chosen_judge(workspace: Workspace, name: str | None) -> str:
    names = [judge for judge in judges(workspace) if judge in workspace.suite.metrics]
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    if not names:
        raise UsageError(
            f'{workspace.suite.path} has no evaluator with use = "judge" that can run.'
        )
    raise UsageError(f"Say which judge: --judge NAME. {suggest(name or '', names)}")


def judged_run(workspace: Workspace, judge: str, reference: str | None) -> Run:
    """That run or else the latest, if today's version of the judge scored it."""
    today = workspace.suite.metrics[judge]
    manifests = (
        [find_manifest(workspace, parse_side(reference, workspace.suite))]
        if reference
        else workspace.store.current_manifests()
    )
    for manifest in manifests:
        if manifest.metrics.get(judge) == today and not manifest.approval:
            return workspace.store.run(manifest)
    raise UsageError(
        f"Today's version of {judge} has not scored {reference or 'any run'}. Run `samecase run`, "
        f"or `samecase score {reference or 'RUN'}`."
    )


def judged_trials(run: Run, judge: str) -> Iterator[Trial]:
    for trial in run.first_pass_trials():
        score = trial.scores.get(judge)
        if trial.status == "ok" and score and score.status != "not_applicable":
            yield trial
