"""Rules applied to two runs. Pure: it returns a verdict, and the trials that it still wants.

A case's trials are numbered, and each procedure reads fixed numbers. A ruling is therefore a
function of the stored trials alone: `check` supplies what is wanted and asks again, and `gate`
replays the same path later.
"""

from samecase.gate.blindness import failed_part
from samecase.gate.context import GateContext, Origin, ScopedReview
from samecase.gate.decision import CUT_SHORT, Decision, explain, slice_name
from samecase.gate.evidence import Want
from samecase.gate.flips import Flip
from samecase.gate.outcomes import RuleResult
from samecase.gate.plan import Plan, plan
from samecase.gate.rules import default_rules, thin_slices, validate_rules
from samecase.gate.ruling import Ruling, decide

__all__ = [
    "CUT_SHORT",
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
    "explain",
    "failed_part",
    "plan",
    "slice_name",
    "thin_slices",
    "validate_rules",
]
