"""Puts a check before the gate."""

from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Self

from samecase.commands.contract import amendments_since
from samecase.commands.verdict.caveats import caveats, caveats_of_a_pass
from samecase.commands.verdict.context import gate_context
from samecase.commands.verdict.departures import departures
from samecase.commands.verdict.file_diffs import add_file_diffs
from samecase.commands.verdict.reach import advice_on_reuse, reach
from samecase.commands.workspace import Workspace
from samecase.compare.alignment import align
from samecase.compare.comparers import with_comparers
from samecase.content import digest
from samecase.errors import UsageError
from samecase.gate import CUT_SHORT, Decision, GateContext, Ruling, decide, explain
from samecase.model import Check, Rule, Run, Verdict

_MOST_DEPARTURES = 200


class Hearing:
    """A check's two runs with their rules and context. The runs may still gain trials."""

    def __init__(
        self,
        workspace: Workspace,
        check: Check,
        runs: tuple[Run, Run],
        rules: Mapping[str, Rule],
    ) -> None:
        require_whole(*runs)
        self.check, self.runs = check, runs
        self._workspace, self._rules = workspace, rules
        self._deterministic = workspace.settings.deterministic

    @cached_property
    def _context(self) -> GateContext:
        """Not before the first pass, which shows the files that the sides read."""
        return gate_context(self._workspace, self.check, self.runs, self._rules)

    @classmethod
    def of_stored(cls, workspace: Workspace, check: Check, runs: tuple[Run, Run]) -> Self:
        """With today's rules, found fit for the runs' own metrics and cases."""
        before, after = runs
        is_whole = not after.is_file and not after.manifest.selection
        dataset = after.dataset if is_whole else workspace.suite.dataset
        if before.is_file and after.is_file:
            # The suite's cases have the metadata that its rules go by.
            before.dataset = before.dataset.described_by(dataset)
        suite = workspace.suite
        # Results files bring their own metrics, so they need none that stands in for evaluators.
        is_implied = not suite.file.evaluators and (before.is_file or after.is_file)
        todays = {} if is_implied else suite.evaluators.built_in_comparers
        check.comparers = todays | check.comparers
        return cls(
            workspace, check, runs, suite.rules(after.manifest.metrics | check.comparers, dataset)
        )

    @property
    def compared(self) -> tuple[Run, Run]:
        """The runs, also with the scores that need both."""
        return with_comparers(self.runs, self.check.comparers)

    def ruling(self) -> Ruling:
        """While reruns are pending, it cannot pass on the trials that happen to be there."""
        return self._decide()[0]

    def decision(self) -> Decision:
        workspace, check = self._workspace, self.check
        ruling, left_out = self._decide()
        decision = explain(
            ruling, self._rules, left_out=left_out, deterministic=self._deterministic
        )
        decision.check, decision.locked = check.id, check.locked
        check.ledger = ledger_state(workspace)
        baseline, candidate = self.runs
        if not (baseline.is_file or candidate.is_file):
            found = departures(decision, *ruling.paired.runs, workspace.store)
            decision.departures = list(islice(found, _MOST_DEPARTURES))
            add_file_diffs(workspace, decision, baseline.manifest)
            decision.reach = reach(baseline, candidate)
            workspace.notes += advice_on_reuse(workspace, baseline, candidate)
        decision.amendments = amendments_since(workspace, baseline.manifest)
        limits = [*caveats(workspace, check, *ruling.paired.runs), *workspace.caveats]
        limits += caveats_of_a_pass(decision, self._rules, ruling.paired.runs[1].dataset)
        decision.caveats = list(dict.fromkeys(limits))
        advice = remedy(decision, was_cut_short=check.reruns_pending)
        notes = [*decision.caveats, *decision.notes, *advice, *workspace.notes]
        decision.notes = list(dict.fromkeys(notes))
        return decision

    def _decide(self) -> tuple[Ruling, int]:
        before, after, left_out = align(*self.runs, common=self.check.common)
        ruling = decide(
            *with_comparers((before, after), self.check.comparers),
            self._rules,
            self._context._replace(method=self.check.method),
            deterministic=self._deterministic,
            rerun=self.check.reruns_pending,
        )
        return ruling, left_out


def ledger_state(workspace: Workspace) -> str:
    suite = workspace.suite
    rules = {name: rule.model_dump(mode="json") for name, rule in suite.file.rules.items()}
    return digest([sorted(suite.ledger.entries), rules])[:12]


def require_whole(*runs: Run) -> None:
    for run in runs:
        if shard := run.manifest.selection.shard:
            raise UsageError(
                f"Run {run.id} is only shard {shard[0]}/{shard[1]}. To go on, give --shard. "
                "For a verdict, export every shard and `samecase merge` them."
            )


def remedy(decision: Decision, *, was_cut_short: bool = False) -> list[str]:
    """How to settle what more trials would decide, if there is any such thing."""
    before, after = decision.baseline, decision.candidate
    if decision.verdict is Verdict.BLOCK or not any(rule.undecided for rule in decision.rules):
        return []
    if was_cut_short:
        return [CUT_SHORT]
    if not (before.fingerprint and after.fingerprint):
        return [
            "Nothing in a results file can be rerun. To settle it, add repeats (a column `trial`), "
            "run the agent through `samecase check`, or pass --deterministic if one trial is proof."
        ]
    return [f"More trials would settle it: `samecase check {before.run} {after.run}`."]
