"""Stores a variant's prompts and the cases, and syncs them, as a run does first."""

from samecase.compare.details import Snapshot
from samecase.mirror import BestEffortSync
from samecase.sides import with_prompt_versions
from samecase.workspace import Workspace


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
