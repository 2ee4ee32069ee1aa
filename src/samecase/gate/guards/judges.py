"""Judges that cannot decide alone: they disagree, follow the order, or are not calibrated."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace

from samecase.compare.outputs import preferences
from samecase.compare.readings import Paired
from samecase.content import same
from samecase.errors import count, some
from samecase.gate.context import Facts
from samecase.gate.evidence import Extent
from samecase.gate.findings import Finding
from samecase.model import Metric, Run, Score, Verdict
from samecase.model.scores import PAIRWISE

_OFTEN = 0.3


def disagreeing(findings: list[Finding], facts: Facts) -> list[Finding]:
    """A verdict stands only if it holds whichever of the judges was right."""
    baseline, candidate = facts.paired.runs
    if not (cases := disputed(baseline, candidate)):
        return findings

    def if_the_votes_went(*, for_the_candidate: bool) -> list[Finding]:
        before = _voted(baseline, kindly=not for_the_candidate)
        after = _voted(candidate, kindly=for_the_candidate)
        return facts.findings_with(Paired(before, after), facts.clauses)

    def weighed(finding: Finding, harsh: Finding, kind: Finding) -> Finding:
        if harsh.verdict is kind.verdict or finding.verdict is Verdict.INVALID:
            return finding
        own = cases[finding.clause.rule.metric]
        turning = [id for id in own if id in harsh.cases] or own
        return replace(
            finding,
            kind="disputed",
            verdict=Verdict.REVIEW,
            cases=list(dict.fromkeys([*turning, *kind.cases])),
            extent=None,
            reason=f"the judges disagree on {count(len(turning), 'case')} ({some(turning, 3)}), "
            "and the verdict turns on who is right",
            examples="",
            quoted=(),
        )

    harshest = if_the_votes_went(for_the_candidate=False)
    kindest = if_the_votes_went(for_the_candidate=True)
    return list(map(weighed, findings, harshest, kindest))


def disputed(*runs: Run) -> dict[str, list[str]]:
    """For each metric, the cases on which its judges disagree."""
    found: dict[str, dict[str, None]] = {}
    for run in runs:
        judges = [name for name, metric in run.manifest.metrics.items() if metric.use == "judge"]
        for trial in run.all_trials() if judges else ():
            for name in judges:
                if (score := trial.scores.get(name)) and score.is_disputed:
                    found.setdefault(name, {})[trial.case_id] = None
    return {name: list(cases) for name, cases in found.items()}


def _voted(run: Run, *, kindly: bool) -> Run:
    def extreme(score: Score, metric: Metric) -> Score:
        ranked = sorted(score.votes, key=metric.harm)
        return Score(ranked[0 if kindly else -1]) if score.is_disputed else score

    voted, metrics = replace(run, trials={}), run.manifest.metrics
    for trial in map(copy, run.all_trials()):
        trial.scores = {name: extreme(score, metrics[name]) for name, score in trial.scores.items()}
        voted.add(trial)
    return voted


def swayed_by_order(findings: list[Finding], facts: Facts) -> list[Finding]:
    """Orders that disagree count as a tie, so a judge that follows the order sees no loss."""
    swayed = []
    for clause in facts.whole_clauses:
        pairs = facts.paired.metrics[clause.rule.metric]
        if pairs.metric.use != PAIRWISE:
            continue
        seen = preferences(pairs)
        tolerance = clause.rule.tolerance.amount if clause.rule.tolerance else 0
        could_matter = seen.swayed + seen.losses - seen.wins > tolerance * len(clause.cases)
        if seen.swayed > _OFTEN * seen.asked and could_matter:
            reason = (
                f"the order of the two answers changed the judge's verdict in {seen.swayed:,} of "
                f"{count(seen.asked, 'pair')}, so its ties prove nothing. Use a stronger model "
                "or a clearer rubric"
            )
            swayed.append(Finding(clause, Verdict.REVIEW, reason, extent=Extent(), kind="swayed"))
    return [*findings, *(finding.under_its_rule() for finding in swayed)]


def distrusted(findings: list[Finding], facts: Facts) -> list[Finding]:
    """What a judge that is not trusted says is for a person to confirm, even a pass."""
    reasons = facts.context.distrusted
    return [
        each
        for finding in findings
        for each in _to_confirm(finding, reasons if reasons and _has_a_say(finding, facts) else {})
    ]


def _has_a_say(finding: Finding, facts: Facts) -> bool:
    """On two equal outputs, even a poor judge finds no loss that a good one would."""
    pairs = facts.paired.metrics[finding.clause.rule.metric]
    if finding.verdict is not Verdict.PASS or not finding.clause.is_against_baseline:
        return True
    if facts.context.same_version == "wholly":
        return False
    if pairs.metric.use == PAIRWISE:
        return preferences(pairs).asked > 0
    before, after = (index.first_pass for index in facts.paired.indexes)
    if pairs.metric.reads_trace or len(before) != len(after) or pairs.runs[0].is_file:
        return True
    outputs = ([trial.judged_by(pairs.metric) for trial in side] for side in (before, after))
    return not (all(map(pairs.runs[0].has_output, before)) and same(*outputs))


def _to_confirm(finding: Finding, distrusted: Mapping[str, str]) -> Iterator[Finding]:
    clause = finding.clause
    why = distrusted.get(clause.rule.metric)
    if why is None or clause.rule.on_fail == "warn" or finding.verdict is Verdict.INVALID:
        yield finding
        return
    lead, says = f"{why}, so a person must decide", f"it says {finding.verdict}: {finding.reason}"
    doubt = Finding(clause, Verdict.REVIEW, lead, extent=Extent(), kind="distrusted")
    if finding.verdict is Verdict.PASS:
        yield replace(doubt, reason=f"{lead}; {says}", quoted=finding.quoted)
    else:
        yield from (doubt, replace(finding, verdict=Verdict.REVIEW, reason=says))
