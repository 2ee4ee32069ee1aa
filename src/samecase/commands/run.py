"""`run`, `score` and `snapshot`: the commands that work on one variant alone."""

from collections.abc import Mapping

from samecase.check.first_pass import (
    finish,
    first_pass,
    new_runner,
    reply_source,
    store_runs,
    suite_concerns,
)
from samecase.compare.details import Snapshot
from samecase.compare.summary import Summary
from samecase.errors import UsageError
from samecase.mirror import BestEffortSync
from samecase.model import Dataset
from samecase.model.concerns import as_notes
from samecase.report import concerns
from samecase.runner import Side
from samecase.sides import (
    ApprovalRef,
    Reference,
    Runnable,
    SideOpener,
    VariantRef,
    own_manifest,
    parse_side,
    revise,
    revive,
    spec_of,
    stored_run,
    with_prompt_versions,
    with_stored_params,
)
from samecase.workspace import Workspace


def run(
    workspace: Workspace,
    variant: str | None,
    *,
    prompts: Mapping[str, int] | None,
    name: str | None,
) -> Summary:
    workspace.suite.validate()
    reference = None if variant is None else parse_side(variant, workspace.suite)
    opener, resume = SideOpener(workspace), workspace.options.resume
    if not (side := _resumed(workspace, opener, reference) if resume else None):
        side = _started(workspace, opener, reference or _default_variant(workspace), prompts)
        side.run.manifest.name = name
        side.concerns += [concerns.nothing_to_resume("run")] if resume else []
    return _complete(workspace, side, reruns=False)


def _default_variant(workspace: Workspace) -> VariantRef:
    names = workspace.suite.variant_names
    if "candidate" not in names and len(names) > 1:
        raise UsageError(f"Name the variant to run: {', '.join(names)}.")
    return VariantRef("candidate" if "candidate" in names else names[0])


def _started(
    workspace: Workspace,
    opener: SideOpener,
    reference: Reference,
    prompts: Mapping[str, int] | None,
) -> Side:
    selection = workspace.options.selection
    if isinstance(reference, Runnable):
        dataset = workspace.suite.dataset.select(selection)
        return opener.new(spec_of(workspace, reference, prompts=prompts), dataset, selection)
    stored = own_manifest(workspace, reference)
    revived = revive(workspace, stored)
    spec = revived or with_stored_params(workspace, stored.variant)
    dataset = stored_run(workspace, reference.text).dataset.select(selection)
    side = opener.new(spec, dataset, selection or stored.selection)
    side.concerns += [] if revived else [concerns.run_with_todays_code(stored.id)]
    return side


def _resumed(workspace: Workspace, opener: SideOpener, reference: Reference | None) -> Side | None:
    selection = workspace.options.selection
    if reference is None or isinstance(reference, Runnable):
        own = workspace.store.current_manifests()
        own = [m for m in own if reference is None or reference.text == m.variant.name]
        own = [m for m in own if not m.source and selection.shard in (None, m.selection.shard)]
    else:
        own = [own_manifest(workspace, reference)]
        if isinstance(reference, ApprovalRef):
            raise UsageError("An approved run is finished. To run it again, leave out --resume.")
    if not own:
        return None
    manifest = next((each for each in own if not each.finished), own[0])
    return opener.resumed(manifest, selection, workspace.options.repeats)


def score(workspace: Workspace, reference: str) -> Summary:
    suite = workspace.suite
    suite.validate()
    stored, today = own_manifest(workspace, parse_side(reference, suite)), suite.dataset.cases
    if stored.approval:
        raise UsageError(f"{reference} holds approved scores, which cannot be revised.")
    if stored.superseded_by:
        raise UsageError(f"{stored.id} is kept as a record. Score {stored.superseded_by} instead.")
    side = Side(workspace.store.claimed_run(stored))
    workspace.store.secrets.read_params([suite.file.params, suite.variants])
    # An output answers the input that it was given, so it cannot meet an edited case.
    cases = side.run.dataset
    gone = {c.id: c for c in cases if c.id not in today or today[c.id].question != c.question}
    side.concerns += [concerns.old_expectations(list(gone))] if gone else []
    revise(workspace, side, Dataset(gone.get(c.id) or today[c.id] for c in cases), rescore=True)
    return _complete(workspace, side, reruns=True)


def _complete(workspace: Workspace, side: Side, *, reruns: bool) -> Summary:
    """The first pass of one side alone, sent to Langfuse if the suite asks for that."""
    langfuse, manifest = BestEffortSync(workspace), side.run.manifest
    langfuse.before([manifest])
    for param, prompt in manifest.variant.prompts.items() if manifest.name else ():
        manifest.name = str(manifest.name).replace(f"{{{param}}}", str(prompt.version))
    replies = None
    if workspace.settings.reuse or any(case.injection for case in side.run.dataset):
        replies = reply_source(workspace, manifest.id, manifest.created, [manifest])
    runner = new_runner(workspace, side.run.planned, replies)
    store_runs(workspace, [side])
    first_pass(runner, [side], reruns=reruns)
    summary = finish(workspace, runner, side)
    summary.calls, summary.stopped = runner.budget.calls, runner.stopped
    summary.model_calls = runner.budget.model_calls
    of_the_work = concerns.of_the_work(runner.take_observations())
    summary.notes = as_notes([*suite_concerns(workspace.suite), *side.concerns, *of_the_work])
    summary.link = langfuse.after([] if manifest.selection.shard else [side.run])
    return summary


def snapshot(workspace: Workspace, variant: str) -> Snapshot:
    suite, store = workspace.suite, workspace.store
    store.save_dataset(suite.dataset)
    stored = with_prompt_versions(workspace, suite.spec(variant, store.secrets).variant)
    langfuse = BestEffortSync(workspace)
    (synced,) = langfuse.synced([stored])
    langfuse.after([])
    return Snapshot(
        dataset=suite.dataset.version,
        cases=len(suite.dataset),
        prompts=synced.prompts,
        is_unsent=bool(langfuse.problem),
    )
