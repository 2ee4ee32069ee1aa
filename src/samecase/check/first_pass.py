"""The planned trials of one side or two: for a check, and for `run`, `score` and recordings."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial

from samecase.check.files import note_reads
from samecase.check.judges import try_judges
from samecase.compare.summary import Summary, keep_means, summarize
from samecase.model import Concern, Manifest, Score
from samecase.model.runs import STATE_IS_GONE, of_the_run
from samecase.report import concerns
from samecase.runner import Job, Runner, Side
from samecase.runner.replies import ReplySource
from samecase.store.cases import require_secrets
from samecase.store.replies import REPLIES, ReplyStore, of_one_check
from samecase.suite import LoadedSuite
from samecase.tracing import PriceList
from samecase.workspace import Workspace

_BATCHES = 4


def suite_concerns(suite: LoadedSuite) -> Iterator[Concern]:
    if absent := suite.evaluators.absent_judges:
        yield concerns.judges_left_out(absent)
    for name, judge in suite.evaluators.judges.items():
        yield from (concerns.rubric_not_shown(name, *spot) for spot in judge.blind_spots())


def reply_source(
    workspace: Workspace, origin: str, began: datetime | None, runs: Sequence[Manifest]
) -> ReplySource:
    """`origin` is the check or run that the new replies will name."""
    age, folder = workspace.settings.reuse_seconds, workspace.replies_folder
    # A check against `approved` is there to see a change of the provider's model.
    shares = not (workspace.options.fresh or any(run.approval for run in runs))
    for run in runs if age and shares else ():
        run.shares_replies |= not run.finished and bool(run.variant.fingerprint)
    stored = ReplyStore(
        folder / REPLIES if age else of_one_check(folder, origin), is_private=not age
    )
    return ReplySource(
        store=workspace.enter_context(closing(stored)),
        secrets=workspace.store.secrets,
        origin=origin,
        age=age,
        began=began.timestamp() if began else time.time(),
        shares=shares,
        sends_all=bool(workspace.options.dask),
    )


def new_runner(workspace: Workspace, planned: int, replies: ReplySource | None = None) -> Runner:
    """Call it after the task is loaded, since that may set the keys of judges."""
    suite = workspace.suite
    _require_models(workspace)
    trials_of_judges = try_judges(workspace)
    beside_the_task = [*suite.evaluator_functions, *suite.harness.functions]
    runner = Runner(
        workspace.store,
        suite.evaluators.loaded,
        workspace.settings,
        PriceList(suite.file.prices),
        first_pass=planned,
        reads_here=partial(suite.project.reads, suite.task_functions, beside_the_task),
        source=replies,
        compares_outputs=bool(suite.evaluators.comparers),
        state_readers=suite.state_readers,
        on_progress=workspace.options.on_progress,
        cancel=workspace.options.cancel,
    )
    runner.charge(trials_of_judges)
    return runner


def _require_models(workspace: Workspace) -> None:
    """The judges and the simulated user must work, before the agent is paid for."""
    suite, user = workspace.suite, workspace.suite.file.user
    tables = [judge.table for judge in suite.evaluators.judges.values()] + ([user] if user else [])
    named = (name for table in tables for name in table.variables if name in os.environ)
    workspace.store.secrets.share({os.environ[name]: name for name in named})
    if user and user.model and any(case.user for case in suite.dataset):
        user.chat().require_key(f"{suite.path}: user")


def store_runs(workspace: Workspace, sides: Sequence[Side]) -> None:
    store = workspace.store
    runs = [side.run for side in sides if not side.run.is_file]
    for run in runs:
        require_secrets(run.dataset, run.id)
        for case in run.dataset if run.dataset.files else ():
            store.files.require(case)
        store.claim(run.id)
        store.save_dataset(run.dataset)
    store.save_manifests(*(run.manifest for run in runs))


def first_pass(
    runner: Runner,
    sides: Sequence[Side],
    *,
    of_check: tuple[Side, Side] | None = None,
    reruns: bool = False,
    until: Callable[[], bool] | None = None,
) -> None:
    """Does what the first pass of stored runs lacks, and with `reruns` what those do.

    With `until`, the work is done in a few batches, and ends as soon as that is true.
    """
    every = partial(_jobs, runner, sides, of_check, reruns)
    if any(side.run.trials for side in sides):
        planned = sum(1 for _ in every())
    else:
        planned = sum(side.run.planned for side in sides if side.agent)
    if not until:
        runner.execute("first pass", every(), planned)
        return
    jobs, size = list(every()), max(planned // _BATCHES, runner.concurrency)
    for start in range(0, planned, size):
        if runner.stop or until():
            break
        batch = jobs[start : start + size]
        runner.execute(sides[-1].run.manifest.variant.name, batch, len(batch))


def _jobs(
    runner: Runner, sides: Sequence[Side], of_check: tuple[Side, Side] | None, reruns: bool
) -> Iterator[Job]:
    """The sides take turns, so that a bad minute hits them alike.

    They also take turns at going first, unless the candidate is to get the baseline's replies.
    """
    case_ids = dict.fromkeys(id for side in sides for id in side.run.dataset.cases)
    orders = (sides, sides[::-1])
    for number in range(max(side.run.manifest.repeats for side in sides)):
        for turn, id in enumerate(case_ids, number):
            is_baseline_first = sides[0].control and runner.baseline_goes_first
            for side in orders[0 if is_baseline_first else turn % 2]:
                run = side.run
                is_planned = id in run.dataset.cases and (not number or number < run.repeats(id))
                if is_planned and side.lacks(id, number):
                    yield Job(side, id, number, of_check)
    for side in sides if reruns else ():
        for trial in list(side.run.all_trials()):
            is_rerun = trial.number >= side.run.repeats(trial.case_id)
            if is_rerun and side.lacks(trial.case_id, trial.number):
                yield Job(side, trial.case_id, trial.number, of_check)


def finish(workspace: Workspace, runner: Runner, side: Side) -> Summary:
    """Records how the run's first pass ended."""
    if side.run.is_file:
        return summarize(side.run)
    note_reads(workspace, side)
    manifest = side.run.manifest
    was_complete = manifest.finished and all(s.status != "error" for s in manifest.scores.values())
    earlier = manifest.scores
    if not was_complete:
        manifest.scores = {}
    summary = summarize(side.run)
    if not was_complete:
        manifest.finished = summary.finished
        keep_means(manifest, summary)
        if workspace.suite.run_evaluators:
            manifest.scores = _run_scores(workspace.suite, runner, side, earlier)
            summary = summarize(side.run)
        workspace.store.save_manifests(manifest)
    return summary


def _run_scores(
    suite: LoadedSuite, runner: Runner, side: Side, earlier: dict[str, Score]
) -> dict[str, Score]:
    """With no agent, one that can reach the task's state has only its `earlier` score."""
    readers = {} if side.agent else suite.state_readers | (side.run.manifest.state_readers or {})
    others = [each for each in suite.run_evaluators if of_the_run(each.name) not in readers]
    scores, gone = earlier | runner.score_run(side, others), Score.error(STATE_IS_GONE)
    return {each.name: scores.get(each.name, gone) for each in suite.run_evaluators}
