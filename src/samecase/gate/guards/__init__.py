"""What keeps a rule from passing, or from deciding alone, whatever its own trials say.

A guard takes the findings so far, and returns them as they then stand. So the order counts:

- `disagreeing` is first, since it needs exactly one finding for each clause.
- `only_noise` turns findings into passes. A guard that it must not overrule comes after it.
- The seven that a suite can switch off by name add rules of their own, which no other one changes.
- `approvals` covers only what comes before it. Nobody can approve a failed evaluation.
"""

from samecase.gate.guards import (
    behaviour,
    blindness,
    cases,
    drift,
    earlier,
    failures,
    judges,
    reviews,
    same_version,
    tool_use,
)
from samecase.gate.guards.named import Guard

GUARDS: list[Guard] = [
    judges.disagreeing,
    drift.changed_baseline,
    drift.old_replies,
    judges.swayed_by_order,
    same_version.only_noise,
    blindness.blind_rules,
    failures.earlier_breaches,
    judges.distrusted,
    failures.crashed_process,
    failures.more_outages,
    failures.no_connection,
    failures.concerns,
    earlier.stored_results,
    behaviour.crashes,
    behaviour.model_calls,
    behaviour.cost,
    tool_use.tools,
    cases.new_cases,
    cases.contract,
    cases.baseline,
    reviews.approvals,
    failures.failed_evaluation,
]
