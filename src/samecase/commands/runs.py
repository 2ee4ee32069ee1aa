"""`runs`: the stored runs."""

import math
from collections import defaultdict

from samecase.compare.details import CheckEntry, RunEntry
from samecase.model import Check, Manifest
from samecase.store import Store
from samecase.workspace import Workspace


def list_runs(workspace: Workspace) -> list[RunEntry]:
    trials = workspace.store.trial_counts()
    checks: dict[str, list[CheckEntry]] = defaultdict(list)
    for check in workspace.store.checks():
        checks[check.candidate].append(_entry(check))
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
            cost=_cost(workspace.store, manifest),
            verdict=next((check.verdict for check in checks[manifest.id] if check.verdict), None),
            checks=checks[manifest.id],
        )
        for manifest in workspace.store.current_manifests()
    ]


def _entry(check: Check) -> CheckEntry:
    return CheckEntry(
        check=check.id,
        created=check.created,
        baseline=check.baseline,
        state=check.state,
        verdict=check.verdict,
        spent=check.spent,
    )


def _cost(store: Store, manifest: Manifest) -> float | None:
    """With no model call in any trace, the cost is unknown and not zero."""
    if manifest.finished and "cost" not in manifest.means:
        return None
    trials = list(store.trials(manifest.id))
    if any(trial.cost is None for trial in trials) or not any(t.cost or t.models for t in trials):
        return None
    return math.fsum((trial.cost or 0.0) + trial.evaluation_cost for trial in trials)
