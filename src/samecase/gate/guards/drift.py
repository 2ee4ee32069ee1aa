"""The baseline's reruns contradict its first pass: something outside both sides has changed.

The procedures take a case that fails in the reruns of both sides for noise. This looks at the
clauses whose verdict rests on that.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES, SideIndex, known
from samecase.errors import count, some
from samecase.gate.context import Facts, Origin
from samecase.gate.evidence import Clause, Evidence, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.figures import measure_harm
from samecase.gate.rules import DEFAULT_TOLERANCE
from samecase.model import Run, Verdict
from samecase.model.scores import PAIRWISE
from samecase.stats.flips import at_least
from samecase.stats.power import MARGIN
from samecase.stats.samples import rise, shuffled_error, z_for

_PAIRS_TO_CONFIRM = (4, 8, 16)
# One pass against 32 trials reaches this if at most one of them passes.
_CONTRADICTION = 3.7
_FALSE_ALARMS = 0.005
_TOO_MANY_FOR_LUCK = 3
_PROBED_CASES, _PROBING_PAIRS = 10, 2


def changed_baseline(findings: list[Finding], facts: Facts) -> list[Finding]:
    origin, settings = facts.context.baseline, facts.settings
    return [
        _with_drift(finding, facts.evidence[finding.clause.rule.metric][0], origin, settings)
        for finding in findings
    ]


def old_replies(findings: list[Finding], facts: Facts) -> list[Finding]:
    """An old reply and a new one may differ only because the provider has changed in between."""
    if not facts.settings.is_paired or facts.context.baseline != "fresh":
        return findings
    return [_with_replies_of_one_age(f, facts.paired.runs, facts.context.check) for f in findings]


def _with_drift(
    finding: Finding, evidence: Evidence, origin: Origin, settings: Settings
) -> Finding:
    clause = finding.clause
    # Stored latencies come from another machine, so new ones may well differ.
    applies = clause.is_against_baseline and not evidence.metric.is_time
    # A comparer's scores depend on the other side, so the baseline has none of its own to lose.
    # A pairwise judge still shows what the candidate has lost against the stored outputs.
    applies = applies and (not evidence.metric.compares or evidence.metric.use == PAIRWISE)
    if not applies or settings.deterministic or finding.kind == "missing":
        return finding
    drift = _Drift(clause, evidence, origin, settings)
    if evidence.metric.use == PAIRWISE:
        is_pass = finding.verdict is Verdict.PASS and not finding.warning
        return (drift.behind_ties() if is_pass and origin != "fresh" else None) or finding
    if finding.wanted:
        return finding if origin == "fresh" else drift.so_far() or finding
    if finding.verdict is Verdict.PASS and not finding.warning:
        return drift.behind_pass() or finding
    return finding if origin == "fresh" else drift.behind_failure(finding)


class _Drift:
    def __init__(
        self, clause: Clause, evidence: Evidence, origin: Origin, settings: Settings
    ) -> None:
        self._clause, self._evidence = clause, evidence
        self._origin, self._settings = origin, settings
        self._pairs, self._metric = evidence.pairs, evidence.metric

    def so_far(self) -> Finding | None:
        """Further trials of every case would only mix new results with the stored ones."""
        rerun = list(filter(self._has_reruns, self._clause.cases))
        return self.behind_pass() if self._explains_the_loss(rerun) else None

    def behind_pass(self) -> Finding | None:
        rerun = [id for id in self._clause.cases if self._has_reruns(id)]
        if rerun and self._origin != "fresh" and self._has_fallen_as_a_whole():
            return self._found([id for id in rerun if self._loss(BASELINE, id) > MARGIN])
        suspects = list(filter(self._may_be_contradicted, rerun))
        if not suspects or not self._would_fail_with(suspects):
            return None
        if self._origin == "fresh" and self._may_have_been_lucky(suspects, rerun):
            return None
        for pairs in _PAIRS_TO_CONFIRM:
            if wanted := self._absent(suspects, pairs):
                return self._unsettled(suspects, wanted)
        return self._found(suspects)

    def behind_ties(self) -> Finding | None:
        """The candidate lost to the stored outputs, and only ties with the baseline's new ones."""
        losses = {id: self._first_loss(id) for id in self._clause.cases if id in self._pairs.means}
        lost = [id for id, loss in losses.items() if loss > MARGIN]
        decided = sum(abs(loss) > MARGIN for loss in losses.values())
        is_real = at_least(len(lost), decided, 0.5) <= _FALSE_ALARMS
        has_recovered = lost and all(map(self._has_reruns, lost))
        if is_real and has_recovered and self._would_fail_on_the_first_pass(losses.values()):
            return self._found(lost)
        return None

    def _would_fail_on_the_first_pass(self, losses: Iterable[float]) -> bool:
        tolerance = self._clause.rule.tolerance
        return fmean(losses) > (tolerance.amount if tolerance else 0) + MARGIN

    def behind_failure(self, finding: Finding) -> Finding:
        """Before the candidate is blamed for a loss against stored scores, both sides run now."""
        if any(self._evidence.labels.get(id) == "regressed" for id in finding.cases):
            return finding
        probed = [id for id in finding.cases if id in self._pairs.means][:_PROBED_CASES]
        if wanted := self._absent(probed, _PROBING_PAIRS):
            is_coming = self._settings.rerun
            return replace(finding, wanted=wanted, may_be_lifted=True) if is_coming else finding
        probed = list(filter(self._has_reruns, probed))
        if not self._explains_the_loss(probed):
            return finding
        drifted = [id for id in probed if self._loss(BASELINE, id) > MARGIN]
        found = self._found(drifted, finding.cases)
        return replace(found, reason=f"{found.reason}. Against those scores, {finding.reason}")

    def _may_have_been_lucky(self, suspects: Sequence[str], rerun: Sequence[str]) -> bool:
        """A hard case sometimes passes at first. A lost key would fail the others too."""
        reruns = (
            value for id in rerun if id not in suspects for value in self._reruns(BASELINE, id)
        )
        return len(suspects) < _TOO_MANY_FOR_LUCK and self._metric.best in reruns

    def _explains_the_loss(self, ids: Sequence[str]) -> bool:
        """Whether the baseline's reruns have lost much of what the candidate seemed to."""
        before, after = (sum(self._loss(side, id) for id in ids) for side in SIDES)
        at_first = sum(map(self._first_loss, ids))
        return before > MARGIN and before >= max(after, at_first / 2) / 2

    def _has_reruns(self, id: str) -> bool:
        trials = self._pairs.runs[BASELINE].trials.get(id, ())
        if len(trials) <= self._evidence.repeats(BASELINE, id) or id not in self._pairs.means:
            return False
        return all(self._reruns(side, id) for side in SIDES)

    def _reruns(self, side: SideIndex, id: str) -> list[float]:
        trials, first = self._pairs.runs[side].trials.get(id, {}), self._evidence.repeats(side, id)
        return known(self._pairs.value(side, trial) for n, trial in trials.items() if n >= first)

    def _loss(self, side: SideIndex, id: str) -> float:
        """Of one side's reruns, against the baseline's first pass."""
        return self._metric.harm(fmean(self._reruns(side, id)) - self._pairs.means[id][BASELINE])

    def _first_loss(self, id: str) -> float:
        before, after = self._pairs.means[id]
        return self._metric.harm(after - before)

    def _may_be_contradicted(self, id: str) -> bool:
        """Whether it will be, if the trials still to come are as bad as the worst so far."""
        harm = self._metric.harm
        is_screened = self._clause.requirement == "no_regression" and not self._settings.is_paired
        if self._origin == "fresh" and not is_screened and self._first_loss(id) <= 0:
            return False  # Its reruns hide no loss.
        first = known(self._pairs.first_pass[id][BASELINE])
        scale = abs(fmean(first)) if self._metric.is_measure else self._metric.width
        if min(self._loss(side, id) for side in SIDES) <= DEFAULT_TOLERANCE * scale:
            return False
        reruns = self._reruns(BASELINE, id) + self._reruns(CANDIDATE, id)
        reruns += [max(reruns, key=harm)] * (2 * _PAIRS_TO_CONFIRM[-1] - len(reruns))
        return harm(rise(first, reruns)) >= _CONTRADICTION

    def _would_fail_with(self, drifted: Sequence[str]) -> bool:
        """Whether the clause would fail if these cases counted as the candidate's losses."""
        if self._clause.requirement == "no_regression":
            return True
        before, after = [], []
        for id in filter(self._pairs.means.__contains__, self._clause.cases):
            old, new = self._pairs.means[id]
            label = self._evidence.labels.get(id)
            is_loss = label in ("regressed", "unconfirmed") and self._first_loss(id) > 0
            if id in drifted:
                new = fmean(self._reruns(CANDIDATE, id))
            before.append(old)
            after.append(new if id in drifted or is_loss or label == "fixed" else old)
        measured = measure_harm(self._clause, self._metric, before, after)
        return measured is not None and measured[0].size > measured[1] + MARGIN

    def _has_fallen_as_a_whole(self) -> bool:
        """Whether the first passes differ by more than both the tolerance and noise."""
        clause, pairs, metric = self._clause, self._pairs, self._metric
        ids = [id for id in clause.cases if id in pairs.means]
        level = _FALSE_ALARMS / self._settings.clauses
        if clause.requirement == "tolerance":
            before, after = zip(*(pairs.means[id] for id in ids), strict=True)
            measured = measure_harm(clause, metric, before, after)
            if not measured or measured[0].size <= measured[1] + MARGIN:
                return False
            if not pairs.is_binary:
                return measured[0].size > measured[0].margin(1 - level)
        errors = [shuffled_error(*map(known, pairs.first_pass[id])) for id in ids]
        return sum(map(self._first_loss, ids)) > z_for(level) * math.hypot(*errors) + MARGIN

    def _absent(self, ids: Iterable[str], pairs: int) -> frozenset[Want]:
        evidence = self._evidence
        return frozenset(
            want
            for id in ids
            for side in SIDES
            for first in [evidence.repeats(side, id)]
            for want in evidence.absent(side, id, range(first, first + pairs))
        )

    def _unsettled(self, suspects: list[str], wanted: frozenset[Want]) -> Finding | None:
        if self._origin == "fresh" and not self._settings.rerun:
            return None
        reason = (
            f"the baseline itself may have changed: {some(suspects, 3)} did better in its first "
            "pass than in every rerun of both sides"
        )
        return self._finding(Verdict.REVIEW, reason, suspects, wanted)

    def _found(self, drifted: list[str], cases: Sequence[str] = ()) -> Finding:
        self._evidence.labels |= dict.fromkeys(drifted, "drifted")
        which = "first" if self._origin == "fresh" else self._origin
        reason = (
            f"the baseline itself has changed: in new trials, it does worse than its {which} "
            f"scores on {count(len(drifted), 'case')} ({some(drifted)}). The cause is outside both "
            "sides, as with a change of the provider's model or a key that is not set"
        )
        verdict = Verdict.BLOCK if self._origin == "approved" else Verdict.REVIEW
        return self._finding(verdict, reason, list(dict.fromkeys([*drifted, *cases])))

    def _finding(
        self, verdict: Verdict, reason: str, cases: list[str], wanted: frozenset[Want] = frozenset()
    ) -> Finding:
        return Finding(self._clause, verdict, reason, cases, wanted, kind="drift").under_its_rule()


def _with_replies_of_one_age(finding: Finding, runs: Sequence[Run], check: str | None) -> Finding:
    """Before a block, it wants the trials with the old replies again."""
    if finding.verdict is not Verdict.BLOCK or not finding.clause.is_against_baseline:
        return finding
    if not (wanted := frozenset(w for id in finding.cases for w in _stale(runs, id, check))):
        return finding
    reason = f"{finding.reason}. But that compares stored model replies with newer ones"
    return replace(finding, verdict=Verdict.REVIEW, reason=reason, wanted=wanted)


def _stale(runs: Sequence[Run], case_id: str, check: str | None) -> Iterator[Want]:
    trials = [run.trials.get(case_id, {}) for run in runs]
    for number in trials[BASELINE].keys() & trials[CANDIDATE].keys():
        before, after = (side[number].requests.origins.items() for side in trials)
        own = [{origin for _, origin in sent} for sent in (before - after, after - before)]
        if all(own) and len(own[BASELINE] | own[CANDIDATE]) > 1:
            yield from (Want(side, case_id, number) for side in SIDES if own[side] != {check})
