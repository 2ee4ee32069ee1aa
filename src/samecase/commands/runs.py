"""`runs`: the stored runs."""

from samecase.commands.workspace import Workspace
from samecase.compare.details import RunEntry


def list_runs(workspace: Workspace) -> list[RunEntry]:
    trials = workspace.store.trial_counts()
    return [
        RunEntry(
            run=manifest.id,
            name=manifest.name,
            variant=manifest.variant.name,
            created=manifest.created,
            dataset=manifest.dataset,
            fingerprint=manifest.variant.fingerprint,
            prompts={param: prompt.version for param, prompt in manifest.variant.prompts.items()},
            trials=trials.get(manifest.id, 0),
            finished=manifest.finished,
            means=manifest.means,
        )
        for manifest in workspace.store.current_manifests()
    ]
