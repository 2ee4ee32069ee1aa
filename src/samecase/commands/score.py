"""`score`: today's evaluators on stored outputs."""

from samecase.commands.first_pass import complete_run
from samecase.commands.sides import own_manifest, parse_side, revise
from samecase.commands.workspace import Workspace
from samecase.compare.summary import Summary
from samecase.errors import UsageError, count, some
from samecase.model import Dataset
from samecase.runner import Side


def score(workspace: Workspace, reference: str) -> Summary:
    workspace.validate()
    stored, today = (
        own_manifest(workspace, parse_side(reference, workspace.suite)),
        workspace.suite.dataset.cases,
    )
    if stored.approval:
        raise UsageError(f"{reference} holds approved scores, which cannot be revised.")
    if stored.superseded_by:
        raise UsageError(f"{stored.id} is kept as a record. Score {stored.superseded_by} instead.")
    run = workspace.store.claimed_run(stored)
    workspace.store.secrets.read_params([workspace.suite.file.params, workspace.suite.variants])
    # An output answers the input that it was given, so it cannot meet an edited case.
    gone = [c.id for c in run.dataset if c.id not in today or today[c.id].question != c.question]
    if gone:
        workspace.notes.append(
            f"{count(len(gone), 'case')} kept the expectations that they were run with, since "
            f"they have been removed or have another input now: {some(gone)}."
        )
    kept = set(gone)
    dataset = Dataset(case if case.id in kept else today[case.id] for case in run.dataset)
    return complete_run(workspace, Side(revise(workspace, run, dataset, rescore=True)), reruns=True)
