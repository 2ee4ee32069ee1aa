"""`run`: one variant over the cases."""

from collections.abc import Mapping

from samecase.commands.first_pass import complete_run
from samecase.commands.sides import (
    ApprovalRef,
    Reference,
    Runnable,
    VariantRef,
    new_side,
    own_manifest,
    parse_side,
    resumed_side,
    revive,
    spec_of,
    stored_run,
    with_stored_params,
)
from samecase.commands.workspace import Workspace
from samecase.compare.summary import Summary
from samecase.errors import UsageError
from samecase.model import Selection
from samecase.runner import Side


def run(
    workspace: Workspace,
    variant: str | None,
    selection: Selection,
    *,
    repeats: int | None,
    resume: bool,
    prompts: Mapping[str, int] | None,
    name: str | None,
) -> Summary:
    workspace.validate()
    reference = None if variant is None else parse_side(variant, workspace.suite)
    side = _resumed(workspace, reference, selection, repeats) if resume else None
    if side is None:
        side = _started(workspace, reference or _default_variant(workspace), selection, prompts)
        side.run.manifest.name = name
    return complete_run(workspace, side)


def _default_variant(workspace: Workspace) -> VariantRef:
    names = workspace.suite.variant_names
    if "candidate" not in names and len(names) > 1:
        raise UsageError(f"Name the variant to run: {', '.join(names)}.")
    return VariantRef("candidate" if "candidate" in names else names[0])


def _started(
    workspace: Workspace,
    reference: Reference,
    selection: Selection,
    prompts: Mapping[str, int] | None,
) -> Side:
    if isinstance(reference, Runnable):
        dataset = workspace.suite.dataset.select(selection)
        spec = spec_of(workspace, reference, prompts=prompts)
        return new_side(workspace, spec, dataset, selection)
    stored = own_manifest(workspace, reference)
    if not (revived := revive(workspace, stored)):
        workspace.notes.append(
            f"This run has the params and cases of {stored.id}, but today's code and sources."
        )
    spec = revived or with_stored_params(workspace, stored.variant)
    dataset = stored_run(workspace, reference.text).dataset.select(selection)
    return new_side(workspace, spec, dataset, selection or stored.selection)


def _resumed(
    workspace: Workspace, reference: Reference | None, selection: Selection, repeats: int | None
) -> Side | None:
    if reference is None or isinstance(reference, Runnable):
        own = workspace.store.current_manifests()
        own = [m for m in own if reference is None or reference.text == m.variant.name]
        own = [m for m in own if not m.source and selection.shard in (None, m.selection.shard)]
    else:
        own = [own_manifest(workspace, reference)]
        if isinstance(reference, ApprovalRef):
            raise UsageError("An approved run is finished. To run it again, leave out --resume.")
    if not own:
        workspace.notes.append("There was no run to resume, so this is a new one.")
        return None
    return resumed_side(
        workspace, next((m for m in own if not m.finished), own[0]), selection, repeats
    )
