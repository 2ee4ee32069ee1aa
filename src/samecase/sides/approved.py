"""The run that `approved` stands for, made from the ledger's entry."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import UNSET
from msgspec.structs import replace

from samecase.compare.conditions import Condition, differing_conditions
from samecase.datasets import read_text
from samecase.errors import UsageError, count, some
from samecase.ledger import Approval, ApprovedTrial
from samecase.model import Dataset, Reads, Run, Score, ToolCall, Trace, Trial, Variant
from samecase.sides.reference import APPROVED
from samecase.sides.specs import edited_evaluator_data
from samecase.workspace import Workspace

_OF_THE_SCORES = {Condition.EVALUATORS, Condition.RECORDING, Condition.HARNESS}


def latest_approval(workspace: Workspace) -> tuple[str, Approval]:
    if not (approvals := workspace.suite.ledger.of(Approval)):
        raise UsageError("No run is approved yet. Approve one: `samecase baseline approve RUN`.")
    return list(approvals.items())[-1]


def approved_run(workspace: Workspace, name: str, dataset: Dataset) -> Run:
    """A new run on these cases, with the approved trials that still hold. It is not stored yet."""
    approval = _entry(workspace, name)
    suite, old = workspace.suite, approval.run
    manifest = replace(
        old,
        id=os.urandom(4).hex(),
        variant=replace(_with_prompts(workspace, old.variant), name=APPROVED),
        dataset=dataset.version,
        metrics=suite.metrics,
        recording=suite.recording_version,
        harness=suite.harness_version,
        timeout=workspace.settings.timeout,
        name=None,
        created=datetime.now(UTC),
        approval=name,
        finished=False,
        means={},
        state_readers=suite.state_readers,
    )
    run = Run(manifest, dataset)
    is_longer = workspace.settings.timeout > approval.contract["settings:run"]["timeout"]
    if edited_evaluator_data(workspace, old):
        manifest.reads = Reads(task=old.reads.task)
    elif not _OF_THE_SCORES.intersection(differing_conditions(old, manifest)):
        for case in dataset:
            holds = approval.contract.get(f"case:{case.id}") == suite.terms_of(
                case, approval.contract
            )
            trials = approval.trials.get(case.id, []) if holds else []
            # A task that failed under a shorter timeout might not fail now.
            if is_longer and any(kept.status == "task_error" for kept in trials):
                continue
            for number, kept in enumerate(trials):
                run.add(_trial(case.id, number, kept, tuple(approval.models)))
    return run


def only_approved(run: Run, *, common: bool) -> Run:
    """For an approved agent that cannot be run: the cases that it has scores for."""
    lacking = [id for id in run.dataset.cases if id not in run.trials]
    again = "Run the baseline again and approve that run"
    if not run.trials:
        raise UsageError(
            f"The evaluators, the recording, the simulated user or all cases have changed "
            f"since the approval. {again}."
        )
    if lacking and not common:
        raise UsageError(
            f"The approved run has no score for {count(len(lacking), 'new or changed case')}: "
            f"{some(lacking)}. {again}, or add --common to leave them out."
        )
    dataset = Dataset(case for case in run.dataset if case.id in run.trials)
    return Run(replace(run.manifest, dataset=dataset.version), dataset, run.trials)


def read_approved(workspace: Workspace, name: str, dataset: Dataset) -> Run:
    """The run that stood for the approval in the latest check on these cases.

    If there is none, it is made from the entry alone and is not stored.
    """
    store = workspace.store
    for manifest in store.current_manifests():
        if (manifest.approval, manifest.dataset) == (name, dataset.version):
            return store.run(manifest)
    run = only_approved(approved_run(workspace, name, dataset), common=True)
    run.manifest.id, run.manifest.finished = _entry(workspace, name).run.id, True
    for trial, _ in _with_outputs(workspace, run):
        run.add(trial)
    return run


def store_approved(workspace: Workspace, run: Run) -> None:
    store = workspace.store
    store.claim(run.id)
    store.save_dataset(run.dataset)
    for trial, traces in _with_outputs(workspace, run):
        run.add(store.stage(run.id, trial, traces))
    store.save_manifests(run.manifest)
    store.commit()


def _with_outputs(workspace: Workspace, run: Run) -> Iterator[tuple[Trial, list[Trace]]]:
    """Where this store has the run that was approved, its outputs and traces come along."""
    store, approved = workspace.store, _entry(workspace, run.manifest.approval or "").run
    same = (m for m in store.manifests() if (m.id, m.dataset) == (approved.id, approved.dataset))
    original = next(map(store.run, same), None)
    for trial in list(run.all_trials()):
        whole = original and original.trial(trial.case_id, trial.number)
        if whole and ApprovedTrial.of(trial).has_the_results_of(whole):
            yield whole, store.traces(approved.id, whole)
        else:
            yield trial, []


def _entry(workspace: Workspace, name: str) -> Approval:
    if not (entry := workspace.suite.ledger.of(Approval).get(name)):
        raise UsageError(f"The ledger no longer has the approval {name}. Restore it from git.")
    return entry


def _trial(case_id: str, number: int, kept: ApprovedTrial, models: tuple[str, ...]) -> Trial:
    return Trial(
        case_id,
        number,
        kept.status,
        error=None if kept.status == "ok" else "the task failed in the approved run",
        latency=kept.latency,
        cost=kept.cost,
        tokens=kept.tokens,
        first_token=kept.first_token,
        turns=kept.turns,
        models=models,
        tools=UNSET if kept.tools is None else list(map(ToolCall, kept.tools)),
        bad_endings=UNSET if kept.bad_endings is None else kept.bad_endings,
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
