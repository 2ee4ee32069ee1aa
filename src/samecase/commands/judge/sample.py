"""`judge sample`: outputs for people to label."""

import random
from pathlib import Path
from typing import Any

from samecase.commands.judge.choice import chosen_judge, judged_run, judged_trials, judges
from samecase.commands.labels import Label
from samecase.commands.workspace import Workspace
from samecase.content import pick
from samecase.datasets import write_file
from samecase.datasets.exporting import table_as
from samecase.datasets.outcomes import Exported
from samecase.model import Run, Trial
from samecase.model.conversations import messages_of


def to_label(workspace: Workspace, judge: str, run: Run) -> list[Trial]:
    """One trial of each case that nobody has labelled, in a random order that stays the same.

    Picking by the judge's verdict would bias the very rates that are to be measured.
    """
    labels = workspace.store.records("label", Label).values()
    done = {label.case for label in labels if (label.run, label.metric) == (run.id, judge)}
    trials = list({trial.case_id: trial for trial in judged_trials(run, judge)}.values())
    random.Random(run.id).shuffle(trials)
    return [trial for trial in trials if trial.case_id not in done]


def sample(
    workspace: Workspace,
    path: Path,
    judge: str | None,
    reference: str | None,
    size: int,
    *,
    force: bool,
) -> Exported:
    judge = chosen_judge(workspace, judge)
    run, field = judged_run(workspace, judge, reference), judges(workspace)[judge].field
    rows = [
        {
            "case_id": trial.case_id,
            "human": None,
            "input": workspace.store.secrets.scrub(run.dataset.cases[trial.case_id].asked),
            "output": _output(trial, field),
            "run": run.id,
            "trial": trial.number,
        }
        for trial in to_label(workspace, judge, run)[:size]
    ]
    write_file(path, table_as(rows, path), replace=force)
    return Exported(file=str(path), count=len(rows), noun="output")


def _output(trial: Trial, field: str | None) -> Any:
    if trial.conversation:
        return messages_of(trial.conversation.turns)
    return pick(trial.output, field) or trial.output
