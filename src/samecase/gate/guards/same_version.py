"""If the two sides are one version, what differs between their trials is noise."""

from samecase.gate.context import Facts
from samecase.gate.findings import Finding
from samecase.model import Verdict

# None of these is about a difference between the sides.
_OF_BOTH_SIDES = ("missing", "drift", "crashed")
_REASONS = {
    "wholly": "both sides are the same version, so any difference is noise",
    "as seen": "both sides are the same in all that they were seen to use, and no loss was found",
}
_CATCHES = "Nothing that the agent was seen to use has changed."


def only_noise(findings: list[Finding], facts: Facts) -> list[Finding]:
    """If a changed file may have been read unseen, a loss that is proved still counts."""
    if not (same := facts.context.same_version):
        return findings

    def is_noise(finding: Finding) -> bool:
        clause = finding.clause
        is_relative = (
            clause.is_against_baseline or facts.paired.metrics[clause.rule.metric].metric.compares
        )
        if not is_relative or finding.kind in _OF_BOTH_SIDES:
            return False
        if finding.verdict is Verdict.PASS and not (finding.warning or finding.wanted):
            return False
        return same == "wholly" or not (finding.is_broken or finding.wanted)

    return [
        Finding(f.clause, Verdict.PASS, _REASONS[same], catches=_CATCHES).under_its_rule()
        if is_noise(f)
        else f
        for f in findings
    ]
