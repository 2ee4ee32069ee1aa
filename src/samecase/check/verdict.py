"""From a check's two runs to its verdict. It runs no agent, so it works on stored runs too."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

from msgspec.structs import asdict

from samecase.check.causes import add_file_diffs, departures
from samecase.check.concerns import concerns_of
from samecase.check.context import gate_context, ledger_state
from samecase.check.contract import amendments_since
from samecase.check.reach import reach, unshared
from samecase.check.records import earlier_checks
from samecase.compare.alignment import align
from samecase.compare.behaviour import steady, without_repeated_replies
from samecase.compare.comparers import with_comparers
from samecase.compare.comparison import compare
from samecase.compare.readings import CANDIDATE
from samecase.errors import UsageError
from samecase.gate import Decision, GateContext, Ruling, decide
from samecase.gate.guards.judges import disputed
from samecase.gate.rules import clusters_of, mark_tolerances
from samecase.model import Check, Concern, Rule, Run, Verdict
from samecase.report import concerns
from samecase.report.conditions import (
    certainty,
    conditions,
    say_that_it_stopped_early,
    unrelated_conditions,
)
from samecase.workspace import Workspace

_MOST_DEPARTURES = 200


@dataclass(frozen=True)
class LoadedCheck:
    """A check with its two runs and its rules. The runs may still gain trials.

    It reads the concerns once, at the first ruling. Make it after the first pass, which shows the
    files that the sides read.
    """

    workspace: Workspace
    check: Check
    runs: tuple[Run, Run]
    rules: Mapping[str, Rule]

    @classmethod
    def of_stored(cls, workspace: Workspace, check: Check, runs: tuple[Run, Run]) -> Self:
        """With today's rules, found fit for the runs' own metrics and cases."""
        require_whole(*runs)
        (before, after), suite = runs, workspace.suite
        is_whole = not after.is_file and not after.manifest.selection
        dataset = after.dataset if is_whole else suite.dataset
        if before.is_file and after.is_file:
            # The suite's cases have the metadata that its rules go by.
            before.dataset = before.dataset.described_by(dataset)
        # Results files bring their own metrics, so they need none that stands in for evaluators.
        is_implied = not suite.file.evaluators and (before.is_file or after.is_file)
        todays = {} if is_implied else suite.evaluators.built_in_comparers
        check.comparers = todays | check.comparers
        metrics = after.manifest.metrics | check.comparers
        rules = suite.rules(metrics, dataset, keeps_defaults=check.contract is not None)
        return cls(workspace, check, runs, rules)

    @property
    def compared(self) -> tuple[Run, Run]:
        """The runs, also with the scores that need both."""
        return with_comparers(self._steady, self.check.comparers)

    def ruling(self) -> Ruling:
        """While reruns are pending, it cannot pass on the trials that happen to be there."""
        return self._decide()[0]

    def decision(self, of_the_command: Iterable[Concern] = ()) -> Decision:
        """The ruling, with all that a report shows."""
        workspace, check, (baseline, candidate) = self.workspace, self.check, self.runs
        ruling, left_out = self._decide()
        decision = explain(
            ruling,
            self.rules,
            left_out=left_out,
            deterministic=workspace.settings.deterministic,
            was_cut_short=check.reruns_pending,
            real=self.runs,
        )
        decision.check, decision.locked, decision.blame = check.id, check.locked, check.blame
        check.ledger = ledger_state(workspace.suite)
        found = [*self._of_its_history(*ruling.paired.runs), *self._concerns, *of_the_command]
        found += decision.concerns
        if check.unrelated:
            decision.conditions = unrelated_conditions(baseline.manifest, candidate.manifest)
            decision.unrelated, found = check.unrelated, [concerns.only_unrelated(check.unrelated)]
        elif not (baseline.is_file or candidate.is_file):
            parted = departures(decision, *ruling.paired.runs, workspace.store)
            decision.departures = list(islice(parted, _MOST_DEPARTURES))
            add_file_diffs(workspace, decision, baseline.manifest)
            decision.reach = reach(check, baseline, candidate)
            found += unshared(baseline, candidate)
        if (
            check.sweep
            and candidate.planned > decision.candidate.trials
            and not check.reruns_pending
        ):
            say_that_it_stopped_early(decision)
        if self._context.earlier_results:
            stored = workspace.store.decision(check, Decision).flips
            labels = {(flip.case, flip.metric): flip.label for flip in stored}
            for flip in decision.flips:
                flip.label = labels.get((flip.case, flip.metric), flip.label)
        decision.amendments = amendments_since(workspace, baseline.manifest)
        decision.set_concerns(found)
        return decision

    def _decide(self) -> tuple[Ruling, int]:
        before, after, left_out = align(*self._steady, common=self.check.common)
        ruling = decide(
            *with_comparers((before, after), self.check.comparers),
            self.rules,
            self._context._replace(is_quick=self.check.is_quick or self.check.is_closed_earlier),
            deterministic=self.workspace.settings.deterministic,
            rerun=self.check.reruns_pending,
        )
        return ruling, left_out

    @property
    def _steady(self) -> tuple[Run, Run]:
        is_theirs = self.check.repeats_replies
        return steady(self.runs if is_theirs else without_repeated_replies(self.runs))

    @cached_property
    def _concerns(self) -> list[Concern]:
        return list(concerns_of(self.workspace, self.check, self.runs, self.rules))

    @cached_property
    def _context(self) -> GateContext:
        return gate_context(self.workspace, self.check, self.runs, self.rules, self._concerns)

    def _of_its_history(self, baseline: Run, candidate: Run) -> Iterator[Concern]:
        """These runs are aligned, and so have only the cases that were compared."""
        workspace, check = self.workspace, self.check
        if not candidate.is_file and (check.locked or check.common or candidate.manifest.selection):
            every = workspace.suite.dataset.cases
            if (covered := sum(id in every for id in candidate.dataset.cases)) < len(every):
                yield concerns.only_some_cases(covered, len(every))
        if earlier := earlier_checks(workspace.store, check, baseline, candidate):
            yield concerns.checked_before(earlier)


def explain(
    ruling: Ruling,
    rules: Mapping[str, Rule],
    *,
    left_out: int,
    deterministic: bool,
    was_cut_short: bool = False,
    real: tuple[Run, Run] | None = None,
) -> Decision:
    """The ruling with the figures behind it. It needs no suite."""
    before, after = ruling.paired.runs
    by = dict.fromkeys(rule.by for rule in rules.values() if rule.by)
    held = {id for rule in ruling.rules if rule.verdict is not Verdict.PASS for id in rule.cases}
    comparison = compare(
        ruling.paired, by=by, clusters=clusters_of(rules), left_out=left_out, held=held, real=real
    )
    mark_tolerances(comparison, rules)
    decision = Decision(
        **asdict(comparison),
        verdict=ruling.verdict,
        rules=ruling.rules,
        flips=ruling.flips,
        drifted=ruling.drifted,
        failing_on_both_sides=ruling.failing_on_both_sides,
        flaky=ruling.flaky,
        disputes=disputed(before, after),
    )
    decision.conditions = conditions(decision, before.manifest, after.manifest)
    if causes := decision.causes:
        decision.certainty = certainty(causes[0], rules.get(causes[0].rule), deterministic)
    found = list(concerns.of_a_comparison(decision, is_pass=ruling.verdict is Verdict.PASS))
    found += [concerns.judges_disagree(*dispute) for dispute in decision.disputes.items()]
    if decision.failing_on_both_sides:
        found.append(
            concerns.fail_on_both_sides(decision.failing_on_both_sides, len(after.dataset))
        )
    if decision.flaky:
        found.append(concerns.flaky_in_the_baseline(decision.flaky))
    trials = ruling.paired.indexes[CANDIDATE].first_pass
    if replayed := [trial.replayed for trial in trials if trial.replayed is not None]:
        found.append(concerns.replayed_latency(replayed))
    if ruling.verdict is not Verdict.BLOCK and any(rule.undecided for rule in ruling.rules):
        undecided = concerns.undecided(before.manifest, after.manifest)
        found.append(concerns.cut_short() if was_cut_short else undecided)
    decision.set_concerns(found)
    return decision


def require_whole(*runs: Run) -> None:
    for run in runs:
        if shard := run.manifest.selection.shard:
            raise UsageError(
                f"Run {run.id} is only shard {shard[0]}/{shard[1]}. To go on, give --shard. "
                "For a verdict, export every shard and `samecase merge` them."
            )
