"""Runs the planned trials of one side or two, for `run`, `score`, `check` and `replay record`."""

from collections.abc import Callable, Iterator, Sequence

from samecase.commands.langfuse.best_effort import BestEffortSync
from samecase.commands.workspace import Workspace
from samecase.compare.summary import Summary, keep_means, summarize
from samecase.model import Check
from samecase.runner import Job, Runner, Side
from samecase.store.cases import require_secrets

_BATCHES = 4


def first_pass(
    workspace: Workspace,
    sides: Sequence[Side],
    *,
    check: Check | None = None,
    reruns: bool = False,
    runner: Runner | None = None,
    is_settled: Callable[[], bool] | None = None,
) -> Runner:
    """Stores the runs, and does what their first pass lacks, and with `reruns` what those do.

    A `runner` that has worked before goes on within its budget. With `is_settled`, the work is
    done in a few batches, and ends as soon as that is true.
    """
    store = workspace.store
    stored = [side.run for side in sides if not side.run.is_file]
    runner = runner or workspace.runner(sum(run.planned for run in stored))
    for run in stored:
        require_secrets(run.dataset, run.id)
        for case in run.dataset if run.dataset.files else ():
            store.files.require(case)
        store.claim(run.id)
        store.save_dataset(run.dataset)
    store.save_manifests(*(run.manifest for run in stored))
    if check:
        store.save_check(check)
    if any(side.run.trials for side in sides):
        planned = sum(1 for _ in _jobs(sides, reruns))
    else:
        planned = sum(side.run.planned for side in sides if side.agent)
    if not is_settled:
        runner.execute("first pass", _jobs(sides, reruns), planned)
        return runner
    jobs, size = (
        list(_jobs(sides, reruns)),
        max(planned // _BATCHES, workspace.settings.concurrency),
    )
    for start in range(0, planned, size):
        if runner.stopped or is_settled():
            break
        batch = jobs[start : start + size]
        runner.execute(sides[-1].run.manifest.variant.name, batch, len(batch))
    return runner


def _jobs(sides: Sequence[Side], reruns: bool) -> Iterator[Job]:
    """The sides take turns, and turns at going first, so that a bad minute hits them alike."""
    case_ids = dict.fromkeys(id for side in sides for id in side.run.dataset.cases)
    orders = (sides, sides[::-1])
    for number in range(max(side.run.manifest.repeats for side in sides)):
        for turn, id in enumerate(case_ids, number):
            for side in orders[turn % 2]:
                run = side.run
                is_planned = id in run.dataset.cases and (not number or number < run.repeats(id))
                if is_planned and side.lacks(id, number):
                    yield Job(side, id, number)
    for side in sides if reruns else ():
        for trial in list(side.run.all_trials()):
            is_rerun = trial.number >= side.run.repeats(trial.case_id)
            if is_rerun and side.lacks(trial.case_id, trial.number):
                yield Job(side, trial.case_id, trial.number)


def finish(workspace: Workspace, runner: Runner, side: Side) -> Summary:
    """Records how the run's first pass ended."""
    manifest = side.run.manifest
    was_complete = manifest.finished and all(s.status != "error" for s in manifest.scores.values())
    if not was_complete:
        manifest.scores = {}
    summary = summarize(side.run)
    if not was_complete:
        manifest.finished = summary.finished
        keep_means(manifest, summary)
        if workspace.suite.run_evaluators:
            manifest.scores = runner.score_run(side, workspace.suite.run_evaluators)
            summary = summarize(side.run)
        workspace.store.save_manifests(manifest)
    return summary


def complete_run(workspace: Workspace, side: Side, *, reruns: bool = False) -> Summary:
    """The first pass of one side alone, sent to Langfuse if the suite asks for that."""
    langfuse, manifest = BestEffortSync(workspace), side.run.manifest
    (manifest.variant,) = langfuse.before([manifest.variant])
    for param, prompt in manifest.variant.prompts.items() if manifest.name else ():
        manifest.name = str(manifest.name).replace(f"{{{param}}}", str(prompt.version))
    workspace.prepare_reuse(manifest.id, [manifest])
    runner = first_pass(workspace, [side], reruns=reruns)
    summary = finish(workspace, runner, side)
    summary.calls, summary.stopped = runner.budget.calls, runner.stopped
    summary.model_calls = runner.budget.model_calls
    summary.notes = workspace.caveats + workspace.notes + runner.notes
    summary.link = langfuse.after([] if manifest.selection.shard else [side.run])
    return summary
