"""`judge sample`: outputs for people to label."""

import random
from collections.abc import Container
from pathlib import Path
from typing import Any

from samecase.commands.judge.choice import Judged, chosen_judge, judged_by
from samecase.commands.judge.labels import labels_for
from samecase.content import pick
from samecase.datasets import write_file
from samecase.datasets.exporting import table_as
from samecase.datasets.summaries import Exported
from samecase.model import Trial
from samecase.model.conversations import messages_of
from samecase.workspace import Workspace


def to_label(judged: Judged, done: Container[str]) -> list[Trial]:
    """One trial of each case, in a random order that stays the same. `done` are labelled outputs.

    Picking by the judge's verdict would bias the very rates that are to be measured.
    """
    trials = list({trial.case_id: trial for trial in judged.trials()}.values())
    random.Random(judged.id).shuffle(trials)
    return [trial for trial in trials if not done or judged.output(trial) not in done]


def sample(
    workspace: Workspace,
    path: Path,
    name: str | None,
    reference: str | None,
    size: int,
    *,
    force: bool,
) -> Exported:
    judge = chosen_judge(workspace, name)
    judged = judged_by(workspace, judge, reference)
    rows = [
        {
            "case_id": trial.case_id,
            "human": None,
            "input": workspace.store.secrets.scrub(judged.run.dataset.cases[trial.case_id].asked),
            **_outputs(workspace, judged, trial),
            "run": judged.id,
            "trial": trial.number,
        }
        for trial in to_label(judged, labels_for(workspace, judge))[:size]
    ]
    write_file(path, table_as(rows, path), replace=force)
    return Exported(file=str(path), count=len(rows), noun="pair" if judged.baseline else "output")


def _outputs(workspace: Workspace, judged: Judged, trial: Trial) -> dict[str, Any]:
    if judged.baseline:
        material = judged.material(workspace.store, trial)
        return {place: material[place] for place in judged.sides(trial)}
    if trial.conversation:
        return {"output": messages_of(trial.conversation.turns)}
    return {"output": pick(trial.output, judged.judge.table.field) or trial.output}
