"""The run that `approved` stands for, made from the ledger's entry."""

import os
from datetime import UTC, datetime

from msgspec.structs import replace

from samecase.commands.sides.reference import APPROVED
from samecase.commands.workspace import Workspace
from samecase.datasets import read_text
from samecase.errors import UsageError, count, some
from samecase.ledger import Approval, ApprovedTrial, case_terms
from samecase.model import Dataset, Run, Score, Trial, Variant


def latest_approval(workspace: Workspace) -> tuple[str, Approval]:
    if not (approvals := workspace.suite.ledger.of(Approval)):
        raise UsageError("No run is approved yet. Approve one: `samecase baseline approve RUN`.")
    return list(approvals.items())[-1]


def approved_run(workspace: Workspace, dataset: Dataset) -> Run:
    """A new run on these cases, with the approved trials that still hold. It is not stored yet."""
    name, approval = latest_approval(workspace)
    suite, old = workspace.suite, approval.run
    manifest = replace(
        old,
        id=os.urandom(4).hex(),
        variant=replace(_with_prompts(workspace, old.variant), name=APPROVED),
        dataset=dataset.version,
        metrics=suite.metrics,
        recording=suite.recording_version,
        name=None,
        created=datetime.now(UTC),
        approval=name,
        finished=False,
        means={},
    )
    run = Run(manifest, dataset)
    if (old.metrics, old.recording) == (manifest.metrics, manifest.recording):
        for case in dataset:
            holds = approval.contract.get(f"case:{case.id}") == case_terms(case)
            for number, kept in enumerate(approval.trials.get(case.id, []) if holds else []):
                run.add(_trial(case.id, number, kept, tuple(approval.models)))
    return run


def only_approved(run: Run, *, common: bool) -> Run:
    """For an approved agent that cannot be run: the cases that it has scores for."""
    lacking = [id for id in run.dataset.cases if id not in run.trials]
    again = "Run the baseline again and approve that run"
    if not run.trials:
        raise UsageError(
            f"The evaluators, the recording or all cases have changed since the approval. {again}."
        )
    if lacking and not common:
        raise UsageError(
            f"The approved run has no score for {count(len(lacking), 'new or changed case')}: "
            f"{some(lacking)}. {again}, or add --common to leave them out."
        )
    dataset = Dataset(case for case in run.dataset if case.id in run.trials)
    return Run(replace(run.manifest, dataset=dataset.version), dataset, run.trials)


def store_approved(workspace: Workspace, run: Run) -> None:
    """Where this store has the run that was approved, its outputs and traces come along."""
    store, (_, approval) = workspace.store, latest_approval(workspace)
    same = (
        m
        for m in store.manifests()
        if m.id == approval.run.id and m.dataset == approval.run.dataset
    )
    original = next(map(store.run, same), None)
    store.claim(run.id)
    store.save_dataset(run.dataset)
    for trial in list(run.all_trials()):
        whole = original and original.trial(trial.case_id, trial.number)
        if original and whole and ApprovedTrial.of(whole) == ApprovedTrial.of(trial):
            run.add(store.stage(run.id, whole, store.traces(original.id, whole)))
        else:
            store.stage(run.id, trial, [])
    store.save_manifests(run.manifest)
    store.commit()


def _trial(case_id: str, number: int, kept: ApprovedTrial, models: tuple[str, ...]) -> Trial:
    return Trial(
        case_id,
        number,
        kept.status,
        error=None if kept.status == "ok" else "the task failed in the approved run",
        latency=kept.latency,
        cost=kept.cost,
        tokens=kept.tokens,
        models=models,
        scores={
            name: Score.not_applicable() if value is None else Score(value, "as approved")
            for name, value in kept.scores.items()
        },
    )


def _with_prompts(workspace: Workspace, variant: Variant) -> Variant:
    """The ledger has the hashes of prompts. Their text is wherever it can still be found."""
    suite = workspace.suite
    texts = {stored.hash: stored.text for stored in workspace.store.prompts()}
    for prompt in filter(suite.holds_prompt, variant.prompts.values()):
        texts[prompt.hash] = read_text(suite.folder / prompt.path)
    prompts = {
        param: texts.get(prompt.hash, f"(the approved text, {prompt.hash[:8]}, is not at hand)")
        for param, prompt in variant.prompts.items()
    }
    return replace(variant, params=variant.params | prompts)
