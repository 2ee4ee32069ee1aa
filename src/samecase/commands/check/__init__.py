"""`check`: the first pass, then whatever the gate asks for, then the verdict."""

from samecase.commands.check.concluding import Sides, close, conclude, require_outputs
from samecase.commands.check.request import Request
from samecase.commands.check.resuming import check_to_resume, resume
from samecase.commands.check.starting import start
from samecase.commands.contract import require_appended, require_recorded
from samecase.commands.first_pass import finish, first_pass
from samecase.commands.langfuse.best_effort import BestEffortSync
from samecase.commands.sides import Runnable, await_agents, parse_side
from samecase.commands.verdict import Hearing
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.summary import FirstPass
from samecase.errors import UsageError
from samecase.gate import Decision, failed_part
from samecase.model import Check, Rule

__all__ = ["Request", "check", "check_shard"]


def check(workspace: Workspace, request: Request) -> Decision:
    record, sides, rules = _open(workspace, request)
    runs = sides[0].run, sides[1].run
    workspace.store.files.remove_strays(runs[1].dataset)
    hearing = Hearing(workspace, record, runs, rules)
    langfuse = BestEffortSync(workspace)
    variants = langfuse.before([run.manifest.variant for run in runs])
    runs[0].manifest.variant, runs[1].manifest.variant = variants

    to_come = [id for id in runs[1].dataset.cases if id not in runs[1].trials]
    runner = first_pass(workspace, sides, check=record, reruns=True)
    if 0 < len(to_come) < len(runs[1].dataset):
        record.doubts = [*record.doubts, *failed_part(runs, set(to_come), "the resumed part")]
    for side in sides:
        if not side.run.is_file:
            finish(workspace, runner, side)
    decision = conclude(workspace, hearing, sides, runner)
    decision.link = langfuse.after(runs)
    return decision


def check_shard(workspace: Workspace, request: Request) -> FirstPass:
    """Only the first pass: which cases to rerun depends on all of them."""
    named = [parse_side(s, workspace.suite) for s in (request.baseline, request.candidate) if s]
    if request.reuse_baseline or not all(isinstance(side, Runnable) for side in named):
        raise UsageError(
            "A shard runs both of its sides. Against stored results, shard the candidate alone "
            "with `samecase run --shard I/N`, merge, and then check."
        )
    record, sides, _ = _open(workspace, request)
    runner = first_pass(workspace, sides, check=record)
    summaries = [finish(workspace, runner, side) for side in sides]
    summaries[1].stopped = runner.stopped
    summaries[1].notes = workspace.caveats + workspace.notes + runner.notes
    close(record, runner, is_done=all(summary.finished for summary in summaries))
    workspace.store.save_check(record)
    return FirstPass(runs=summaries, is_check=True)


def _open(workspace: Workspace, request: Request) -> tuple[Check, Sides, dict[str, Rule]]:
    """Refuses now all that would be refused after the attempts."""
    record = check_to_resume(workspace, request) if request.resume else None
    if request.locked or (record and record.locked):
        require_recorded(workspace)
    rules = workspace.validate()
    workspace.isolates = workspace.settings.isolate
    if record:
        sides = resume(workspace, record, request)
    else:
        record, sides = start(workspace, request)
    if record.locked:
        require_appended(workspace, sides[0].run.manifest)
    align(sides[0].run, sides[1].run, common=record.common)
    record.comparers = workspace.suite.evaluators.comparers
    require_outputs(record, sides)
    await_agents(workspace, sides)
    # A check against `approved` is there to see a change of the provider's model.
    workspace.is_fresh |= any(side.run.manifest.approval for side in sides)
    workspace.prepare_reuse(record.id, [side.run.manifest for side in sides], always=True)
    record.state, record.reruns_pending = "started", True
    return record, sides, rules
