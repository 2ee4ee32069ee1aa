"""Rules applied to two runs. Pure: it returns a verdict, and the trials that it still wants.

`ruling.decide` gives each rule to its statistics in `procedures/`, and passes their findings
through `guards/`. A case's trials are numbered, and each procedure reads fixed numbers. A ruling is
therefore a function of the stored trials alone: a check supplies what is wanted and asks again, and
`samecase gate` replays the same path later.
"""

from samecase.gate.context import GateContext, Origin, ScopedReview
from samecase.gate.decision import Decision, slice_name
from samecase.gate.evidence import Want
from samecase.gate.findings import RuleResult
from samecase.gate.flips import Flip
from samecase.gate.plan import Plan, plan
from samecase.gate.rules import default_rules, thin_slices, validate_rules, with_default_rules
from samecase.gate.ruling import Ruling, decide

__all__ = [
    "Decision",
    "Flip",
    "GateContext",
    "Origin",
    "Plan",
    "RuleResult",
    "Ruling",
    "ScopedReview",
    "Want",
    "decide",
    "default_rules",
    "plan",
    "slice_name",
    "thin_slices",
    "validate_rules",
    "with_default_rules",
]
