"""Rules applied to two runs. Pure: it returns a verdict, and the trials that it still wants.

A case's trials are numbered, and each procedure reads fixed numbers. A ruling is therefore a
function of the stored trials alone: `check` supplies what is wanted and asks again, and `gate`
replays the same path later.
"""

from samecase.gate.decision import Decision, slice_name, state_conditions
from samecase.gate.disputes import disputed, weigh_disputes
from samecase.gate.evidence import Want
from samecase.gate.flips import Flip
from samecase.gate.people import GateContext, apply_standing
from samecase.gate.plan import Plan, plan
from samecase.gate.rules import default_rules, thin_slices, validate_rules
from samecase.gate.ruling import RuleResult, Ruling, decide

__all__ = [
    "Decision",
    "Flip",
    "GateContext",
    "Plan",
    "RuleResult",
    "Ruling",
    "Want",
    "apply_standing",
    "decide",
    "default_rules",
    "disputed",
    "plan",
    "slice_name",
    "state_conditions",
    "thin_slices",
    "validate_rules",
    "weigh_disputes",
]
