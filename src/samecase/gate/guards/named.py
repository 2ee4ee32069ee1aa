"""The rules that every suite has. Each gives a review, and appears under its name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from samecase.gate.context import Facts
from samecase.gate.evidence import Clause, Extent, Want
from samecase.gate.findings import Finding
from samecase.model import Rule, Verdict

Guard = Callable[[list[Finding], Facts], list[Finding]]


class Sighting(NamedTuple):
    """What one guard has to say."""

    reason: str
    holds: bool = False
    """Whether it holds the change. One that wants trials does so until it has them."""
    cases: Sequence[str] = ()
    wanted: frozenset[Want] = frozenset()
    is_deepening: bool = False
    metric: str = ""
    extent: Extent | None = None
    subject: str = ""
    """Tells it from others of this guard, so that approving one does not approve the next."""


def named(look: Callable[[Facts], Sighting]) -> Guard:
    """The guard with the function's name."""
    name = look.__name__

    def guard(findings: list[Finding], facts: Facts) -> list[Finding]:
        if name not in facts.context.guards:
            return findings
        return [*findings, _finding(name, look(facts), facts)]

    return guard


def _finding(name: str, seen: Sighting, facts: Facts) -> Finding:
    is_taken = any(clause.name == name for clause in facts.clauses)
    rule = Rule(metric=seen.metric, require="no_regression", on_fail="review")
    cases = list(facts.paired.runs[0].dataset.cases)
    shown = f"{name} (guard)" if is_taken else name
    clause = Clause(shown, rule, "no_regression", {}, cases, guard=name)
    finding = Finding(clause, Verdict.PASS, seen.reason, kind=f"{name} {seen.subject}".strip())
    if not (seen.holds or seen.wanted):
        return finding
    return replace(
        finding,
        verdict=Verdict.REVIEW,
        cases=seen.cases,
        wanted=seen.wanted,
        is_deepening=seen.is_deepening,
        extent=seen.extent,
        is_broken=not seen.wanted,
    )
