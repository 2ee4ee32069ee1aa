"""The gate's one entry: from two runs to a verdict, and the trials that it still wants."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Pairs
from samecase.gate.context import Facts, GateContext
from samecase.gate.evidence import Settings, Want
from samecase.gate.findings import Finding, RuleResult, deciding, rule_result
from samecase.gate.flips import Flip, list_flips
from samecase.gate.guards import GUARDS
from samecase.gate.guards.cases import failing_on_both_sides
from samecase.gate.guards.reviews import rejections
from samecase.gate.rules import clauses_of
from samecase.gate.seen import seen
from samecase.model import Rule, Run, Seen, Verdict
from samecase.model.scores import SAME_AS_BASELINE


@dataclass
class Ruling:
    verdict: Verdict
    rules: list[RuleResult]
    wanted: frozenset[Want]
    """The trials to run before asking again. Empty once more would change nothing."""
    _facts: Facts
    _open: Sequence[Finding]
    """With people's approvals, and before their rejections."""

    @property
    def paired(self) -> Paired:
        return self._facts.paired

    @cached_property
    def flips(self) -> list[Flip]:
        return [
            flip
            for fillings in self._facts.evidence.values()
            if fillings[0].pairs.is_binary and fillings[0].metric.use != SAME_AS_BASELINE
            for flip in list_flips(fillings, deterministic=self._facts.settings.deterministic)
        ]

    @property
    def drifted(self) -> list[str]:
        """The cases on which the baseline itself was found to have changed."""
        labels = (fillings[0].labels for fillings in self._facts.evidence.values())
        return list({id: None for own in labels for id in own if own[id] == "drifted"})

    @property
    def failing_on_both_sides(self) -> list[str]:
        found = failing_on_both_sides(self._facts)
        return list(
            {id: None for name, ids, _ in found if name in self.paired.metrics for id in ids}
        )

    @property
    def flaky(self) -> list[str]:
        baseline = self.paired.runs[BASELINE]
        repeated = [id for id, trials in baseline.trials.items() if len(trials) > 1]
        metrics = (self.paired.metrics[name] for name in baseline.manifest.metrics)
        tallies = (
            (id, pairs.tally(BASELINE, id))
            for pairs in metrics
            if repeated and pairs.is_binary
            for id in repeated
        )
        found = {id for id, tally in tallies if 0 < tally.passes < tally.trials}
        return sorted(found - {*self.drifted}, key=lambda id: (-len(baseline.trials[id]), id))

    def approved(self, rules: Collection[str], *, with_blocks: bool) -> list[Seen]:
        """What a person who approves these rules has in front of them."""
        verdicts = (Verdict.REVIEW, Verdict.BLOCK) if with_blocks else (Verdict.REVIEW,)
        return [seen(f, self._facts) for f in self._of(rules) if f.verdict in verdicts]

    def rejected(self, rules: Collection[str], cases: Sequence[str]) -> list[Seen]:
        """The same for a rejection, which may also be of what no rule has found fault with."""
        findings = (
            f for f in self._of(rules) if f.verdict is not Verdict.PASS or not f.clause.slice
        )
        return [
            seen(replace(f, cases=cases, extent=None) if cases else f, self._facts)
            for f in findings
        ]

    def _of(self, rules: Collection[str]) -> Iterator[Finding]:
        return (f for findings in deciding(self._open) for f in findings if f.clause.name in rules)


def decide(
    baseline: Run,
    candidate: Run,
    rules: Mapping[str, Rule],
    context: GateContext | None = None,
    *,
    deterministic: bool = False,
    rerun: bool = False,
) -> Ruling:
    """Applies valid rules to aligned runs. `rerun` says that wanted trials are to be supplied."""
    context = context or GateContext()
    facts = _facts(Paired(baseline, candidate), rules, context, deterministic, rerun)
    if context.is_unrelated:
        reason = "only unrelated files have changed"
        passed = [Finding(clause, Verdict.PASS, reason) for clause in facts.whole_clauses]
        results = list(map(rule_result, deciding(passed)))
        return Ruling(Verdict.PASS, results, frozenset(), facts, passed)
    open = facts.findings()
    for guard in GUARDS:
        open = guard(open, facts)
    findings = rejections(open, facts)

    is_over = any(f.verdict is Verdict.BLOCK and not f.may_be_lifted for f in findings)
    if is_over and any(finding.is_deepening for finding in findings) and not context.is_quick:
        # Those trials are not worth their cost now, so the other rules go by what there is.
        quick = context._replace(is_quick=True)
        ruling = decide(baseline, candidate, rules, quick, deterministic=deterministic, rerun=rerun)
        if ruling.verdict is Verdict.BLOCK and not ruling.wanted:
            return ruling
    results = list(map(rule_result, deciding(findings)))
    wanted = _wanted(findings) if rerun and not is_over else frozenset()
    return Ruling(Verdict.worst(result.verdict for result in results), results, wanted, facts, open)


def _facts(
    paired: Paired,
    rules: Mapping[str, Rule],
    context: GateContext,
    deterministic: bool,
    rerun: bool,
) -> Facts:
    baseline, candidate = paired.runs
    clauses = [
        clause
        for name, rule in rules.items()
        for clause in clauses_of(
            name, rule, baseline.dataset, _within(paired.metrics[rule.metric], rule)
        )
    ]
    old, new = baseline.manifest, candidate.manifest
    settings = Settings(
        deterministic,
        rerun,
        len(clauses),
        is_quick=context.is_quick,
        is_paired=old.shares_replies and new.shares_replies and old.repeats == new.repeats,
        has_stored_baseline=context.baseline != "fresh",
        repeats_replies=context.repeats_replies,
        asks_otherwise=partial(context.asks_otherwise, paired.runs),
    )
    return Facts(paired, clauses, settings, context)


def _within(pairs: Pairs, rule: Rule) -> Mapping[str, object]:
    is_floor = not rule.tolerance and rule.require != "no_regression"
    if not is_floor:
        return pairs.first_pass
    own = pairs.sides[CANDIDATE].first_pass
    return own | pairs.dropped if pairs.dropped else own


def _wanted(findings: Sequence[Finding]) -> frozenset[Want]:
    """What may end in a block comes first, since it is cheaper."""
    suspected = [f.wanted for f in findings if f.wanted and not f.is_deepening]
    return frozenset().union(*(suspected or [finding.wanted for finding in findings]))
