"""`record` and `baseline approve`: the ledger's entries for the contract and for a baseline."""

import getpass
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from samecase.check.contract import reads_for_the_ledger
from samecase.errors import UsageError, some
from samecase.git import user_name
from samecase.ledger import Approval, ApprovedTrial, Entry, Record
from samecase.ledger.results import Approved, Recorded
from samecase.model import Run
from samecase.model.files import NOT_COMPARED
from samecase.model.runs import PIN_IT
from samecase.sides import stored_run
from samecase.sides.specs import edited_evaluator_data
from samecase.workspace import Workspace


def author(workspace: Workspace, by: str | None) -> str:
    return (by or "").strip() or user_name(workspace.suite.folder) or getpass.getuser()


def require_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError('The reason is empty. Say why: --reason "…".')
    return reason.strip()


RECORDED_CASES = "recorded case"
_MOST_REMEMBERED = 1_000


def record(workspace: Workspace, reason: str, by: str | None) -> Recorded:
    workspace.lock("contract")
    entry, ledger = new_record(workspace, reason, by), workspace.suite.ledger
    if not entry.changes:
        return Recorded(entry=None, amendments=[])
    before = ledger.contract()
    path = ledger.append(entry)
    remember_cases(workspace, entry)
    return Recorded(entry=str(path), amendments=ledger.explained(before, ledger.contract()))


def remember_cases(workspace: Workspace, entry: Record) -> None:
    """The ledger has only hashes, and a case may be edited again before git gets it."""
    store, cases = workspace.store, workspace.suite.dataset.cases
    changed = (key.removeprefix("case:") for key in entry.changes if key.startswith("case:"))
    own = [
        store.secrets.scrub_case(cases[id])
        for id in islice(changed, _MOST_REMEMBERED)
        if id in cases
    ]
    store.save_records(RECORDED_CASES, {case.version: case for case in own})


def new_record(
    workspace: Workspace,
    reason: str,
    by: str | None,
    *,
    only: Sequence[str] | None = None,
    after: Sequence[Entry] = (),
) -> Record:
    """`only` has the keys of a command that must not vouch for other changes."""
    reason, suite = workspace.store.secrets.scrub(require_reason(reason)), workspace.suite
    ledger, today = suite.ledger, suite.contract | suite.data_terms(_evaluator_data(workspace))
    before = ledger.contract()
    changes = {k: today.get(k) for k in today | before if before.get(k) != today.get(k)}
    if only:
        changes = {key: today[key] for key in only}
    return Record(at=ledger.now(after), by=author(workspace, by), reason=reason, changes=changes)


def _evaluator_data(workspace: Workspace) -> list[str]:
    """The files that the evaluators read in the latest run that called them."""
    runs = (run for run in workspace.store.current_manifests() if not run.approval)
    latest = next((run for run in runs if run.finished or run.reads.evaluators), None)
    read = reads_for_the_ledger(workspace, latest).evaluators if latest else {}
    return [name for name, hash in read.items() if hash != NOT_COMPARED]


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
            reads=reads_for_the_ledger(workspace, manifest),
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
