"""What keeps a rule from passing, or from deciding alone, whatever its own trials say."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from samecase.compare.readings import BASELINE, CANDIDATE, Paired, Sheet
from samecase.errors import count, some
from samecase.gate.evidence import Clause, Extent, Finding
from samecase.gate.outcomes import Outcome
from samecase.model import Doubt, Rule, Trial, Verdict
from samecase.stats.flips import at_least

_TOLERATED_BASELINE_CRASHES = 0.2
_NOTABLE_SHARE, _BY_CHANCE = 0.02, 0.002


def with_earlier_breaches(outcome: Outcome, breaches: Mapping[str, Mapping[str, str]]) -> Outcome:
    """A failure under `always` is not undone by a luckier run of the same agent."""
    clause = outcome.clause
    runs = breaches.get(clause.rule.metric, {}) if clause.requirement == "always" else {}
    is_failed = outcome.kind == "always" and bool(outcome.cases)
    failed = set(outcome.cases) if is_failed else set()
    if not runs or not (earlier := [id for id in clause.cases if id in runs and id not in failed]):
        return outcome
    where = some([f"{id} in run {runs[id]}" for id in earlier], 3)
    lead = outcome.reason if is_failed else f"{clause.rule.metric} must always pass"
    reason = f"{lead}. This same agent failed earlier on {where}, and that still counts"
    cases = [*outcome.cases, *earlier] if is_failed else earlier
    return Outcome.of(clause, Finding(Verdict.BLOCK, reason, cases))


def with_distrust(outcome: Outcome, distrusted: Mapping[str, str]) -> list[Outcome]:
    """What a judge that is not trusted says is for a person to confirm, even a pass."""
    clause = outcome.clause
    why = distrusted.get(clause.rule.metric)
    if why is None or clause.rule.on_fail == "warn" or outcome.verdict is Verdict.INVALID:
        return [outcome]
    lead = f"{why}, so a person must decide"
    doubt = Outcome(
        clause=clause, kind="distrusted", verdict=Verdict.REVIEW, reason=lead, extent=Extent()
    )
    says = f"it says {outcome.verdict}: {outcome.reason}"
    if outcome.verdict is Verdict.PASS:
        return [replace(doubt, reason=f"{lead}; {says}")]
    return [doubt, replace(outcome, verdict=Verdict.REVIEW, reason=says)]


def crashes(candidate: Sheet) -> Iterator[Doubt]:
    """A crash of the interpreter would end a whole server, so no tolerance covers it."""
    if present := [trial for trial in candidate.with_reruns if trial.crash]:
        at_fault = [trial for trial in present if trial.status == "task_error"]
        cases = list(dict.fromkeys(trial.case_id for trial in at_fault or present))
        during = "on" if at_fault else "while it ran"
        reason = (
            f"the candidate crashed {during} {some(cases, 3)}: {(at_fault or present)[0].crash}"
        )
        yield Doubt("crash", reason, cases)


def more_outages(paired: Paired, *, ran_together: bool) -> Iterator[Doubt]:
    """Retries would hide a candidate that causes its own outages, as by a stream that crashes."""
    if not (ran_together or paired.runs[CANDIDATE].manifest.variant.is_remote):
        return
    before, after = (list(filter(_was_live, sheet.with_reruns)) for sheet in paired.sheets)
    old, new = ([trial for trial in side if trial.outages] for side in (before, after))
    if _is_more_often(len(old), len(before), len(new), len(after)):
        yield Doubt(
            "outages",
            f"an attempt broke off in {len(new):,} of {count(len(after), 'trial')} of the "
            f"candidate, and in {len(old):,} of {len(before):,} of the baseline. Retries hide that "
            f"from the scores, and the candidate may be the cause. See {new[0].case_id}",
        )


def unruled_crashes(paired: Paired, rules: Iterable[Rule]) -> Iterator[Doubt]:
    """A crash gets the worst score, which means nothing to rules on latency or cost alone."""
    if not all(paired.metrics[rule.metric].metric.is_measure for rule in rules):
        return
    before, after = (sheet.first_pass for sheet in paired.sheets)
    old, new = ([t for t in side if t.status == "task_error"] for side in (before, after))
    if not (before and after):
        return
    is_plain = len(new) / len(after) - len(old) / len(before) > _TOLERATED_BASELINE_CRASHES
    if is_plain or _is_more_often(len(old), len(before), len(new), len(after)):
        yield Doubt(
            "unruled crashes",
            f"the candidate failed in {len(new):,} of {count(len(after), 'trial')} "
            f"({new[0].error}), and no rule is about an evaluator. Add one",
        )


def _was_live(trial: Trial) -> bool:
    """One whose model replies were all reused could not have met an outage."""
    requests = trial.requests
    return bool(trial.outages) or not requests.reused or requests.reused < len(requests.origins)


def _is_more_often(old: int, old_trials: int, new: int, new_trials: int) -> bool:
    if not (new and old_trials) or new / new_trials - old / old_trials < _NOTABLE_SHARE:
        return False
    return at_least(new, old + new, new_trials / (old_trials + new_trials)) <= _BY_CHANCE


def doubted(clauses: Iterable[Clause], doubts: Sequence[Doubt]) -> Iterator[Outcome]:
    """Each doubt on each rule, so that no report of single rules can miss it."""
    unsliced = {clause.name: clause for clause in clauses if not clause.slice}
    for clause in unsliced.values():
        is_warning = clause.rule.on_fail == "warn"
        for doubt in doubts:
            yield Outcome(
                clause=clause,
                kind=doubt.kind,
                verdict=Verdict.PASS if is_warning else Verdict.REVIEW,
                reason=doubt.reason,
                cases=doubt.cases,
                extent=None if doubt.cases else Extent(),
                warning=is_warning,
            )


def invalidate(outcomes: Iterable[Outcome], paired: Paired) -> None:
    """If the evaluation itself failed, only a block stands."""
    unfinished = _unfinished(*paired.sheets)
    crashing = _crashing(paired.sheets[BASELINE])
    for outcome in outcomes:
        fault = unfinished or (outcome.clause.is_against_baseline and crashing)
        if fault and outcome.verdict is not Verdict.BLOCK:
            outcome.verdict, outcome.reason = Verdict.INVALID, fault
            outcome.wanted, outcome.reviews = frozenset(), []
            outcome.warning = outcome.overridden = False


def _unfinished(*sheets: Sheet) -> str | None:
    planned = sum(sheet.run.planned for sheet in sheets)
    done = sum(len(sheet.first_pass) for sheet in sheets)
    if done == planned:
        return None
    return f"the first pass is unfinished: {done:,} of {planned:,} trials ran"


def _crashing(sheet: Sheet) -> str | None:
    """If both sides crash, as with an unset secret, that does not count as equal results."""
    baseline = sheet.run
    crashes = [trial for trial in sheet.first_pass if trial.status == "task_error"]
    if len(crashes) <= _TOLERATED_BASELINE_CRASHES * baseline.planned:
        return None
    return (
        f"the baseline crashed in {len(crashes):,} of {count(baseline.planned, 'trial')}, so there "
        f"is nothing to compare with ({crashes[0].error})"
    )
