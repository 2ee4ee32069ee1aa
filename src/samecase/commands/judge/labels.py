"""The labels that people gave in the viewer. Each belongs to an output, a rubric and a person."""

import time
from collections import defaultdict

from msgspec.structs import replace

from samecase.commands.judge.choice import Judged
from samecase.content import as_text
from samecase.evaluators import Judge
from samecase.model import Label, Trial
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
