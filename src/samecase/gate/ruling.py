"""The gate's one entry: from two runs to a verdict, and the trials that it still wants."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Pairs
from samecase.gate.blindness import blind_rules
from samecase.gate.context import GateContext
from samecase.gate.disputes import swayed_judges, weigh_disputes
from samecase.gate.doubts import (
    crashes,
    doubted,
    invalidate,
    more_outages,
    unruled_crashes,
    with_distrust,
    with_earlier_breaches,
)
from samecase.gate.drift import with_drift
from samecase.gate.evidence import Clause, Evidence, Finding, Settings, Want
from samecase.gate.flips import Flip, list_flips
from samecase.gate.outcomes import Outcome, RuleResult, deciding, rule_result
from samecase.gate.procedures import decide_clauses
from samecase.gate.reviews import Reviewer
from samecase.gate.rules import clauses_of
from samecase.gate.seen import seen
from samecase.gate.staleness import with_replies_of_one_age
from samecase.model import Rule, Run, Seen, Verdict
from samecase.model.scores import SAME_AS_BASELINE


@dataclass
class Ruling:
    verdict: Verdict
    rules: list[RuleResult]
    paired: Paired
    wanted: frozenset[Want]
    """The trials to run before asking again. Empty once more would change nothing."""
    _open: Sequence[Outcome]
    """With people's approvals, and before their rejections."""
    _fillings: Mapping[str, Sequence[Evidence]]
    _deterministic: bool

    @cached_property
    def flips(self) -> list[Flip]:
        return [
            flip
            for fillings in self._fillings.values()
            if fillings[0].pairs.is_binary and fillings[0].metric.use != SAME_AS_BASELINE
            for flip in list_flips(fillings, deterministic=self._deterministic)
        ]

    @property
    def drifted(self) -> list[str]:
        """The cases on which the baseline itself was found to have changed."""
        labels = (fillings[0].labels for fillings in self._fillings.values())
        return list({id: None for own in labels for id in own if own[id] == "drifted"})

    def seen(self, rules: Collection[str], *, with_blocks: bool) -> list[Seen]:
        """What a person who approves these rules has in front of them."""
        verdicts = (Verdict.REVIEW, Verdict.BLOCK) if with_blocks else (Verdict.REVIEW,)
        return [
            seen(outcome, self.paired.runs[CANDIDATE], deterministic=self._deterministic)
            for outcomes in deciding(self._open)
            for outcome in outcomes
            if outcome.clause.name in rules and outcome.verdict in verdicts
        ]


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
    context, paired = context or GateContext(), Paired(baseline, candidate)
    clauses = [
        clause
        for name, rule in rules.items()
        for clause in clauses_of(
            name, rule, baseline.dataset, _within(paired.metrics[rule.metric], rule)
        )
    ]
    manifests = baseline.manifest, candidate.manifest
    settings = Settings(
        deterministic,
        rerun,
        len(clauses),
        method=context.method,
        is_paired=all(m.shares_replies and m.repeats == manifests[0].repeats for m in manifests),
        has_stored_baseline=context.baseline != "fresh",
    )

    def with_votes(before: Run, after: Run) -> list[Outcome]:
        return _outcomes(clauses, Paired(before, after), settings)[0]

    def decide_clause(clause: Clause) -> Outcome:
        return _outcomes([clause], paired, settings)[0][0]

    outcomes, fillings = _outcomes(clauses, paired, settings)
    weigh_disputes(outcomes, baseline, candidate, with_votes)
    outcomes = [
        with_drift(outcome, fillings[outcome.clause.rule.metric][0], context.baseline, settings)
        for outcome in outcomes
    ]
    if settings.is_paired and context.baseline == "fresh":
        outcomes = [with_replies_of_one_age(o, paired.runs, context.check) for o in outcomes]
    outcomes += [*blind_rules(outcomes, paired), *swayed_judges(outcomes, paired)]
    outcomes = [with_earlier_breaches(outcome, context.breaches) for outcome in outcomes]
    outcomes = [each for o in outcomes for each in with_distrust(o, context.distrusted)]
    doubts = [
        *crashes(paired.sheets[CANDIDATE]),
        *unruled_crashes(paired, rules.values()),
        *more_outages(paired, ran_together=context.baseline == "fresh"),
        *context.doubts,
    ]
    outcomes += doubted(clauses, doubts)
    reviewer = Reviewer(context.reviews, candidate, decide_clause, deterministic=deterministic)
    open = [each for outcome in outcomes for each in reviewer.with_approvals(outcome)]
    invalidate(open, paired)
    outcomes = list(map(reviewer.with_rejections, open))

    results = list(map(rule_result, deciding(outcomes)))
    is_over = any(o.verdict is Verdict.BLOCK and not o.may_be_lifted for o in outcomes)
    if is_over and any(outcome.is_deepening for outcome in outcomes):
        # Those trials are not worth their cost now, so the other rules go by what there is.
        first_method = context._replace(method=1)
        ruling = decide(
            baseline, candidate, rules, first_method, deterministic=deterministic, rerun=rerun
        )
        if ruling.verdict is Verdict.BLOCK and not ruling.wanted:
            return ruling
    # What may end in a block comes first, since it is cheaper.
    wanted = [o.wanted for o in outcomes if o.wanted and not o.is_deepening]
    wanted = (wanted or [o.wanted for o in outcomes]) if rerun and not is_over else []
    verdict = Verdict.worst(result.verdict for result in results)
    return Ruling(
        verdict, results, paired, frozenset().union(*wanted), open, fillings, deterministic
    )


def _outcomes(
    clauses: Sequence[Clause], paired: Paired, settings: Settings
) -> tuple[list[Outcome], dict[str, list[Evidence]]]:
    """One for each clause, from the trials alone, and the evidence on each metric."""
    scored = paired.runs[BASELINE].manifest.metrics
    findings: dict[Clause, Finding] = {}
    fillings: dict[str, list[Evidence]] = {}
    for name in dict.fromkeys([*scored, *(clause.rule.metric for clause in clauses)]):
        own = [clause for clause in clauses if clause.rule.metric == name]
        fillings[name], found = decide_clauses(own, paired.metrics[name], settings)
        findings |= found
    return [Outcome.of(clause, findings[clause]) for clause in clauses], fillings


def _within(pairs: Pairs, rule: Rule) -> Mapping[str, object]:
    is_floor = not rule.tolerance and rule.require != "no_regression"
    if not is_floor:
        return pairs.first_pass
    own = pairs.sides[CANDIDATE].first_pass
    return own | pairs.dropped if pairs.dropped else own
