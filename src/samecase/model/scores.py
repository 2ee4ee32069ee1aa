import math
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

SAME_AS_BASELINE, PAIRWISE = "same_as_baseline", "pairwise"
LOSS, TIE, WIN = 0.0, 0.5, 1.0
"""The scores of a pairwise judge."""


class Score(Struct, frozen=True, gc=False):
    """One evaluator's result for a trial: a value with a reason, not applicable, or an error."""

    value: float | None
    reason: str = ""
    status: Literal["scored", "not_applicable", "error"] = "scored"
    votes: tuple[float, ...] = ()
    """Each judge's own value, where there are several. For a pairwise judge, that of each order."""
    turn: int | UnsetType = UNSET
    """In a conversation: the turn that fell short, counted from 1."""

    @property
    def is_disputed(self) -> bool:
        return self.value is not None and len(set(self.votes)) > 1

    @classmethod
    def not_applicable(cls, reason: str = "") -> "Score":
        """Leaves the case outside this metric. Reports count such cases."""
        return cls(None, reason, "not_applicable")

    @classmethod
    def error(cls, reason: str) -> "Score":
        return cls(None, reason, "error")


EQUAL = Score(TIE, "the outputs are equal")


def fitted(value: float, range: tuple[float, float]) -> float | None:
    """The value, or the end of the range that it misses by a rounding error. `None` if outside."""
    low, high = range
    for end in range:
        # A cosine of 32-bit vectors can be 1.0000001.
        tolerance = 1e-12 if low <= value <= high else 1e-6
        if math.isclose(value, end, rel_tol=tolerance, abs_tol=tolerance):
            return end
    return value if low <= value <= high else None


class Metric(Struct, frozen=True, omit_defaults=True):
    """What an evaluator's values mean, or those of latency, cost or tokens."""

    name: str
    version: str = ""
    """A hash of the evaluator's settings and code. Results files have none."""
    range: tuple[float, float] = (0.0, 1.0)
    better: Literal["higher", "lower"] = "higher"
    use: str = ""
    field: str | None = None
    reads_trace: bool = False
    reads_state: bool = False
    compares: bool = False
    """Whether it needs both sides' outputs. It then belongs to a check, and not to a run."""
    ignored: tuple[str, ...] = ()
    ignores_order: bool = False
    only_new: bool = False
    """These three are for `same_as_baseline`."""

    @property
    def is_judge(self) -> bool:
        return self.use in ("judge", PAIRWISE)

    @property
    def compares_tools(self) -> bool:
        return self.use == SAME_AS_BASELINE and not (self.field or self.reads_state)

    @property
    def is_measure(self) -> bool:
        """A suite's own evaluator may be named `first_token`."""
        return self.name in MEASURES and not self.version and math.isinf(self.range[1])

    @property
    def is_time(self) -> bool:
        return self.is_measure and self.name in ("latency", "first_token")

    @property
    def is_function(self) -> bool:
        return ":" in self.use

    @property
    def best(self) -> float:
        return self.range[1] if self.better == "higher" else self.range[0]

    @property
    def worst(self) -> float:
        return self.range[0] if self.better == "higher" else self.range[1]

    @property
    def width(self) -> float:
        return self.range[1] - self.range[0]

    def harm(self, change: float) -> float:
        """How much worse a change in value is. Negative for an improvement."""
        return -change if self.better == "higher" else change

    def format(self, value: float, *, signed: bool = False) -> str:
        sign = "-" if value < 0 else "+" if signed and value > 0 else ""
        size = abs(value)
        match self.name if self.is_measure else None:
            case "latency" | "first_token":
                milliseconds = f"{round(size * 1000, 1):.3g}"
                return (
                    f"{sign}{size:,.2f} s"
                    if size >= 0.9995
                    else f"{sign * (milliseconds != '0')}{milliseconds} ms"
                )
            case "cost":
                return sign + dollars(size)
            case "turns":
                return f"{sign}{size:,.1f}"
            case "tokens":
                return f"{sign}{size:,.0f}"
        return f"{sign}{size:,.3f}" if self.width <= 10 else f"{sign}{size:,.1f}"


def dollars(amount: float) -> str:
    """With two significant digits at least, however small."""
    if amount >= 1 or not amount:
        return f"${amount:,.2f}"
    return f"${amount:.{max(4, 1 - math.floor(math.log10(amount)))}f}"


RESERVED_NAMES = ("latency", "cost", "tokens")
MEASURES = {
    name: Metric(name, range=(0.0, float("inf")), better="lower")
    for name in (*RESERVED_NAMES, "first_token", "turns")
}
"""The built-in metrics, which are measured on a trial instead of scored."""
