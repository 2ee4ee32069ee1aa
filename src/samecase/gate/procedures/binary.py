"""Chooses the trials that pick the flipped cases: the first pass, more of them, or new ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from samecase.compare.readings import BASELINE, SIDES
from samecase.gate.evidence import Clause, Evidence, Settings, Want
from samecase.gate.findings import Finding
from samecase.gate.procedures.binary_rounds import FRESH_PAIRS, CaseTrials, Rounds, Scale
from samecase.gate.rules import allowance
from samecase.model import Verdict
from samecase.stats.power import loss_to_catch, trials_to_catch

_RESTART_REPEATS = 4


def decide_binary(
    clauses: Sequence[Clause], evidence: Evidence, settings: Settings
) -> dict[Clause, Finding]:
    """Decides all clauses on one metric together, since they share their reruns."""
    return _Procedure(clauses, evidence, settings).decide()


def leading(clauses: Iterable[Clause]) -> list[Clause]:
    """Those that lie within no other. They get the stated miss rate, which costs more trials."""
    found: dict[Clause, set[str]] = {}
    for clause in sorted(clauses, key=lambda clause: -len(clause.cases)):
        if not any(wider > set(clause.cases) for wider in found.values()):
            found[clause] = set(clause.cases)
    return list(found)


class _Procedure:
    def __init__(self, clauses: Sequence[Clause], evidence: Evidence, settings: Settings) -> None:
        self.clauses, self.evidence, self.settings = clauses, evidence, settings
        self.allowances = {clause: self._allowance(clause) for clause in clauses}
        self._scale = Scale(evidence.metric, settings.is_paired)

    def decide(self) -> dict[Clause, Finding]:
        """First from the first pass alone, which finds an outright break at the lowest cost."""
        depths = {clause: self._depth(clause) for clause in self._leading()}
        deep = [clause for clause, depth in depths.items() if depth > self._repeats(clause)]
        findings = self._from_opening(self.clauses, {}, depths.keys() - deep, screened=deep)
        deep = [c for c in deep if findings[c].verdict is not Verdict.BLOCK]
        deep = [c for c in deep if not (findings[c].wanted and self._absent(c, depths[c]))]
        if wanted := frozenset().union(*(self._absent(c, depths[c]) for c in deep)):
            reason = "each case needs more trials, to show a failure that comes and goes"
            return findings | {
                c: Finding(c, Verdict.REVIEW, reason, wanted=wanted, is_deepening=True)
                for c in deep
            }
        of_cases = {id: depths[c] for c in sorted(deep, key=depths.__getitem__) for id in c.cases}
        return findings | self._from_opening(deep, of_cases, deep)

    def _leading(self) -> list[Clause]:
        if self.settings.method < 2 or self.settings.deterministic:
            return []
        return leading(self.clauses)

    def _allowance(self, clause: Clause) -> float:
        """The share of the clause's cases that may be lost."""
        values = (fmean(self.evidence.first_pass(BASELINE, id)) for id in clause.cases)
        return allowance(clause.rule, lambda: fmean(values)) / self.evidence.metric.width

    def _depth(self, clause: Clause) -> int:
        return trials_to_catch(loss_to_catch(self.allowances[clause], len(clause.cases)))

    def _repeats(self, clause: Clause) -> int:
        return min(self.evidence.repeats(side, id) for id in clause.cases for side in SIDES)

    def _absent(self, clause: Clause, depth: int) -> frozenset[Want]:
        evidence, cases = self.evidence, clause.cases
        further = ((s, id, range(evidence.repeats(s, id), depth)) for id in cases for s in SIDES)
        return frozenset().union(*(evidence.absent(*trials) for trials in further))

    def _opening(self, id: str, depth: int) -> CaseTrials:
        evidence = self.evidence
        numbers = [range(evidence.repeats(side, id), depth) for side in SIDES]
        values = [evidence.first_pass(side, id) for side in SIDES]
        if depth:
            values = [values[side] + evidence.read(side, id, numbers[side]) for side in SIDES]
        return CaseTrials(id, values, [max(each.start, depth) for each in numbers], self._scale)

    def _rounds(
        self,
        clauses: Sequence[Clause],
        cases: Iterable[CaseTrials],
        strict: Collection[Clause],
        screened: Collection[Clause] = (),
    ) -> dict[Clause, Finding]:
        allowances = {clause: self.allowances[clause] for clause in clauses}
        return Rounds(allowances, self.evidence, self.settings, cases, strict, screened).decide()

    def _from_opening(
        self,
        clauses: Sequence[Clause],
        depths: Mapping[str, int],
        strict: Collection[Clause],
        screened: Collection[Clause] = (),
    ) -> dict[Clause, Finding]:
        evidence = self.evidence
        opening = {id: self._opening(id, depths.get(id, 0)) for id in _cases(clauses)}
        findings = self._rounds(clauses, opening.values(), strict, screened)

        undecided = [c for c, f in findings.items() if f.verdict is Verdict.REVIEW and not f.wanted]
        undecided = [clause for clause in undecided if clause not in screened]
        cases = [opening[id] for id in _cases(undecided)]
        if not cases or all(min(case.fresh_from) >= _RESTART_REPEATS for case in cases):
            return findings
        # So few trials picked too few flips to decide on, so start again with several.
        numbers = {
            (side, case.id): case.numbers(side, FRESH_PAIRS[-1] + _RESTART_REPEATS)[
                -_RESTART_REPEATS:
            ]
            for case in cases
            for side in SIDES
        }
        if wanted := frozenset().union(*(evidence.absent(*key, n) for key, n in numbers.items())):
            return findings | {c: replace(findings[c], wanted=wanted) for c in undecided}
        reopening = [
            CaseTrials(
                id,
                [evidence.read(side, id, numbers[side, id]) for side in SIDES],
                [numbers[side, id].stop for side in SIDES],
                self._scale,
            )
            for id in _cases(undecided)
        ]
        return findings | self._rounds(undecided, reopening, strict)


def _cases(clauses: Iterable[Clause]) -> dict[str, None]:
    return {case_id: None for clause in clauses for case_id in clause.cases}
