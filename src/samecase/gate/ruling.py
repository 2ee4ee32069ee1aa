"""From the procedures' findings to a verdict: missing scores, `on_fail`, `on_error`, precedence."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Pairs, Sheet
from samecase.content import as_json
from samecase.errors import count, some
from samecase.gate.binary import decide_binary
from samecase.gate.evidence import Clause, Evidence, Finding, Settings, Want
from samecase.gate.flips import Flip, list_flips
from samecase.gate.floors import decide_always, decide_limit
from samecase.gate.high_risk import decide_no_regression
from samecase.gate.numeric import decide_numeric
from samecase.gate.population import generalize
from samecase.gate.rules import clauses_of
from samecase.model import Result, Review, Rule, Run, Slice, Verdict

_TOLERATED_BASELINE_CRASHES = 0.2


class RuleResult(Result):
    """One rule on one slice."""

    rule: str
    metric: str
    slice: Slice
    verdict: Verdict
    cases: list[str]
    """The cases behind a verdict other than pass, the clearest first."""
    reason: str
    warning: bool = False
    """The rule did not hold, and passes because it has `on_fail = "warn"`."""
    undecided: bool = False
    """More trials could have decided it."""
    reviews: list[Review] = []
    """The decisions of people that gave it its verdict."""
    overridden: bool = False
    """It failed, and a person let it pass."""

    @property
    def label(self) -> str:
        """The verdict as reports give it, where a warning must not look like a plain pass."""
        return "warn" if self.warning else self.verdict.value


@dataclass
class Ruling:
    verdict: Verdict
    rules: list[RuleResult]
    paired: Paired
    wanted: frozenset[Want]
    """The trials to run before asking again. Empty once more would change nothing."""
    _fillings: Mapping[str, Sequence[Evidence]]
    _deterministic: bool

    @cached_property
    def flips(self) -> list[Flip]:
        return [
            flip
            for fillings in self._fillings.values()
            if fillings[0].pairs.is_binary
            for flip in list_flips(fillings, deterministic=self._deterministic)
        ]


def decide(
    baseline: Run,
    candidate: Run,
    rules: Mapping[str, Rule],
    *,
    deterministic: bool = False,
    rerun: bool = False,
) -> Ruling:
    """Applies valid rules to aligned runs. `rerun` says that wanted trials are to be supplied."""
    paired = Paired(baseline, candidate)
    used = dict.fromkeys([*baseline.manifest.metrics, *(rule.metric for rule in rules.values())])
    pairs = paired.metrics
    clauses = [
        clause
        for name, rule in rules.items()
        for clause in clauses_of(name, rule, baseline.dataset, _within(pairs[rule.metric], rule))
    ]
    settings = Settings(deterministic, rerun and not deterministic, len(clauses))

    findings: dict[Clause, Finding] = {}
    fillings: dict[str, list[Evidence]] = {}
    for name in used:
        group = [clause for clause in clauses if clause.rule.metric == name]
        fillings[name], bounded = _decide_bounded(group, pairs[name], settings)
        findings |= bounded

    unfinished = _unfinished(*paired.sheets)
    crashing = _crashing(paired.sheets[BASELINE])
    results: dict[tuple[str, str], list[RuleResult]] = defaultdict(list)
    wanted: set[Want] = set()
    for clause in clauses:
        finding = findings[clause]
        result = _apply_policy(clause, finding)
        against_baseline = clause.condition in ("no_regression", "tolerance")
        if result.verdict is not Verdict.BLOCK:
            if fault := unfinished or (against_baseline and crashing):
                result.verdict, result.reason, result.warning = Verdict.INVALID, fault, False
            else:
                wanted |= finding.wanted
        results[clause.name, as_json(clause.slice)].append(result)

    merged = [min(each, key=lambda r: (r.verdict.rank, not r.warning)) for each in results.values()]
    verdict = Verdict.worst(result.verdict for result in merged)
    if verdict is Verdict.BLOCK or not settings.rerun:
        wanted.clear()
    return Ruling(verdict, merged, paired, frozenset(wanted), fillings, deterministic)


def _within(pairs: Pairs, rule: Rule) -> Mapping[str, object]:
    is_floor = not rule.tolerance and rule.require != "no_regression"
    return pairs.sides[CANDIDATE].first_pass if is_floor else pairs.first_pass


def _decide(clauses: list[Clause], evidence: Evidence, settings: Settings) -> dict[Clause, Finding]:
    findings: dict[Clause, Finding] = {}
    binary = []
    for clause in clauses:
        if not clause.cases:
            findings[clause] = Finding(Verdict.INVALID, "it applies to none of these cases")
        elif clause.condition == "always":
            findings[clause] = decide_always(clause, evidence)
        elif clause.condition == "limit":
            findings[clause] = decide_limit(clause, evidence)
        elif clause.condition == "no_regression":
            findings[clause] = decide_no_regression(clause, evidence, settings)
        elif evidence.pairs.is_binary and clause.rule.stat == "mean":
            binary.append(clause)
        else:
            findings[clause] = decide_numeric(clause, evidence, settings)
    findings |= decide_binary(binary, evidence, settings)
    return {
        clause: generalize(found, clause, evidence) if clause.condition == "tolerance" else found
        for clause, found in findings.items()
    }


def _decide_bounded(
    clauses: list[Clause], pairs: Pairs, settings: Settings
) -> tuple[list[Evidence], dict[Clause, Finding]]:
    """A verdict stands only if it holds whatever the missing scores would have been."""
    worst = Evidence(pairs, "worst")
    at_worst = _decide(clauses, worst, settings)
    if not worst.filled:
        return [worst], at_worst
    best = Evidence(pairs, "best")
    at_best = _decide(clauses, best, settings)
    findings = {}
    for clause in clauses:
        low, high = at_worst[clause], at_best[clause]
        wanted = low.wanted | high.wanted
        missing = [id for id in clause.cases if id in worst.filled or id in best.filled]
        if low.verdict is not high.verdict or (low.verdict is Verdict.INVALID and not low.reason):
            reason = _explain_missing(pairs, missing)
            findings[clause] = Finding(Verdict.INVALID, reason, missing, wanted)
        elif missing and low.verdict is not Verdict.INVALID:
            # Quote the filling that is least favourable to the verdict given.
            found = low if low.verdict is Verdict.PASS else high
            bound = "worst" if found is low else "best"
            caveat = f"with the missing scores of {count(len(missing), 'case')} at their {bound}"
            findings[clause] = found._replace(reason=f"{found.reason} ({caveat})", wanted=wanted)
        else:
            findings[clause] = low._replace(wanted=wanted)
    return [worst, best], findings


def _explain_missing(pairs: Pairs, missing: Sequence[str]) -> str:
    name = pairs.metric.name
    where = f"{count(len(missing), 'case')} ({some(missing, 3)})"
    if not pairs.metric.is_measure:
        return f"{name} is missing for {where}, and the verdict depends on what it would have been"
    remedy = {
        "cost": "It takes a traced model call, and a price: add an unknown one under [prices]",
        "tokens": "It takes a traced model call that reports its tokens",
    }
    hint = f". {remedy[name]}" if name in remedy and not pairs.runs[CANDIDATE].is_file else ""
    return f"{name} is unknown for {where}{hint}"


def _apply_policy(clause: Clause, finding: Finding) -> RuleResult:
    rule = clause.rule
    result = RuleResult(
        rule=clause.name,
        metric=rule.metric,
        slice=clause.slice,
        verdict=finding.verdict,
        cases=list(finding.cases),
        reason=finding.reason,
        undecided=bool(finding.wanted) and finding.verdict is not Verdict.BLOCK,
    )
    if finding.verdict is Verdict.INVALID:
        result.verdict = Verdict(rule.on_error)
    elif finding.verdict is not Verdict.PASS and rule.on_fail == "warn":
        result.verdict, result.warning = Verdict.PASS, True
    elif finding.verdict is Verdict.BLOCK:
        result.verdict = Verdict(rule.on_fail)
    return result


def _unfinished(*sheets: Sheet) -> str | None:
    planned = sum(sheet.run.planned for sheet in sheets)
    done = sum(len(sheet.first_pass) for sheet in sheets)
    if done == planned:
        return None
    return f"the first pass is unfinished: {done:,} of {planned:,} trials ran"


def _crashing(sheet: Sheet) -> str | None:
    """Crashing on both sides is no tie: an unset secret does that."""
    baseline = sheet.run
    crashes = [trial for trial in sheet.first_pass if trial.status == "task_error"]
    if len(crashes) <= _TOLERATED_BASELINE_CRASHES * baseline.planned:
        return None
    return (
        f"the baseline crashed in {len(crashes):,} of {count(baseline.planned, 'trial')}, so it "
        f"is nothing to compare with ({crashes[0].error})"
    )
