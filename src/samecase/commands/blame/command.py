"""Finds one cause after the other, and after each checks the rest of the change."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from samecase.agents import AgentSpec
from samecase.check.experiments import Experiments, Stopped
from samecase.check.life_cycle import OpenCheck
from samecase.check.records import checked_runs, find_check, new_check_id
from samecase.check.verdict import LoadedCheck
from samecase.commands.blame.mixtures import Mixtures
from samecase.commands.blame.search import Found, Parts, Search, Shortfalls
from samecase.commands.blame.suspects import Symptom, symptoms
from samecase.compare.readings import BASELINE, CANDIDATE
from samecase.content import digest
from samecase.datasets import write_file
from samecase.errors import Unavailable, UsageError
from samecase.gate import Decision, Want
from samecase.model import Check, Metric, Run, Verdict
from samecase.model.blame import Blame
from samecase.model.checks import ContractChange
from samecase.report.blame import plan_of_blame
from samecase.report.comparisons import headline
from samecase.runner import Side
from samecase.sides import revive
from samecase.workspace import Workspace

_MOST_CAUSES = 8
_MOST_RUNNING = 2
_HELD = (Verdict.BLOCK, Verdict.REVIEW)


def blame(workspace: Workspace, name: str | None, patch: Path | None) -> Blame:
    check = find_check(workspace, name)
    loaded = LoadedCheck.of_stored(workspace, check, checked_runs(workspace, check))
    decision = loaded.decision()
    if decision.verdict not in _HELD:
        raise UsageError(
            f"Check {check.id} gives {decision.verdict}, so there is nothing to blame. Name a "
            "check that gave a block or a review."
        )
    if not (worse := symptoms(decision.causes, loaded.compared)):
        raise UsageError(
            f"In check {check.id}, no case got worse, so no part of the change is to blame. "
            f"{headline(decision)}"
        )
    old, new = (_agent_of(workspace, run, check) for run in loaded.runs)
    mixtures = Mixtures(workspace, old, new)
    if not mixtures.parts:
        raise UsageError(
            f"The two sides of check {check.id} have the same files and params. Look for the cause "
            "outside the project."
        )
    with Experiments(
        workspace,
        "blame",
        digest([check.id, [[part.old, part.new] for part in mixtures.parts]])[:16],
        loaded.runs[1].dataset,
        first_pass=sum(run.planned for run in loaded.runs),
        has_same_code=mixtures.has_same_code,
    ) as experiments:
        blamer = _Blamer(loaded, experiments, mixtures, old)
        result = blamer.run(decision, worse)
        if patch and result.causes:
            write_file(patch, mixtures.patch(blamer.taken_back), replace=True)
            result.patch = str(patch)
        if not result.stopped:
            experiments.discard()
    stored = workspace.store.decision(check, Decision)
    check.blame = stored.blame = result
    workspace.store.save_check(check, stored, as_latest=False)
    return result


def _agent_of(workspace: Workspace, run: Run, check: Check) -> AgentSpec:
    manifest, suite = run.manifest, workspace.suite
    is_local = manifest.runs_tracked_files
    spec = None if run.is_file else revive(workspace, manifest, is_local=is_local)
    if spec and not spec.checkout and manifest.variant.name in suite.variants:
        todays = suite.spec(manifest.variant.name, workspace.store.secrets)
        spec = spec if todays.variant.fingerprint == manifest.variant.fingerprint else None
    if not spec or manifest.metrics != suite.metrics:
        raise UsageError(
            f"{manifest.variant.name} cannot be run as it was in check {check.id}: it or its "
            "evaluators have changed, or samecase cannot start it. Run `samecase check` again."
        )
    return spec


class _Blamer:
    def __init__(
        self, loaded: LoadedCheck, experiments: Experiments, mixtures: Mixtures, old: AgentSpec
    ) -> None:
        self._loaded, self._experiments, self._mixtures, self._old = (
            loaded,
            experiments,
            mixtures,
            old,
        )
        self._workspace, self._budget = experiments.workspace, experiments.runner.budget
        self._running: dict[str, tuple[Side, ExitStack]] = {}
        self._baselines: dict[str, Side] = {}
        self._known: dict[str, Symptom] = {}
        self._rest: Run | None = None
        self._rest_calls = 0
        self.taken_back: Parts = frozenset()

    def run(self, first: Decision, worse: Mapping[str, Symptom]) -> Blame:
        parts, settings = self._mixtures.parts, self._workspace.settings
        search = Search(parts, self._measure, deterministic=settings.deterministic)
        if announce := self._workspace.options.on_plan:
            trials, limit = search.planned_trials(len(worse)), self._budget.max_calls
            check, candidate = self._loaded.check, self._loaded.runs[CANDIDATE]
            announce(plan_of_blame(check, candidate, len(parts), len(worse), trials, limit))
        found: list[Found] = []
        rest, stopped, self._known = first, None, dict(worse)
        try:
            while worse and len(found) < _MOST_CAUSES and len(self.taken_back) < len(parts):
                suspects = [symptom.suspect for symptom in worse.values()]
                if not (cause := search.cause(suspects, self.taken_back)):
                    break
                found.append(cause)
                self.taken_back |= cause.parts | cause.partners
                rest, still = self._check_the_rest()
                if cause.share > 1 / 2:  # Only a sample of the cases was tried.
                    untried = (s for s in suspects if s.case not in cause.tried and s.gap >= 1 / 2)
                    cause.cases.extend([s.case for s in untried if s.case not in still])
                worse = still
                self._known |= still
            found = search.largest_first(found)
        except Stopped as stop:
            stopped = str(stop)
        finally:
            self._end_all_but(0)
        whole = (
            max(sum(each.loss for each in found), found[0].loss / found[0].share) if found else 1
        )
        causes = (
            cause
            for group, each in enumerate(found, 1)
            for own in (each.parts, each.partners)
            for cause in self._mixtures.causes(
                own, cases=each.cases, loss=each.loss, share=each.loss / whole, group=group
            )
        )
        baseline, candidate = self._loaded.runs
        gains, kept = _gains(baseline, candidate), _gains(baseline, self._rest or candidate)
        is_checked = not stopped or not found
        return Blame(
            causes=list(causes),
            rest=rest.verdict if is_checked else Verdict.INVALID,
            rest_reason=headline(rest) if is_checked else "",
            kept_gains=[id for id in gains if id in kept and found and is_checked],
            lost_gains=[id for id in gains if id not in kept and is_checked],
            check=self._loaded.check.id,
            parts=len(parts),
            calls=self._budget.calls,
            rest_calls=self._rest_calls,
            model_calls=self._budget.model_calls,
            spent=self._budget.spent,
            stopped=stopped,
        )

    def _measure(
        self, taken_back: Parts, wanted: Mapping[str, range]
    ) -> dict[str, Shortfalls] | None:
        baseline, symptoms = self._baseline("baseline"), self._known
        wants = [Want(CANDIDATE, id, number) for id in wanted for number in wanted[id]]
        beside = [
            Want(BASELINE, id, n)
            for id in wanted
            if symptoms[id].compares
            for n in (0, *wanted[id])
        ]
        name = self._mixtures.name(taken_back)
        run = self._experiments.stored(name)
        if not run or not all(_is_scored(run, id, number) for _, id, number in wants):
            try:
                side = self._mixture(name, taken_back)
            except (UsageError, Unavailable):
                return None
            self._experiments.supply("trying mixtures", [*wants, *beside], (baseline, side))
            run = side.run
        old, new = self._experiments.compared((baseline.run, run))

        def shortfalls(id: str) -> Shortfalls:
            trials = filter(None, (new.trial(id, number) for number in wanted[id]))
            found = (symptoms[id].shortfall(t, old.trial(id, t.number)) for t in trials)
            return tuple(each for each in found if each is not None)

        return {id: shortfalls(id) for id in wanted}

    def _baseline(self, name: str) -> Side:
        if name not in self._baselines:
            self._baselines[name] = self._experiments.start(name, self._old)
        return self._baselines[name]

    def _mixture(self, name: str, taken_back: Parts) -> Side:
        """The latest few keep running, since the search often comes back to them."""
        if name not in self._running:
            self._end_all_but(_MOST_RUNNING)
            with ExitStack() as stack:
                spec = stack.enter_context(self._mixtures.spec(taken_back))
                side = self._experiments.start(name, self._mixtures.with_params(spec, taken_back))
                stack.callback(self._experiments.end, side)
                old, new = (run.manifest for run in self._loaded.runs)
                side.run.manifest.tracked = self._mixtures.tracked(old, new, taken_back)
                self._running[name] = side, stack.pop_all()
        self._running[name] = self._running.pop(name)
        return self._running[name][0]

    def _end_all_but(self, latest: int) -> None:
        while len(self._running) > latest:
            self._running.pop(next(iter(self._running)))[1].close()

    def _check_the_rest(self) -> tuple[Decision, dict[str, Symptom]]:
        """A check like any other, on all cases. It also gives those that are still worse."""
        experiments, calls = self._experiments, self._budget.calls
        checker, name = experiments.checker, self._mixtures.name(self.taken_back)
        baseline = self._baseline("baseline of the rest")
        try:
            rest = self._mixture(f"rest {name}", self.taken_back)
        except (UsageError, Unavailable) as error:
            raise Stopped(f"the change without its causes does not run: {error}") from None
        runs, first = (baseline.run.id, rest.run.id), self._loaded.check
        check = next((own for own in self._workspace.store.checks() if own.runs == runs), None)
        check = check or Check(
            id=new_check_id(),
            created=datetime.now(UTC),
            baseline=runs[0],
            candidate=runs[1],
            names=(first.names[0], "rest"),
            contract=ContractChange(guards=first.contract.guards if first.contract else []),
            repeats_replies=True,
        )
        opened = OpenCheck(check, baseline, rest)
        try:
            checker.prepare(opened)
            checker.first_pass(opened, experiments.runner)
            decision = checker.conclude(opened, experiments.runner)
        finally:
            self._rest_calls += self._budget.calls - calls
        experiments.require_going()
        self._rest = rest.run
        failed = decision.causes if decision.verdict in _HELD else []
        return decision, symptoms(failed, experiments.compared(opened.runs))


def _gains(before: Run, after: Run) -> list[str]:
    """The cases that are better by half of some score's range, over all their trials."""

    def is_better(id: str, metric: Metric) -> bool:
        old, new = (
            [v for t in run.trials.get(id, {}).values() if (v := t.value(metric.name)) is not None]
            for run in (before, after)
        )
        return bool(old and new) and metric.harm(fmean(new) - fmean(old)) <= -metric.width / 2

    metrics = [metric for metric in after.manifest.metrics.values() if not metric.compares]
    return [id for id in after.dataset.cases if any(is_better(id, each) for each in metrics)]


def _is_scored(run: Run, case_id: str, number: int) -> bool:
    trial = run.trial(case_id, number)
    return bool(trial and trial.status != "environment_error" and not run.unscored(trial))
