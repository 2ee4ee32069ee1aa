"""Brings a stored run up to date with today's cases and evaluators."""

from copy import copy

from msgspec.structs import replace

from samecase.errors import UsageError
from samecase.model import Dataset, Hashes, Manifest, Run
from samecase.model.files import differing_files
from samecase.model.runs import of_the_run
from samecase.report import concerns
from samecase.runner import Side
from samecase.sides.specs import edited_evaluator_data
from samecase.suite import LoadedSuite
from samecase.workspace import Workspace


def revise(
    workspace: Workspace,
    side: Side,
    dataset: Dataset,
    *,
    repeats: int | None = None,
    rescore: bool = False,
) -> None:
    """Puts the side's run on these cases and today's evaluators, with all that still holds.

    An output holds while its case's input and context do; a score, while the whole case and its
    evaluator do. The run as it was is kept under another id.
    """
    run, old, metrics = side.run, side.run.manifest, workspace.suite.metrics
    repeats = repeats or old.repeats
    # Scoring again runs no agent, so it keeps the timeout under which the agent ran.
    timeout = old.timeout if rescore else workspace.settings.timeout
    is_same = (old.dataset, old.metrics, old.repeats) == (dataset.version, metrics, repeats)
    has_new_data = bool(edited_evaluator_data(workspace, old))
    if is_same and not (rescore or has_new_data) and run.holds_under(timeout):
        old.timeout = timeout
        return
    if old.approval:
        raise UsageError(
            f"Run {old.id} holds approved scores, which cannot be revised. Start a new check."
        )
    readers, unchanged_readers = _state_readers(workspace.suite, old)
    keeps_run_scores = old.dataset == dataset.version and not has_new_data
    manifest = replace(
        old,
        dataset=dataset.version,
        metrics=metrics,
        repeats=repeats,
        timeout=timeout,
        finished=False,
        means={},
        means_so_far={},
        scores={
            name: score
            for name, score in old.scores.items()
            if keeps_run_scores and of_the_run(name) in unchanged_readers
        },
        state_readers=readers,
        unfit_evaluators={
            name: why for name, why in old.unfit_evaluators.items() if name in unchanged_readers
        },
    )
    still_right = {name for name, metric in old.metrics.items() if metric == metrics.get(name)}
    if has_new_data:
        manifest.reads = replace(old.reads, evaluators={})
        still_right = {name for name in still_right if not metrics[name].is_function}
    updated = Run(manifest, dataset)
    for trial in run.all_trials():
        before, now = run.dataset.cases[trial.case_id], dataset.cases.get(trial.case_id)
        # A rerun was picked for its case's result, and must not become part of a first pass.
        keeps_its_place = repeats == old.repeats or trial.number < min(repeats, old.repeats)
        is_on_time = timeout is None or timeout == old.timeout or trial.holds_under(timeout)
        if now and now.question == before.question and keeps_its_place and is_on_time:
            kept = copy(trial)
            # A trial that broke off cannot be scored again, and a failure seen in it must stay.
            is_scored_anew = rescore and trial.status != "environment_error"
            holding = still_right if now.version == before.version else set()
            if is_scored_anew:
                holding = holding & unchanged_readers
            kept.scores = {name: score for name, score in trial.scores.items() if name in holding}
            updated.add(kept)
    side.concerns.append(concerns.revised(old.id, _replace_run(workspace, side, updated)))


def drop_repeated_replies(workspace: Workspace, side: Side) -> None:
    """Reruns on one set of replies show no noise, which another partner would need to see."""
    run = side.run
    if not any(trial.repeats_replies for trial in run.all_trials()):
        return
    updated = Run(run.manifest, run.dataset)
    for trial in run.all_trials():
        if not trial.repeats_replies:
            updated.add(trial)
    archived = _replace_run(workspace, side, updated)
    for check in workspace.store.checks():
        if run.id in check.runs:
            check.baseline, check.candidate = (
                archived if id == run.id else id for id in check.runs
            )
            workspace.store.save_check(check, as_latest=False)


def _replace_run(workspace: Workspace, side: Side, updated: Run) -> str:
    """Gives the id under which the run is kept as it was."""
    store, old = workspace.store, side.run.manifest
    copies = sum(other.superseded_by == old.id for other in store.manifests())
    archived = replace(old, id=f"{old.id}.{copies + 1}", superseded_by=old.id)
    store.save_dataset(updated.dataset)
    store.revise(updated, archived)
    side.run = updated
    return archived.id


def _state_readers(suite: LoadedSuite, run: Manifest) -> tuple[Hashes, set[str]]:
    """Those that could reach the task's state then or can now, and the unchanged among them."""
    now = {name: suite.sharing.version(use) for name, use in suite.sharing_evaluators.items()}
    if (then := run.state_readers) is None:
        # A run from before format 3 does not say. Today's code tells only if it is that run's.
        is_edited = differing_files(run.variant.files, suite.project.files(*suite.task_functions))
        then = now if is_edited else suite.state_readers
    unchanged = {name for name, version in then.items() if now.get(name) == version}
    return then | suite.state_readers, unchanged | (suite.state_readers.keys() - then.keys())
