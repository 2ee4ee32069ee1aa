"""Failures that the scores do not show: earlier ones, crashes, outages, and a failed evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from samecase.compare.readings import BASELINE, CANDIDATE, RunIndex
from samecase.errors import count, some
from samecase.gate.context import Facts
from samecase.gate.evidence import Extent
from samecase.gate.findings import Finding
from samecase.model import Trial, Verdict
from samecase.stats.flips import at_least

_TOLERATED_BASELINE_CRASHES = 0.2
_NOTABLE_SHARE, _BY_CHANCE = 0.02, 0.002


def earlier_breaches(findings: list[Finding], facts: Facts) -> list[Finding]:
    """A failure under `always` is not undone by a luckier run of the same agent."""
    return [_with_breaches(finding, facts.context.breaches) for finding in findings]


def _with_breaches(finding: Finding, breaches: Mapping[str, Mapping[str, str]]) -> Finding:
    clause = finding.clause
    runs = breaches.get(clause.rule.metric, {}) if clause.requirement == "always" else {}
    is_failed = finding.kind == "always" and bool(finding.cases)
    failed = set(finding.cases) if is_failed else set()
    if not runs or not (earlier := [id for id in clause.cases if id in runs and id not in failed]):
        return finding
    where = some([f"{id} in run {runs[id]}" for id in earlier], 3)
    lead = finding.reason if is_failed else f"{clause.rule.metric} must always pass"
    reason = f"{lead}. This same agent failed earlier on {where}, and that still counts"
    cases = [*finding.cases, *earlier] if is_failed else earlier
    return Finding(clause, Verdict.BLOCK, reason, cases).under_its_rule()


def crashed_process(findings: list[Finding], facts: Facts) -> list[Finding]:
    """A crash of the interpreter would end a whole server, so no tolerance covers it."""
    if not (present := [t for t in facts.paired.indexes[CANDIDATE].with_reruns if t.crash]):
        return findings
    at_fault = [trial for trial in present if trial.status == "task_error"]
    cases = list(dict.fromkeys(trial.case_id for trial in at_fault or present))
    during = "on" if at_fault else "while it ran"
    reason = f"the candidate crashed {during} {some(cases, 3)}: {(at_fault or present)[0].crash}"
    return findings + _on_every_rule(facts, "crash", reason, cases)


def more_outages(findings: list[Finding], facts: Facts) -> list[Finding]:
    """Retries would hide a candidate that causes its own outages, as by a stream that crashes."""
    paired, ran_together = facts.paired, facts.context.baseline == "fresh"
    if not (ran_together or paired.runs[CANDIDATE].manifest.variant.is_remote):
        return findings
    before, after = (list(filter(_was_live, index.with_reruns)) for index in paired.indexes)
    old, new = ([trial for trial in side if trial.outages] for side in (before, after))
    if not _is_more_often(len(old), len(before), len(new), len(after)):
        return findings
    reason = (
        f"an attempt broke off in {len(new):,} of {count(len(after), 'trial')} of the "
        f"candidate, and in {len(old):,} of {len(before):,} of the baseline. Retries hide that "
        "from the scores, and the candidate may be the cause"
    )
    found = _on_every_rule(facts, "outages", reason)
    return findings + [replace(finding, examples=new[0].case_id) for finding in found]


def no_connection(findings: list[Finding], facts: Facts) -> list[Finding]:
    """The other trials got stored replies meanwhile, so this one failure stands for them all."""
    trials = facts.paired.indexes[CANDIDATE].with_reruns
    lost = (t for t in trials if t.status == "environment_error" and t.requests.has_failed_probe)
    if not (trial := next(lost, None)):
        return findings
    reason = (
        f"the candidate could not connect to its model ({trial.error}). Its other trials got "
        "stored replies, which hide that"
    )
    found = _on_every_rule(facts, "no connection", reason)
    return findings + [replace(finding, examples=trial.case_id) for finding in found]


def _was_live(trial: Trial) -> bool:
    """One whose model replies were all reused could not have met an outage."""
    requests = trial.requests
    is_reused = requests.has_the_tasks and requests.reused >= len(requests.origins)
    return bool(trial.outages) or not is_reused


def _is_more_often(old: int, old_trials: int, new: int, new_trials: int) -> bool:
    if not (new and old_trials) or new / new_trials - old / old_trials < _NOTABLE_SHARE:
        return False
    return at_least(new, old + new, new_trials / (old_trials + new_trials)) <= _BY_CHANCE


def concerns(findings: list[Finding], facts: Facts) -> list[Finding]:
    """What the check could not observe as it should have."""
    return findings + [
        finding
        for concern in facts.context.concerns
        for finding in _on_every_rule(facts, concern.key, concern.reason, concern.cases)
    ]


def _on_every_rule(
    facts: Facts, kind: str, reason: str, cases: Sequence[str] = ()
) -> list[Finding]:
    """A review, so that no report of single rules can miss it."""
    extent = None if cases else Extent()
    return [
        Finding(clause, Verdict.REVIEW, reason, cases, kind=kind, extent=extent).under_its_rule()
        for clause in facts.whole_clauses
    ]


def failed_evaluation(findings: list[Finding], facts: Facts) -> list[Finding]:
    """If the evaluation itself failed, only a block stands."""
    unfinished = _unfinished(*facts.paired.indexes)
    crashing = _crashing(facts.paired.indexes[BASELINE])

    def invalidated(finding: Finding) -> Finding:
        fault = unfinished or (finding.clause.is_against_baseline and crashing)
        if not fault or finding.verdict is Verdict.BLOCK or finding.clause.guard:
            return finding
        return Finding(
            finding.clause,
            Verdict.INVALID,
            fault,
            finding.cases,
            kind=finding.kind,
            advice=finding.advice,
            is_broken=finding.is_broken,
            approved_cases=finding.approved_cases,
        )

    return list(map(invalidated, findings))


def _unfinished(*indexes: RunIndex) -> str | None:
    planned = sum(index.run.planned for index in indexes)
    done = sum(len(index.first_pass) for index in indexes)
    if done == planned:
        return None
    return f"the first pass is unfinished: {done:,} of {planned:,} trials ran"


def _crashing(index: RunIndex) -> str | None:
    """If both sides crash, as with an unset secret, that does not count as equal results."""
    baseline = index.run
    crashes = [trial for trial in index.first_pass if trial.status == "task_error"]
    if len(crashes) <= _TOLERATED_BASELINE_CRASHES * baseline.planned:
        return None
    return (
        f"the baseline crashed in {len(crashes):,} of {count(baseline.planned, 'trial')}, so there "
        f"is nothing to compare with ({crashes[0].error})"
    )
