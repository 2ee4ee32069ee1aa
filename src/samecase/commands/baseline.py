"""`baseline approve`."""

from msgspec.structs import replace

from samecase.check.contract import shared_reads
from samecase.commands.record import author
from samecase.errors import UsageError, some
from samecase.ledger import Approval, ApprovedTrial
from samecase.ledger.results import Approved
from samecase.model import Run
from samecase.model.runs import PIN_IT
from samecase.sides import stored_run
from samecase.sides.specs import edited_evaluator_data
from samecase.workspace import Workspace


def approve(workspace: Workspace, side: str, reason: str, by: str | None) -> Approved:
    run = stored_run(workspace, side)
    suite, manifest = workspace.suite, run.manifest
    _require_fit(workspace, run)
    params = {k: v for k, v in manifest.variant.params.items() if k not in manifest.variant.prompts}
    entry = Approval(
        at=suite.ledger.now(),
        by=author(workspace, by),
        reason=workspace.store.secrets.scrub(reason),
        run=replace(
            manifest,
            variant=replace(manifest.variant, params=params),
            reads=shared_reads(workspace, manifest),
            scores={},
            against=None,
            reruns_pending=False,
        ),
        models=sorted({model for trial in run.first_pass_trials() for model in trial.models}),
        contract=suite.contract,
        trials={
            id: [ApprovedTrial.of(trial) for trial in run.first_pass(id) if trial]
            for id in run.dataset.cases
        },
    )
    return Approved(
        entry=str(suite.ledger.append(entry)),
        run=run.id,
        fingerprint=manifest.variant.fingerprint,
        commit=manifest.commit,
        cases=len(run.dataset),
    )


def _require_fit(workspace: Workspace, run: Run) -> None:
    suite, manifest = workspace.suite, run.manifest
    today = suite.dataset.cases
    if run.is_file or manifest.approval:
        problem = "did not come from running this suite. Approve one that did"
    elif not manifest.variant.is_pinned:
        problem = f"could be of any version of the agent. {PIN_IT}, and run it again"
    elif manifest.selection.shard:
        problem = "is one shard. Merge them all, and approve that run"
    elif not manifest.finished:
        problem = "has trials without scores. Finish it first: `samecase run --resume`"
    elif stale := [
        c.id for c in run.dataset if c.id not in today or today[c.id].version != c.version
    ]:
        problem = f"has cases that have changed since: {some(stale)}. Run it again"
    elif manifest.metrics != suite.metrics or edited_evaluator_data(workspace, manifest):
        problem = f"was scored by other evaluators. Score it again: `samecase score {run.id}`"
    elif not run.holds_under(workspace.settings.timeout):
        problem = "was run with another timeout. Run it again"
    elif not suite.has_the_world_of(manifest):
        problem = "was run with another recording, simulated user or final_state. Run it again"
    else:
        return
    raise UsageError(f"Run {run.id} cannot be approved: it {problem}.")
