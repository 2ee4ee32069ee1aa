"""Finds the agent behind a variant, a commit or a stored run."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec
from samecase.compare.conditions import changed_files
from samecase.errors import UsageError, suggest
from samecase.git import commit_that_added
from samecase.model import Hashes, Manifest, Prompt, Reads, Variant
from samecase.model.files import NOT_COMPARED, differing_files
from samecase.privacy.secrets import has_mask
from samecase.project import content_hash
from samecase.sides.reference import CommitRef, Runnable, VariantRef, parse_side
from samecase.suite.variants import server_prompt
from samecase.workspace import Workspace


def spec_of(
    workspace: Workspace,
    reference: Runnable,
    *,
    beside: str = "candidate",
    prompts: Mapping[str, int] | None = None,
) -> AgentSpec:
    """A commit gives its form of the variant `beside` it. `prompts` picks earlier versions."""
    suite, secrets = workspace.suite, workspace.store.secrets
    if isinstance(reference, VariantRef):
        spec = suite.spec(reference.text, secrets)
    elif prompts:
        raise UsageError(
            f"{reference.text} has its own prompts, so no other version can be picked."
        )
    else:
        commit, variant = reference.resolve(suite.folder), reference.variant or beside
        from samecase.checkout import checked_out  # It is slow to import.

        checkout = checked_out(workspace, commit, name=reference.text, variant=variant)
        spec = workspace.enter_context(checkout)
    spec = replace(spec, variant=with_prompt_versions(workspace, spec.variant))
    for param, version in (prompts or {}).items():
        spec = _with_version(workspace, spec, param, version)
    return spec


def with_prompt_versions(workspace: Workspace, variant: Variant) -> Variant:
    """Stores the text of each prompt that comes from a file, which gives it a version."""
    prompts = dict(variant.prompts)
    for param, prompt in variant.prompts.items():
        if not prompt.origin:
            version = workspace.store.save_prompt(param, prompt.path, variant.params[param])
            prompts[param] = replace(prompt, version=version)
    return replace(variant, prompts=prompts)


def _with_version(workspace: Workspace, spec: AgentSpec, param: str, version: int) -> AgentSpec:
    if param not in spec.variant.prompts:
        raise UsageError(f"There is no prompt {param!r}. {suggest(param, spec.variant.prompts)}")
    suite, origin = workspace.suite, spec.variant.prompts[param].origin
    if origin or suite.uses_langfuse:
        return spec.with_prompt(param, *server_prompt(origin or suite.prompt_name(param), version))
    versions = {p.version: p for p in workspace.store.prompts() if p.param == param}
    if not (stored := versions.get(version)):
        listed = ", ".join(f"{p.version} ({p.path})" for p in versions.values())
        raise UsageError(f"{param} has no version {version}. Its versions are: {listed}.")
    if has_mask(stored.text):
        raise UsageError(
            f"Version {version} of {param} held a secret, which is not stored. Take it from git."
        )
    return spec.with_prompt(param, stored.text, Prompt(stored.path, stored.hash, version))


def revive(workspace: Workspace, manifest: Manifest, *, is_local: bool = False) -> AgentSpec | None:
    """The agent behind a stored run, if its code and sources can still be had.

    With `is_local`, the project's files are taken to be all of it.
    """
    stored, suite = manifest.variant, workspace.suite
    if not suite.has_the_world_of(manifest):
        return None
    if manifest.is_checkout and not manifest.approval:
        found = _at_commit(workspace, manifest.commit, stored)
        is_same = found and not edited_files(workspace, manifest, found)
        return replace(found, variant=stored) if found and is_same else None
    if not (stored.is_pinned or is_local):
        return None
    found = _in_work_tree(workspace, stored)
    if found and not edited_files(workspace, manifest, found):
        return found
    return _as_approved(workspace, manifest) if manifest.approval else None


def _as_approved(workspace: Workspace, manifest: Manifest) -> AgentSpec | None:
    """A run is often approved before its change is committed, together with the approval."""
    assert manifest.approval
    commits = (
        manifest.commit,
        commit_that_added(workspace.suite.ledger.folder / manifest.approval),
    )
    for commit in dict.fromkeys(filter(None, commits)):
        with suppress(UsageError):
            found = _at_commit(workspace, commit, manifest.variant)
            # An approval of format 1 lists no files. Those that the commit added were not tracked.
            listed = manifest.tracked or {}
            known = listed.keys() | manifest.reads.task.keys()
            if found and known.isdisjoint(edited_files(workspace, manifest, found)):
                return found
    return None


def with_stored_params(workspace: Workspace, stored: Variant) -> AgentSpec:
    """Today's code with a stored run's params."""
    suite = workspace.suite
    name = stored.name if stored.name in suite.variants else suite.variant_names[-1]
    return suite.spec(name, workspace.store.secrets).with_params_of(stored)


def _in_work_tree(workspace: Workspace, stored: Variant) -> AgentSpec | None:
    suite = workspace.suite
    if stored.is_remote:
        # Stored params would not bring back the server or program that they were sent to.
        specs = [suite.spec(name, workspace.store.secrets) for name in suite.variants]
    else:
        specs = [with_stored_params(workspace, stored)]
    same = (spec for spec in specs if spec.variant.fingerprint == stored.fingerprint)
    return next((replace(spec, variant=stored) for spec in same), None)


def _at_commit(workspace: Workspace, commit: str | None, stored: Variant) -> AgentSpec | None:
    origin = parse_side(stored.name, workspace.suite)
    if isinstance(origin, VariantRef) and origin.text == "baseline":
        found = spec_of(workspace, CommitRef("baseline", commit, "baseline"))
        if found.variant.fingerprint == stored.fingerprint:
            return found
    named = [origin.variant] if isinstance(origin, CommitRef) and origin.variant else []
    for name in named or workspace.suite.variant_names:
        found = spec_of(workspace, CommitRef(f"git:{commit}:{name}", commit, name))
        if found.variant.fingerprint == stored.fingerprint:
            return found
    return None


def edited_files(workspace: Workspace, run: Manifest, spec: AgentSpec) -> list[str]:
    """With none, and the same fingerprint, the spec is the agent that made the run."""
    suite = workspace.suite
    if run.tracked is None and run.commit:
        run = replace(run, tracked=suite.tracked(run.commit))
    tracked = suite.tracked(spec.checkout.commit if spec.checkout else None)
    reads = Reads(task=_as_they_are(run.reads.task, spec.project.roots[0]))
    return changed_files(run, replace(run, tracked=tracked, reads=reads))


def edited_evaluator_data(workspace: Workspace, run: Manifest) -> list[str]:
    """With any, the scores that the user's functions gave no longer hold."""
    then = run.reads.evaluators
    return differing_files(then, _as_they_are(then, workspace.suite.folder))


def _as_they_are(hashes: Mapping[str, str], folder: Path) -> Hashes:
    return {
        name: NOT_COMPARED if hash == NOT_COMPARED else content_hash(folder / name)
        for name, hash in hashes.items()
    }
