"""What a pass says that it would have caught. `benchmarks/gate_errors.py` measures each claim."""

import math

from samecase.compare.readings import Pairs
from samecase.errors import count
from samecase.model import Metric
from samecase.model.scores import PAIRWISE
from samecase.stats.power import MARGIN

_USUALLY = "would have been caught at least 19 times in 20"
_IF_DETERMINISTIC = "would have been caught, if the agent is deterministic"


def of_a_loss(loss: float, cases: int, pairs: Pairs, *, is_exact: bool) -> str:
    """`loss` is in cases. If it `is_exact`, any larger one is caught."""
    if not pairs.is_binary:
        harm = loss / cases * pairs.metric.width
        return of_a_figure(pairs.metric, harm, is_ratio=False, is_exact=is_exact)
    whole = math.floor(loss + MARGIN) + 1 if is_exact else math.ceil(loss - MARGIN)
    if whole > cases:
        return "There were too few trials to catch failures that come and go."
    return (
        f"A loss of {count(whole, 'case')} or more {_IF_DETERMINISTIC if is_exact else _USUALLY}."
    )


def of_a_figure(metric: Metric, harm: float, *, is_ratio: bool, is_exact: bool) -> str:
    """`harm` is a log ratio if it `is_ratio`."""
    if not math.isfinite(harm) or harm > (math.log(100) if is_ratio else metric.width):
        return f"There were too few cases to say how large a change in {metric.name} would show."
    promise = _IF_DETERMINISTIC if is_exact else _USUALLY
    if metric.use == PAIRWISE:
        return f"A net loss in more than {harm:.0%} of the cases {promise}."
    way = "fall" if metric.better == "higher" else "rise"
    size = f"{math.expm1(harm):.0%}" if is_ratio else metric.format(harm)
    return f"A {way} of more than {size} {promise}."


def of_single_cases(*, is_binary: bool, is_screened: bool, deterministic: bool) -> str:
    if deterministic:
        return f"Any case that got worse {_IF_DETERMINISTIC}."
    if not is_screened:
        return "There were too few trials to catch a case that fails only some of the time."
    fall = "from always passing to failing half the time" if is_binary else "by half of the range"
    return f"A case that fell {fall} {_USUALLY}."
