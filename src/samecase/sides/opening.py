"""Readies a side for the runner: a new run, or a stored one with the agent that can add to it."""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.agents.process import SeparateAgent
from samecase.compare.conditions import Condition, differing_conditions
from samecase.datasets import read_results
from samecase.errors import UsageError, some
from samecase.git import head_commit
from samecase.model import Concern, Dataset, Manifest, Run, Selection
from samecase.model.runs import PIN_IT
from samecase.project import library_versions
from samecase.report import concerns
from samecase.runner import Side
from samecase.sides.agents import Agents
from samecase.sides.approved import approved_run, latest_approval, only_approved, store_approved
from samecase.sides.reference import (
    APPROVED,
    ApprovalRef,
    CommitRef,
    FileRef,
    Reference,
    Runnable,
    VariantRef,
)
from samecase.sides.revising import revise
from samecase.sides.specs import edited_evaluator_data, edited_files, revive, spec_of
from samecase.sides.stored import find_manifest
from samecase.workspace import Workspace


class SideOpener:
    def __init__(
        self, workspace: Workspace, *, isolate: bool = False, is_recording: bool = False
    ) -> None:
        self._workspace, self._suite, self._options = workspace, workspace.suite, workspace.options
        self.agents = Agents(workspace, isolate=isolate, is_recording=is_recording)
        self._specs: dict[tuple[Reference, Reference], AgentSpec] = {}

    def open(self, reference: Reference, *, beside: Reference) -> Side:
        """One side of a new check. `beside` is the other."""
        workspace, selection = self._workspace, self._options.selection
        dataset = self._suite.dataset.select(selection)
        match reference:
            case VariantRef() | CommitRef():
                return self.new(self.spec(reference, beside=beside), dataset, selection)
            case ApprovalRef():
                return self._approved(dataset)
            case FileRef(path):
                return Side(read_results(Path(path), self._suite.metrics))
        return self.stored(find_manifest(workspace, reference))

    def spec(self, reference: Runnable, *, beside: Reference) -> AgentSpec:
        """A commit is written out only once, however often it is asked for."""
        if (reference, beside) not in self._specs:
            variant = beside.text if isinstance(beside, VariantRef) else "candidate"
            self._specs[reference, beside] = spec_of(self._workspace, reference, beside=variant)
        return self._specs[reference, beside]

    def new(self, spec: AgentSpec, dataset: Dataset, selection: Selection) -> Side:
        """Nothing is stored yet."""
        return self.agents.side(self.new_run(spec, dataset, selection), spec)

    def new_run(self, spec: AgentSpec, dataset: Dataset, selection: Selection) -> Run:
        suite, settings, checkout = self._suite, self._workspace.settings, spec.checkout
        manifest = Manifest(
            id=os.urandom(4).hex(),
            variant=spec.variant,
            dataset=dataset.version,
            metrics=suite.metrics,
            repeats=settings.repeats,
            timeout=settings.timeout,
            selection=selection,
            created=datetime.now(UTC),
            commit=checkout.commit if checkout else head_commit(suite.folder),
            is_checkout=checkout is not None,
            is_callers=bool(self.agents.why_only_here(spec)),
            recording=suite.recording_version,
            harness=suite.harness_version,
            libraries=library_versions(checkout.path if checkout and checkout.python else None),
            library_changes=checkout.library_changes if checkout else {},
            changed_libraries=checkout.changed_libraries if checkout else [],
            tracked=suite.tracked(checkout.commit if checkout else None),
            state_readers=suite.state_readers,
            concerns=list(checkout.concerns) if checkout else [],
        )
        return Run(manifest, dataset)

    def stored(self, manifest: Manifest) -> Side:
        """The run as it is, with its own cases."""
        workspace = self._workspace
        if manifest.source:
            return Side(workspace.store.run(manifest))
        if manifest.metrics != self._suite.metrics:
            raise UsageError(
                f"Run {manifest.id} was scored by other evaluators than today's. Score it again: "
                f"`samecase score {manifest.id}`."
            )
        if edited := edited_evaluator_data(workspace, manifest):
            raise UsageError(
                f"Run {manifest.id} was scored before {some(edited)} changed, which an evaluator "
                f"reads. Score it again: `samecase score {manifest.id}`."
            )
        spec, run = revive(workspace, manifest), workspace.store.claimed_run(manifest)
        if not spec:
            return Side(run, concerns=[concerns.cannot_be_rerun(run.id)])
        return self.agents.side(run, spec)

    def with_stored_trials(self, new: Side) -> Side:
        """With a finished run that has the same conditions as its new one, if there is any."""
        store = self._workspace.store
        if not new.run.manifest.variant.is_pinned:
            raise UsageError(f"A stored run could be of any version of the agent. {PIN_IT}.")
        for manifest in store.current_manifests():
            if manifest.finished and not manifest.approval and self._may_stand_in(manifest, new):
                assert manifest.created
                found = concerns.stored_baseline(manifest.id, manifest.created)
                return Side(
                    store.claimed_run(manifest),
                    new.agent,
                    new.spec,
                    [*new.concerns, found, *_unseen_files(manifest)],
                    new.control,
                )
        new.concerns.append(concerns.no_stored_baseline())
        return new

    def _may_stand_in(self, stored: Manifest, new: Side) -> bool:
        assert new.spec
        workspace, wanted = self._workspace, new.run.manifest
        differing = differing_conditions(stored, wanted)
        if differing == [Condition.TIMEOUT] and stored.timeout is None:
            differing = [] if workspace.store.run(stored).holds_under(wanted.timeout) else differing
        return not (
            differing
            or edited_files(workspace, stored, new.spec)
            or edited_evaluator_data(workspace, stored)
        )

    def resumed(self, manifest: Manifest, selection: Selection, repeats: int | None) -> Side:
        """The run on today's cases and evaluators, if its agent has not changed."""
        workspace = self._workspace
        if not (spec := self._unchanged_spec(manifest)):
            return Side(workspace.store.claimed_run(manifest))
        side = self.agents.side(workspace.store.claimed_run(manifest), spec)
        if selection.cases or selection.where:
            manifest.selection = replace(selection, shard=manifest.selection.shard)
        side.concerns += _unseen_files(manifest)
        revise(workspace, side, self._suite.dataset.select(manifest.selection), repeats=repeats)
        return side

    def _unchanged_spec(self, manifest: Manifest) -> AgentSpec | None:
        """`None` for an approved agent that is gone, whose scores still serve."""
        if manifest.superseded_by:
            raise UsageError(f"{manifest.id} is kept as a record. Resume {manifest.superseded_by}.")
        workspace, suite, name = self._workspace, self._suite, manifest.variant.name
        if manifest.is_checkout or name not in suite.variants:
            spec = revive(workspace, manifest)
        else:
            spec = spec_of(workspace, VariantRef(name))
        if manifest.approval and not spec:
            return None
        is_same = spec and spec.variant.fingerprint == manifest.variant.fingerprint
        if not spec or not is_same or not suite.has_the_world_of(manifest):
            raise UsageError(
                f"{name} has changed since run {manifest.id} began, so that run cannot go on. To "
                "start a new one, leave out --resume."
            )
        # An approval's agent has been matched with its files already.
        if not manifest.approval and (edited := edited_files(workspace, manifest, spec)):
            raise UsageError(
                f"{some(edited)} changed since run {manifest.id} began, and {name} may depend on "
                "that. Undo the change, or start a new run by leaving out --resume."
            )
        return spec

    def _approved(self, dataset: Dataset) -> Side:
        workspace = self._workspace
        name, entry = latest_approval(workspace)
        side = Side(approved_run(workspace, name, dataset))
        if spec := revive(workspace, side.run.manifest):
            # An old commit's agent may no longer start, and its approved scores still serve.
            with suppress(UsageError) if spec.checkout else nullcontext():
                started = self.agents.side(side.run, spec)
                if spec.checkout and isinstance(started.agent, SeparateAgent):
                    self.agents.wait_until_ready(started.agent)
                side = started
                side.run.manifest.variant = replace(spec.variant, name=APPROVED)
        side.concerns.insert(0, concerns.approved_baseline(entry))
        if not side.agent:
            side.run = only_approved(side.run, common=self._options.common)
            side.concerns.append(concerns.approved_agent_is_gone(name))
        store_approved(workspace, side.run)
        return side


def _unseen_files(stored: Manifest) -> Iterator[Concern]:
    if stored.variant.is_remote and stored.tracked is None and not stored.commit:
        yield concerns.not_in_git(stored.id)
