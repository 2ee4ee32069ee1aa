"""People's labels in the store, and `judge sample`, which picks the outputs to label."""

import random
import time
from collections import defaultdict
from collections.abc import Container
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from samecase.commands.judge.choice import Judged, chosen_judge, judged_by
from samecase.content import as_text, pick
from samecase.datasets import write_file
from samecase.datasets.exporting import table_as
from samecase.datasets.summaries import Exported
from samecase.evaluators import Judge
from samecase.model import Label, Trial
from samecase.model.conversations import messages_of
from samecase.store import LABEL_RECORDS, Store
from samecase.workspace import Workspace

Labels = dict[str, dict[str, Label]]
"""By output, and then by person."""


def save_label(store: Store, judged: Judged, trial: Trial, human: str, by: str) -> Label:
    judge = judged.judge
    label = Label(
        judged.run.id, trial.case_id, trial.number, judge.metric.name, human, by=by, at=time.time()
    )
    label = replace(label, output=judged.output(trial), rubric=judge.rubric_version)
    _save(store, label)
    return label


def labelled_runs(store: Store) -> list[str]:
    return [label.run for label in store.records(LABEL_RECORDS, Label).values()]


def labels_for(workspace: Workspace, judge: Judge) -> Labels:
    """Those that were given under today's rubric."""
    _migrate(workspace.store, judge)
    found: Labels = defaultdict(dict)
    for label in workspace.store.records(LABEL_RECORDS, Label).values():
        if (label.metric, label.rubric) == (judge.metric.name, judge.rubric_version):
            found[label.output][label.by] = label
    return dict(found)


def _key(label: Label) -> str:
    return as_text([label.metric, label.output, label.rubric, label.by])


def _save(store: Store, label: Label) -> None:
    store.save_records(LABEL_RECORDS, {_key(label): label})


def _migrate(store: Store, judge: Judge) -> None:
    """A released label has the rubric that scored its run, which is known while it is today's."""
    stored, name = store.records(LABEL_RECORDS, Label), judge.metric.name
    released = [label for label in stored.values() if label.metric == name and not label.output]
    manifests = {m.id: m for m in store.manifests() if m.metrics.get(name) == judge.metric}
    for label in (label for label in released if label.run in manifests):
        run = store.run(manifests[label.run], only=[label.case])
        if (trial := run.trial(label.case, label.trial)) and trial.status == "ok":
            output = Judged(judge, run.id, run).output(trial)
            migrated = replace(label, output=output, rubric=judge.rubric_version)
            if stored.get(_key(migrated)) != migrated:
                _save(store, migrated)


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
