"""A check that an earlier release stored keeps its verdict.

That release chose its trials by other statistics, so today's may find too few of them.
"""

from dataclasses import replace

from samecase.gate.context import Facts
from samecase.gate.findings import Finding
from samecase.model import Verdict


def stored_results(findings: list[Finding], facts: Facts) -> list[Finding]:
    for stored in facts.context.earlier_results:
        own = [
            f for f in findings if (f.clause.name, f.clause.slice) == (stored.rule, stored.slice)
        ]
        tested = next((finding for finding in own if finding.clause.is_against_baseline), None)
        is_alike = Verdict.worst(finding.verdict for finding in own) is stored.verdict
        if not tested or (is_alike and (stored.undecided or not tested.wanted)):
            continue
        if not (tested.wanted or facts.context.knows_earlier_rules):
            continue
        kept = replace(
            Finding(tested.clause, stored.verdict, stored.summary, stored.cases),
            kind=tested.kind,
            extent=tested.extent,
            examples=stored.examples,
            catches=stored.catches,
            warning=stored.warning,
            is_broken=stored.is_broken,
            reviews=stored.reviews,
        )
        findings = [kept if finding is tested else finding for finding in findings]
    return findings
