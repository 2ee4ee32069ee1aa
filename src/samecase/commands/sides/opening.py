"""Readies a side for the runner: a new run, or a stored one with the agent that can add to it."""

import os
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.agents.process import SeparateAgent
from samecase.commands.sides.approved import (
    approved_run,
    latest_approval,
    only_approved,
    store_approved,
)
from samecase.commands.sides.edits import edited_evaluator_data, edited_files
from samecase.commands.sides.placing import start_agent, unseen_state, wait_for, why_only_here
from samecase.commands.sides.reference import (
    APPROVED,
    ApprovalRef,
    CommitRef,
    FileRef,
    Reference,
    VariantRef,
)
from samecase.commands.sides.revising import revise
from samecase.commands.sides.specs import revive, spec_of
from samecase.commands.sides.stored import find_manifest
from samecase.commands.sides.untested import replayed_code, shared_code
from samecase.commands.workspace import Workspace
from samecase.compare.conditions import Condition, differing_conditions
from samecase.datasets import read_results
from samecase.errors import UsageError, age, some
from samecase.git import head_commit
from samecase.model import Dataset, Manifest, Run, Selection
from samecase.model.runs import PIN_IT
from samecase.project import library_versions
from samecase.runner import Side


def open_side(
    workspace: Workspace,
    reference: Reference,
    selection: Selection,
    *,
    beside: Reference,
    common: bool,
) -> Side:
    """One side of a new check. `beside` is the other."""
    dataset = workspace.suite.dataset.select(selection)
    match reference:
        case VariantRef() | CommitRef():
            variant = beside.text if isinstance(beside, VariantRef) else "candidate"
            spec = spec_of(workspace, reference, beside=variant)
            return new_side(workspace, spec, dataset, selection)
        case ApprovalRef():
            return _approved_side(workspace, dataset, common=common)
        case FileRef(path):
            return Side(read_results(Path(path), workspace.suite.metrics))
    return stored_side(workspace, find_manifest(workspace, reference))


def new_side(workspace: Workspace, spec: AgentSpec, dataset: Dataset, selection: Selection) -> Side:
    """Nothing is stored yet."""
    suite = workspace.suite
    manifest = Manifest(
        id=os.urandom(4).hex(),
        variant=spec.variant,
        dataset=dataset.version,
        metrics=suite.metrics,
        repeats=workspace.settings.repeats,
        timeout=workspace.settings.timeout,
        selection=selection,
        created=datetime.now(UTC),
        commit=spec.checkout.commit if spec.checkout else head_commit(suite.folder),
        is_checkout=spec.checkout is not None,
        is_callers=bool(why_only_here(workspace, spec)),
        recording=suite.recording_version,
        harness=suite.harness_version,
        libraries=library_versions(),
        replayed_code=replayed_code(suite, spec),
        shared_code=shared_code(suite, spec),
        tracked=suite.tracked(spec.checkout.commit if spec.checkout else None),
    )
    if checkout := spec.checkout:
        manifest.libraries = library_versions(checkout.path if checkout.python else None)
        manifest.library_changes = checkout.library_changes
        manifest.doubts, manifest.caveats = checkout.doubts, checkout.caveats
    manifest.doubts = [*manifest.doubts, *unseen_state(workspace, spec)]
    return Side(Run(manifest, dataset), start_agent(workspace, spec), spec)


def stored_side(workspace: Workspace, manifest: Manifest) -> Side:
    """The run as it is, with its own cases."""
    if manifest.source:
        return Side(workspace.store.run(manifest))
    if manifest.metrics != workspace.suite.metrics:
        raise UsageError(
            f"Run {manifest.id} was scored by other evaluators than today's. Score it again: "
            f"`samecase score {manifest.id}`."
        )
    if edited := edited_evaluator_data(workspace, manifest):
        raise UsageError(
            f"Run {manifest.id} was scored before {some(edited)} changed, which an evaluator "
            f"reads. Score it again: `samecase score {manifest.id}`."
        )
    if not (spec := revive(workspace, manifest)):
        workspace.notes.append(
            f"The code, files or recording of run {manifest.id} have changed, so its cases "
            "cannot be rerun and its stored trials stand."
        )
    return Side(
        workspace.store.claimed_run(manifest), start_agent(workspace, spec) if spec else None
    )


def reused_side(workspace: Workspace, new: Side) -> Side:
    """A finished run with the same conditions as the new one, or else that one."""
    wanted = new.run.manifest
    if not wanted.variant.is_pinned:
        raise UsageError(f"A stored run could be of any version of the agent. {PIN_IT}.")
    for manifest in workspace.store.current_manifests():
        if manifest.finished and not manifest.approval and _may_stand_in(workspace, manifest, new):
            assert manifest.created
            workspace.notes.append(
                f"The baseline is the stored run {manifest.id}, which has the same fingerprint and "
                f"is {age(manifest.created)} old. A change on the provider's side since then "
                "would show as the candidate's."
            )
            _warn_of_unseen_files(workspace, manifest)
            return Side(workspace.store.claimed_run(manifest), new.agent)
    workspace.notes.append(
        "No finished run has the baseline's fingerprint and files, so it was run anew."
    )
    return new


def _may_stand_in(workspace: Workspace, stored: Manifest, new: Side) -> bool:
    assert new.spec
    wanted = new.run.manifest
    differing = differing_conditions(stored, wanted)
    if differing == [Condition.TIMEOUT] and stored.timeout is None:
        differing = [] if workspace.store.run(stored).holds_under(wanted.timeout) else differing
    return not (
        differing
        or edited_files(workspace, stored, new.spec)
        or edited_evaluator_data(workspace, stored)
    )


def _warn_of_unseen_files(workspace: Workspace, stored: Manifest) -> None:
    if stored.variant.is_remote and stored.tracked is None and not stored.commit:
        workspace.caveats.append(
            f"The project is not in git, so samecase cannot see whether a file outside `sources` "
            f"has changed since run {stored.id}."
        )


def resumed_side(
    workspace: Workspace, manifest: Manifest, selection: Selection, repeats: int | None
) -> Side:
    """The run on today's cases and evaluators, if its agent has not changed."""
    if manifest.superseded_by:
        raise UsageError(f"{manifest.id} is kept as a record. Resume {manifest.superseded_by}.")
    suite, name = workspace.suite, manifest.variant.name
    if manifest.is_checkout or name not in suite.variants:
        spec = revive(workspace, manifest)
    else:
        spec = spec_of(workspace, VariantRef(name))
    if manifest.approval and not spec:
        return Side(workspace.store.claimed_run(manifest))
    is_same = spec and spec.variant.fingerprint == manifest.variant.fingerprint
    if not spec or not is_same or not suite.has_the_world_of(manifest):
        raise UsageError(
            f"{name} has changed since run {manifest.id} began, so that run cannot go on. To "
            "start a new one, leave out --resume."
        )
    # An approval's agent has been matched with its files already.
    if not manifest.approval and (edited := edited_files(workspace, manifest, spec)):
        raise UsageError(
            f"{some(edited)} changed since run {manifest.id} began, and {name} may depend on that. "
            "Undo the change, or start a new run by leaving out --resume."
        )
    _warn_of_unseen_files(workspace, manifest)
    agent = start_agent(workspace, spec)
    if selection.cases or selection.where:
        manifest.selection = replace(selection, shard=manifest.selection.shard)
    dataset = suite.dataset.select(manifest.selection)
    run = revise(workspace, workspace.store.claimed_run(manifest), dataset, repeats=repeats)
    return Side(run, agent)


def _approved_side(workspace: Workspace, dataset: Dataset, *, common: bool) -> Side:
    name, entry = latest_approval(workspace)
    run = approved_run(workspace, name, dataset)
    said = f"The baseline is run {entry.run.id}, approved by {entry.by} on {entry.at:%Y-%m-%d}"
    workspace.notes.append(f"{said}: {entry.reason}" if entry.reason else f"{said}.")
    agent = None
    if spec := revive(workspace, run.manifest):
        # An old commit's agent may no longer start, and its approved scores still serve.
        with suppress(UsageError) if spec.checkout else nullcontext():
            started = start_agent(workspace, spec)
            if spec.checkout and isinstance(started, SeparateAgent):
                wait_for(workspace, started)
            agent, run.manifest.variant = started, replace(spec.variant, name=APPROVED)
    if not agent:
        run = only_approved(run, common=common)
        workspace.notes.append(
            f"Neither the work tree nor the commit of {name} has the approved agent, so "
            "it cannot be rerun, and its stored scores are used as they are."
        )
    store_approved(workspace, run)
    return Side(run, agent)
