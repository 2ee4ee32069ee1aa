"""The steps that every check takes, whichever command asked for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from samecase.check.concerns import behave_differently, failed_part
from samecase.check.context import same_version
from samecase.check.contract import require_appended, require_recorded
from samecase.check.earlier_contract import DEFAULTS_REMOVED, contract_change, earlier_suite
from samecase.check.files import of_ignored_files
from samecase.check.first_pass import (
    finish,
    first_pass,
    new_runner,
    reply_source,
    store_runs,
    suite_concerns,
)
from samecase.check.verdict import LoadedCheck
from samecase.compare.alignment import align
from samecase.compare.behaviour import is_unreached, steady
from samecase.compare.comparers import unscored_pairs
from samecase.compare.readings import SIDES
from samecase.compare.summary import Summary
from samecase.errors import UsageError, some
from samecase.gate import Decision, RuleResult, Want
from samecase.gate.procedures import opening_trials
from samecase.gate.sweep import Sweep
from samecase.mirror import BestEffortSync
from samecase.model import Check, Concern, Metric, Run, Selection, Verdict
from samecase.model.checks import METHOD, ContractChange
from samecase.report import concerns
from samecase.report.comparisons import rule_name
from samecase.runner import Job, Runner, Side
from samecase.scratch import scratch_folder
from samecase.sides import SideOpener
from samecase.sides.revising import drop_repeated_replies
from samecase.store.replies import remove_those_of_checks
from samecase.workspace import InnerWorkspace, Workspace

_OF_THE_SUITE = ("judges left out", "rubric not shown", "ignored files")


@dataclass(frozen=True)
class OpenCheck:
    """A check with its two sides, whose agents can add trials."""

    check: Check
    baseline: Side
    candidate: Side
    of_the_command: Sequence[Concern] = field(default_factory=list)
    """What only this command says, such as that it has resumed the check."""

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.baseline, self.candidate

    @property
    def runs(self) -> tuple[Run, Run]:
        return self.baseline.run, self.candidate.run

    def add(self, found: Iterable[Concern]) -> None:
        self.check.concerns = list(dict.fromkeys([*self.check.concerns, *found]))


class Checker:
    """Takes checks to their verdicts: `prepare`, then `first_pass`, then `conclude`."""

    def __init__(self, workspace: Workspace, *, locked: bool) -> None:
        if locked:
            require_recorded(workspace)
        self._workspace = workspace
        self.rules = workspace.suite.validate()
        self.opener = SideOpener(workspace, isolate=workspace.settings.isolate)
        self.langfuse = BestEffortSync(workspace)
        self._is_inner = isinstance(workspace, InnerWorkspace)

    def prepare(self, opened: OpenCheck) -> None:
        """Refuses now all that would be refused after the attempts, and waits for the agents."""
        workspace, check = self._workspace, opened.check
        if check.locked:
            require_appended(workspace, opened.baseline.run.manifest)
        align(*opened.runs, common=check.common)
        check.comparers = workspace.suite.evaluators.comparers
        _require_outputs(opened)
        self.opener.agents.wait_for(opened.sides)
        check.state, check.reruns_pending, check.method = "started", True, METHOD
        if not any(
            each.runs == check.runs and each.repeats_replies for each in workspace.store.checks()
        ):
            for side in opened.sides:
                drop_repeated_replies(workspace, side)
        # A check that is resumed may have its judges by now.
        check.concerns = [each for each in check.concerns if each.kind not in _OF_THE_SUITE]
        opened.add([*suite_concerns(workspace.suite), *opened.baseline.concerns])
        opened.add(opened.candidate.concerns)
        workspace.store.files.remove_strays(opened.candidate.run.dataset)

    def runner(self, check: Check | Sweep, sides: Sequence[Side], planned: int) -> Runner:
        """With one budget for all that the command does."""
        runs = [side.run.manifest for side in sides]
        if isinstance(check, Check):
            replies = reply_source(self._workspace, check.sweep or check.id, check.created, runs)
            replies.repeats_replies = check.repeats_replies
            replies.has_same_code = check.has_same_code
        else:
            replies = reply_source(self._workspace, check.sweep, check.created, runs)
            replies.has_same_code = not any(run.is_checkout for run in runs)
        return new_runner(self._workspace, planned, replies)

    def first_pass(
        self, opened: OpenCheck, runner: Runner, *, of_the_candidate: bool = False
    ) -> list[Summary]:
        """`of_the_candidate` is for a baseline that has had its own. It then ends at a block."""
        workspace, candidate = self._workspace, opened.candidate.run
        sides = [opened.candidate] if of_the_candidate else opened.sides
        to_come = [id for id in candidate.dataset.cases if id not in candidate.trials]
        if not (opened.check.selection.shard or self._is_inner):
            self.langfuse.before([side.run.manifest for side in sides])
        store_runs(workspace, sides)
        workspace.store.save_check(opened.check)

        def is_blocked() -> bool:
            ruling = self._loaded(opened).ruling()
            return ruling.verdict is Verdict.BLOCK and not ruling.wanted

        until = is_blocked if of_the_candidate else None
        first_pass(runner, sides, of_check=opened.sides, reruns=True, until=until)
        if 0 < len(to_come) < len(candidate.dataset):
            opened.add(failed_part(opened.runs, to_come, "the resumed part"))
        is_known = any(each.kind == "shared files" for each in opened.check.concerns)
        if not is_known and (strays := workspace.store.files.strays(candidate.dataset)):
            opened.add([concerns.shared_files([path.name for path in strays])])
        summaries = [finish(workspace, runner, side) for side in sides]
        opened.add(of_ignored_files(workspace.suite, opened.check, *opened.sides))
        return summaries

    def pass_unrelated(self, opened: OpenCheck) -> Decision:
        """For a change of only `unrelated` files. Its runs have no trials."""
        workspace, check = self._workspace, opened.check
        if check.locked:
            require_appended(workspace, opened.baseline.run.manifest)
        check.comparers = workspace.suite.evaluators.comparers
        check.method = METHOD
        store_runs(workspace, opened.sides)
        decision = self._loaded(opened).decision(opened.of_the_command)
        check.state, check.verdict = "finished", decision.verdict
        workspace.store.save_check(check, decision)
        return decision

    def repeat_unreached_cases(self, opened: OpenCheck, runner: Runner) -> None:
        """For a shard. After the merge, its replies would be gone, and these trials would cost."""
        suite, runs = self._workspace.suite, opened.runs
        if self._workspace.settings.deterministic:
            return
        depths = opening_trials(
            self.rules, suite.dataset.select(replace(opened.check.selection, shard=None))
        )
        wanted = [
            Want(side, id, number)
            for id in runs[1].dataset.cases
            if is_unreached(runs, id)
            for number in range(runs[1].repeats(id), depths.get(id, 0))
            for side in SIDES
            if not runs[side].trial(id, number)
        ]
        if jobs := _reruns(wanted, opened.sides):
            runner.execute("reruns", jobs, len(jobs))

    def conclude(self, opened: OpenCheck, runner: Runner) -> Decision:
        """Runs what the gate still wants, and stores the verdict."""
        check, budget = opened.check, runner.budget
        if check.contract is not None and not self._is_inner:
            check.contract = contract_change(
                self._workspace, opened.baseline, opened.candidate.run.manifest
            )
        _supply(self._loaded(opened), opened.sides, runner)
        check.reruns_pending = runner.stop is not None
        if check.contract and check.contract.loosened and not runner.stop:
            self._judge_by_the_earlier_contract(opened, check.contract, runner)
        opened.add(concerns.of_the_work(runner.take_observations()))
        decision = self._loaded(opened).decision(opened.of_the_command)
        decision.calls, decision.spent = budget.calls, budget.spent
        decision.stopped, decision.model_calls = runner.stopped, budget.model_calls
        decision.controls = budget.controls
        decision.reached_a_limit = bool(runner.stop and runner.stop.kind == "limit")
        check.verdict = decision.verdict
        self.close(check, runner, decision, is_done=decision.verdict is not Verdict.INVALID)
        return decision

    def _judge_by_the_earlier_contract(
        self, opened: OpenCheck, change: ContractChange, runner: Runner
    ) -> None:
        if DEFAULTS_REMOVED in change.loosened:
            opened.add([concerns.default_evaluators_gone()])
        today = self._loaded(opened).ruling()
        if today.verdict is Verdict.INVALID:
            return
        try:
            with scratch_folder() as folder:
                earlier = self._under_the_earlier_contract(opened, runner, folder)
        except UsageError as error:
            is_tested = same_version(opened.check, opened.runs) or not behave_differently(
                opened.runs
            )
            is_all_there = not any(each.startswith("case ") for each in change.loosened)
            why = f"it cannot be judged: {str(error).rstrip('.')}"
            change.failures = [] if is_tested and is_all_there else [why]
            return
        change.failures = [
            f"{rule_name(then)} gives {then.verdict}: {then.reason}"
            for then in sorted(earlier.rules, key=lambda rule: rule.verdict.rank)
            if then.verdict is not Verdict.PASS
            and then.guard not in ("new_cases", "baseline")
            and not any(_is_still_found(then, now) for now in today.rules)
        ]

    def _under_the_earlier_contract(
        self, opened: OpenCheck, runner: Runner, folder: Path
    ) -> Decision:
        """It resumes a copy of the check, so it runs and scores only what that lacks."""
        outer, spec, check = self._workspace, opened.baseline.spec, opened.check
        assert spec
        assert spec.checkout
        assert check.contract
        suite = earlier_suite(outer.suite, spec.checkout.commit, spec.project)
        with InnerWorkspace(outer, suite, folder) as workspace:
            checker = Checker(workspace, locked=False)
            for run in opened.runs:
                workspace.store.save_dataset(run.dataset)
                trials = ((t, outer.store.traces(run.id, t)) for t in run.all_trials())
                workspace.store.replace_run(run.manifest, trials)
            copy = replace(
                check, locked=False, contract=ContractChange(guards=check.contract.guards)
            )
            workspace.store.save_check(copy)
            manifests, repeats = (
                map(workspace.store.manifest, check.runs),
                workspace.settings.repeats,
            )
            before, after = (checker.opener.resumed(m, Selection(), repeats) for m in manifests)
            inner = OpenCheck(copy, before, after)
            checker.prepare(inner)
            own = checker.runner(copy, inner.sides, sum(run.planned for run in inner.runs))
            own.budget.max_cost = (
                runner.budget.max_cost and runner.budget.max_cost - runner.budget.cost
            )
            checker.first_pass(inner, own)
            decision = checker.conclude(inner, own)
        runner.budget.include(own.budget)
        return decision

    def close(
        self, check: Check, runner: Runner, decision: Decision | None, *, is_done: bool
    ) -> None:
        spent = runner.budget.spent
        check.state = "finished" if is_done and not runner.stop else "stopped"
        check.calls += runner.budget.calls
        check.spent = None if spent is None or check.spent is None else check.spent + spent
        self._workspace.store.save_check(check, decision)
        if check.state == "finished" and not check.sweep:
            remove_those_of_checks(self._workspace.store.folder, check.id)

    def _loaded(self, opened: OpenCheck) -> LoadedCheck:
        return LoadedCheck(self._workspace, opened.check, opened.runs, self.rules)


def _is_still_found(then: RuleResult, now: RuleResult) -> bool:
    """Whether today's contract holds the change for the same, so that it hides nothing."""
    is_alike = (then.metric, then.guard) == (now.metric, now.guard) and set(then.cases) <= set(
        now.cases
    )
    is_as_bad = now.verdict.rank <= then.verdict.rank
    return is_as_bad and (now.reason == then.reason or (is_alike and bool(then.cases)))


def _require_outputs(opened: OpenCheck) -> None:
    comparers = list(opened.check.comparers)
    for name, run in zip(opened.check.names, opened.runs, strict=True):
        if comparers and not all(map(run.has_output, run.all_trials())):
            raise UsageError(
                f"{some(comparers)} compares outputs, and {name} has only scores here. "
                "Name a variant or git:REF in its place, or import a bundle that has its run."
            )


def _supply(loaded: LoadedCheck, sides: tuple[Side, Side], runner: Runner) -> None:
    """Gives the gate the trials that it wants, as far as the budget goes."""
    check = loaded.check
    while True:
        score_pairs(check.comparers, sides, runner)
        if not (ruling := loaded.ruling()).wanted:
            return
        jobs = _reruns(ruling.wanted, sides)
        is_too_much = runner.stop or len(jobs) > runner.budget.calls_left
        is_suspected = any(rule.undecided and rule.cases for rule in ruling.rules)
        is_outage = runner.stop and runner.stop.kind == "outage"
        if is_too_much and not check.is_quick and not is_suspected and not is_outage:
            # A quick check may decide with what there is. Its pass promises less.
            check.is_quick = True
            if loaded.ruling().wanted and runner.stop:
                check.is_quick = False
                return
            runner.stop = None
        elif runner.stop or not jobs:
            return
        else:
            runner.execute("reruns", jobs, len(jobs))


def score_pairs(comparers: Mapping[str, Metric], sides: tuple[Side, Side], runner: Runner) -> None:
    """With the evaluators that need both sides' outputs."""
    baseline, jobs = sides[0].run, []
    for pair in unscored_pairs(steady((baseline, sides[1].run)), comparers):
        # An evaluator reads the real values.
        id, number, side = pair.trial.case_id, pair.trial.number, sides[pair.side]
        trial, reference = side.run.trials[id][number], baseline.trials[id][pair.reference.number]
        jobs.append(
            Job(side, id, number, sides, pair=pair._replace(trial=trial, reference=reference))
        )
    if jobs and not runner.stop:
        runner.execute("comparing", jobs, len(jobs))


def _reruns(wanted: Iterable[Want], sides: tuple[Side, Side]) -> list[Job]:
    # Different cases run side by side, as in the first pass, so that a race between them recurs.
    in_turns = sorted(wanted, key=lambda want: (want.number, want.case_id, want.side))
    return [
        Job(sides[side], id, number, sides, is_wanted=True)
        for side, id, number in in_turns
        if sides[side].agent
    ]
