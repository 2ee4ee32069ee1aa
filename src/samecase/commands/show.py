"""`runs` and `show`: the stored runs, and the trials of one case."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from samecase.compare.comparers import with_comparers
from samecase.compare.details import CaseDetail, CheckEntry, RunEntry, TrialDetail
from samecase.errors import UsageError, suggest
from samecase.model import Check, Manifest, Metric, Run, Trial
from samecase.sides import stored_run
from samecase.store import Store
from samecase.workspace import Workspace

Shown = tuple[CaseDetail, TrialDetail]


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


def telling_trials(
    runs: Sequence[Run], case_id: str, metric: str | None = None
) -> list[Trial | None]:
    """The first run's best and each other's worst, on the metric that lost the most."""
    baseline = runs[0] if len(runs) > 1 else None

    def on(name: str) -> list[Trial | None]:
        return [run.telling_trial(case_id, name, best=run is baseline) for run in runs]

    def loss(name: str) -> tuple[float, float]:
        known = runs[-1].manifest.metrics[name]
        values = [trial.value(name) if trial else None for trial in on(name)]
        before, after = values[0], values[-1]
        if after is None:
            return 0, 0
        since = known.best if before is None else before
        return known.harm(after - since) / known.width, known.harm(after - known.best) / known.width

    return on(metric or max(runs[-1].manifest.metrics, key=loss, default=""))


def runs_with(
    store: Store,
    manifests: Sequence[Manifest],
    cases: Sequence[str],
    comparers: Mapping[str, Metric],
) -> list[Run]:
    """With the trials of these cases alone."""
    runs = [store.run(manifest, only=cases) for manifest in manifests]
    return list(with_comparers((runs[0], runs[1]), comparers)) if len(runs) == 2 else runs


def exhibit(
    store: Store,
    manifests: Sequence[Manifest],
    case_id: str,
    numbers: Sequence[int] = (),
    metric: str | None = None,
    comparers: Mapping[str, Metric] = {},
) -> list[Shown]:
    """For those of the runs that have a trial of the case. `numbers` picks the trials by hand."""
    runs = [run for run in runs_with(store, manifests, [case_id], comparers) if run.trials]
    picked = telling_trials(runs, case_id, metric) if runs else []
    for at, (run, number) in enumerate(zip(runs, numbers, strict=False)):
        picked[at] = run.trial(case_id, number) or picked[at]
    sides = []
    for run, trial in zip(runs, picked, strict=True):
        detail = case_detail(store, run, case_id)
        sides.append((detail, next(one for one in detail.trials if one.trial is trial)))
    return sides


def case_detail(store: Store, run: Run, case_id: str) -> CaseDetail:
    return CaseDetail(
        run=run.id,
        variant=run.manifest.variant.name,
        case=store.secrets.scrub_case(run.dataset.cases[case_id]),
        metrics=run.manifest.metrics,
        trials=[
            TrialDetail(
                trial=trial,
                is_rerun=number >= run.repeats(case_id),
                traces=store.traces(run.id, trial),
            )
            for number, trial in sorted(run.trials.get(case_id, {}).items())
        ],
    )


def details(workspace: Workspace, reference: str, case_id: str | None) -> Iterator[CaseDetail]:
    """Of one case, or of all."""
    run = stored_run(workspace, reference)
    cases = run.dataset.cases
    if case_id is not None and case_id not in cases:
        raise UsageError(f"Run {run.id} has no case {case_id!r}. {suggest(case_id, cases)}")
    for id in cases if case_id is None else [case_id]:
        yield case_detail(workspace.store, run, id)
