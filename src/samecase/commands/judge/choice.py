"""Which judge a command is about, and what it has judged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from samecase.check.records import checked_runs
from samecase.compare.comparers import compared_part, partner, with_comparers
from samecase.compare.readings import CANDIDATE
from samecase.content import digest
from samecase.errors import UsageError, suggest
from samecase.evaluators import Judge, PairwiseJudge
from samecase.evaluators.parts import Part, whole
from samecase.model import Run, Trial
from samecase.model.traces import NO_TRACE
from samecase.sides import find_manifest, parse_side
from samecase.store import Store
from samecase.workspace import Workspace


def chosen_judge(workspace: Workspace, name: str | None) -> Judge:
    judges = workspace.suite.evaluators.judges
    if name in judges or (name is None and len(judges) == 1):
        return judges[name or next(iter(judges))]
    if not judges:
        raise UsageError(
            f'{workspace.suite.path} has no judge that can run. Add one with use = "judge".'
        )
    raise UsageError(f"Say which judge: --judge NAME. {suggest(name or '', judges)}")


@dataclass
class Judged:
    """What today's version of a judge has scored in one run, or for a pair of runs in one check."""

    judge: Judge
    id: str
    run: Run
    baseline: Run | None = None

    def trials(self, *, with_reruns: bool = False) -> Iterator[Trial]:
        """Those that the judge was asked about."""
        for trial in self.run.all_trials() if with_reruns else self.run.first_pass_trials():
            score = trial.scores.get(self.judge.metric.name)
            if trial.status == "ok" and score and score.status != "not_applicable":
                was_asked = score.votes or (score.status == "error" and self._other(trial))
                yield from [trial] if was_asked or not self.baseline else ()

    def output(self, trial: Trial) -> str:
        """A hash of what a person labels. It is the same in every run that gave that output."""
        case, metric = self.run.dataset.cases[trial.case_id], self.judge.metric
        trials = filter(None, [trial, self._other(trial)])
        outputs = [compared_part(own, metric) or None for own in trials]
        return digest([case.question, case.expectations, case.metadata.get("rubric"), outputs])[:16]

    def sides(self, trial: Trial) -> dict[str, str]:
        """For a pair: the side behind each answer, in an order that tells a person nothing."""
        is_swapped = int(self.output(trial), 16) % 2
        order = ("candidate", "baseline") if is_swapped else ("baseline", "candidate")
        return dict(zip("AB", order, strict=True))

    def material(self, store: Store, trial: Trial) -> dict[str, Any]:
        """What the judge saw."""

        def part(run: Run, own: Trial) -> Part:
            trace = [NO_TRACE, *store.traces(run.id, own)][-1]
            return whole(run.dataset.cases[own.case_id], own, trace, store.files.folder)

        if not (self.baseline and (other := self._other(trial))):
            return self.judge.material(part(self.run, trial))
        assert isinstance(self.judge, PairwiseJudge)
        parts = {"baseline": part(self.baseline, other), "candidate": part(self.run, trial)}
        return self.judge.both(*(parts[side] for side in self.sides(trial).values()))

    def _other(self, trial: Trial) -> Trial | None:
        return partner((self.baseline, self.run), CANDIDATE, trial) if self.baseline else None


def judged_by(workspace: Workspace, judge: Judge, reference: str | None) -> Judged:
    """That run or check, or else the latest, if today's version of the judge scored it."""
    if found := next(all_judged(workspace, judge, reference), None):
        return found
    step = f"`samecase run`, or `samecase score {reference or 'RUN'}`"
    raise UsageError(
        f"Today's version of {judge.metric.name} has not scored {reference or 'any run'}. Run "
        f"{'`samecase check`' if judge.metric.compares else step}."
    )


def all_judged(
    workspace: Workspace, judge: Judge, reference: str | None = None
) -> Iterator[Judged]:
    """The latest first."""
    store, metric = workspace.store, judge.metric
    manifests, checks = store.current_manifests(), store.checks()
    if named := [check for check in checks if check.id == reference and metric.compares]:
        checks = named
    elif reference:
        manifests = [find_manifest(workspace, parse_side(reference, workspace.suite))]
        checks = [check for check in checks if check.candidate == manifests[0].id]
    for manifest in manifests:
        if manifest.metrics.get(metric.name) == metric and not manifest.approval:
            yield Judged(judge, manifest.id, store.run(manifest))
    for check in checks:
        if check.comparers.get(metric.name) == metric and not check.selection.shard:
            before, after = with_comparers(checked_runs(workspace, check), {metric.name: metric})
            yield Judged(judge, check.id, after, before)
