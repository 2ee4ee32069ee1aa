"""Runs the agent whole, and then once with each kind of damage."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial

from samecase.agents import AgentSpec
from samecase.check.experiments import Experiments, Stopped
from samecase.commands.audit.judging import Judge
from samecase.commands.audit.mutations import Targets, targets
from samecase.compare.readings import BASELINE
from samecase.content import digest
from samecase.errors import NeedsConsent, UsageError, some
from samecase.gate import GateContext, Want
from samecase.model import Case, Run, Trace, Verdict
from samecase.model.audit import Audit, Mutation
from samecase.model.traces import DAMAGED
from samecase.report.audit import described, effect_in_words, plan_of_audit
from samecase.report.comparisons import rule_name
from samecase.runner import Side
from samecase.sides import Runnable, parse_side, spec_of
from samecase.store import AUDIT_RECORDS
from samecase.suite import LoadedSuite
from samecase.workspace import Workspace

_ABOUT_A_CHANGE = {"new_cases", "contract", "baseline"}
"""The guards that no damage can set off."""
_PASSES_IN_THE_BUDGET = 4
"""An audit tries many mutations, so its default limit is that of so many first passes."""


def audit(workspace: Workspace, name: str | None, *, live_tools: bool) -> Audit:
    suite = workspace.suite
    reference = parse_side(name or "candidate", suite)
    if not isinstance(reference, Runnable):
        raise UsageError(f"Name the variant to audit: {some(suite.variant_names)}, or git:REF.")
    spec, dataset = spec_of(workspace, reference), suite.dataset.select(workspace.options.selection)
    versions = {name: metric.version for name, metric in suite.metrics.items()}
    subject = [spec.variant.fingerprint, suite.tracked(), dataset.version, versions]
    with Experiments(
        workspace,
        "audit",
        digest([*subject, workspace.settings.repeats])[:16],
        dataset,
        first_pass=_PASSES_IN_THE_BUDGET * len(dataset) * workspace.settings.repeats,
    ) as experiments:
        budget = experiments.runner.budget
        result = Audit(
            mutations=[],
            variant=reference.text,
            cases=len(dataset),
            created=datetime.now(UTC),
            model_calls=budget.model_calls,
        )
        try:
            _Auditor(experiments, spec).run(result, live_tools=live_tools)
        except Stopped as stop:
            result.stopped = str(stop)
        result.calls, result.spent = budget.calls, budget.spent
        if not result.stopped:
            experiments.discard()
    workspace.store.save_records(AUDIT_RECORDS, {"latest": result})
    return result


def risk_of_live_tools(suite: LoadedSuite, tools: Iterable[str]) -> str | None:
    replayed = suite.file.replay.tools if suite.file.replay else ()
    if not (live := [name for name in tools if name not in replayed]):
        return None
    return (
        f"these tools are not replayed: {some(live, 20)}. They will really run, maybe with wrong "
        "arguments."
    )


class _Auditor:
    def __init__(self, experiments: Experiments, spec: AgentSpec) -> None:
        self._experiments, self._spec, self._workspace = experiments, spec, experiments.workspace
        self._baseline = experiments.start("baseline", spec)

    def run(self, result: Audit, *, live_tools: bool) -> None:
        workspace, found = self._workspace, self._targets()
        result.mutations, result.prompts = found.mutations(), found.audited_prompts()
        if not live_tools and (risk := risk_of_live_tools(workspace.suite, found.tools)):
            raise NeedsConsent(f"An audit damages the agent, and {risk}")
        if announce := workspace.options.on_plan:
            first_pass = list(self._baseline.run.first_pass_trials())
            limit = self._experiments.runner.budget.max_calls
            announce(plan_of_audit(result.mutations, first_pass, limit))
        # What reaches the most cases matters most, if the budget ends.
        pairs = zip(found.reached.items(), result.mutations, strict=True)
        for (damage, cases), mutation in sorted(pairs, key=lambda pair: -pair[1].reached):
            side = self._experiments.start(digest(repr(damage)), self._spec)
            side.damage = damage
            try:
                self._judge(mutation, side, cases)
            finally:
                self._experiments.end(side)

    def _targets(self) -> Targets:
        baseline, run = self._baseline, self._baseline.run
        wanted = (Want(BASELINE, id, n) for id in run.dataset.cases for n in range(run.repeats(id)))
        self._experiments.supply("the whole agent", wanted, (baseline, baseline))
        trials = list(run.first_pass_trials())
        if lost := [t for t in trials if t.status == "environment_error" or run.unscored(t)]:
            why = lost[0].error or lost[0].scores[run.unscored(lost[0])[0]].reason
            raise Stopped(f"case {lost[0].case_id} has no score, even with no damage: {why}")
        if not (found := targets(self._traced(run))).reached:
            crash = next((trial.error for trial in trials if trial.error), None)
            raise UsageError(
                f"The agent crashes before it asks a model: {crash}"
                if crash
                else "No request with a prompt or a tool was seen, so there is nothing to damage. "
                "For a command or a service, add [gateway] to the suite."
            )
        return found

    def _traced(self, run: Run) -> Iterator[tuple[Case, Trace]]:
        for trial in run.first_pass_trials():
            for trace in self._workspace.store.traces(run.id, trial)[-1:]:
                yield run.dataset.cases[trial.case_id], trace

    def _judge(self, mutation: Mutation, side: Side, cases: list[str]) -> None:
        experiments, workspace, runs = (
            self._experiments,
            self._workspace,
            (self._baseline.run, side.run),
        )
        judge = Judge(
            runs,
            cases,
            partial(experiments.supply, described(mutation), sides=(self._baseline, side)),
            experiments.checker.rules,
            GateContext(guards={*workspace.suite.file.guards.names(on=True)} - _ABOUT_A_CHANGE),
            workspace.settings.deterministic,
            experiments.compared,
        )
        failed = sorted(judge.failed_rules(), key=lambda rule: rule.verdict.rank)
        if obstacle := self._obstacle(side.run):
            mutation.reason = obstacle
        elif failed:
            is_open = failed[0].verdict is Verdict.INVALID or failed[0].undecided
            mutation.outcome = "undecided" if is_open else "caught"
            mutation.cases = [id for id in failed[0].cases if id in cases]
            mutation.reason = f"{rule_name(failed[0])}: {failed[0].summary}"
        elif effect := judge.effect():
            mutation.outcome, mutation.cases = "missed", effect.cases
            mutation.reason = effect_in_words(*effect.trait, is_new=effect.is_new)
        else:
            mutation.outcome = "no effect"

    def _obstacle(self, run: Run) -> str | None:
        """A signed request, for one, is refused if it is changed. That tests no case."""
        calls = (call for _, trace in self._traced(run) for call in trace.model_calls)
        if not (damaged := [call for call in calls if DAMAGED in call.attributes]):
            return "no request had this part again"
        is_refused = all(call.error for call in damaged)
        return (
            f"the provider refused the changed request: {damaged[0].error}" if is_refused else None
        )
