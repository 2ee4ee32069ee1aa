from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from samecase.model.bases import Table


class Verdict(StrEnum):
    """In order of precedence."""

    BLOCK = "block"
    INVALID = "invalid"
    REVIEW = "review"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "block": 1, "review": 3, "invalid": 4}[self.value]

    @classmethod
    def worst(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        # With nothing judged, nothing has passed.
        return min(verdicts, key=lambda verdict: verdict.rank, default=cls.INVALID)


class Tolerance(NamedTuple):
    amount: float
    relative: bool
    """Whether `amount` is a share of the baseline's value, or in the metric's own units."""

    @classmethod
    def parse(cls, written: object) -> "Tolerance":
        relative = isinstance(written, str) and written.endswith("%")
        try:
            amount = float(str(written)[:-1]) / 100 if relative else written
        except ValueError:
            amount = None
        if not isinstance(amount, int | float) or not 0 <= amount < float("inf"):
            raise ValueError('write a number such as 0.05, or a percentage such as "20%"')
        return cls(amount, relative)

    def __str__(self) -> str:
        return f"{self.amount * 100:g}%" if self.relative else f"{self.amount:g}"


Change = Annotated[float, Field(ge=0)] | Annotated[str, Field(pattern=r"^[0-9.]+ ?%$")]


class Rule(Table):
    """A release condition."""

    metric: str = Field(description="An evaluator's name, or latency, cost, tokens or turns.")
    where: dict[str, Any] = Field({}, description="Only the cases with this metadata.")
    by: str | None = Field(None, description="Also judge each value of this metadata key alone.")
    require: Literal["always", "no_regression"] | None = Field(
        None, description="always: no trial may fail. no_regression: no case may get worse."
    )
    min: float | None = Field(None, description="The lowest value that the candidate may have.")
    max: float | None = Field(None, description="The highest value that the candidate may have.")
    max_drop: Change | None = Field(None, description="How far it may fall below the baseline.")
    max_rise: Change | None = Field(None, description="How far it may rise above the baseline.")
    stat: Literal["mean", "median", "p95"] = Field(
        "mean", description="Over the cases. p95 reads the bad end."
    )
    scope: Literal["suite", "population"] = Field(
        "suite", description="population: the cases are a random sample of traffic."
    )
    cluster: str | None = Field(None, description="The metadata key that groups related cases.")
    on_fail: Literal["block", "review", "warn"] = Field("block", description="If the rule fails.")
    on_error: Literal["invalid", "review"] = Field(
        "invalid", description="If missing scores leave the rule undecided."
    )

    @field_validator("max_drop", "max_rise", mode="before")
    @classmethod
    def _is_a_tolerance(cls, written: object) -> object:
        if written is not None:
            Tolerance.parse(written)
        return written

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.require or self.has_limit or self.tolerance):
            raise ValueError("add a condition: require, min, max, max_drop or max_rise")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass")
        return self

    @property
    def has_limit(self) -> bool:
        return self.min is not None or self.max is not None

    @property
    def tolerance(self) -> Tolerance | None:
        written = self.max_rise if self.max_drop is None else self.max_drop
        return None if written is None else Tolerance.parse(written)


class DefaultRule(Rule):
    """That of an evaluator, on the cases that none of the suite's own rules is about."""

    unless: list[dict[str, Any]] = Field([], description="The `where` of each of those rules.")


class Guards(Table):
    """The rules that every suite has. Each gives a review, and false switches it off."""

    crashes: bool = Field(True, description="The candidate crashes more than the baseline.")
    model_calls: bool = Field(
        True, description="More of its model calls fail, are refused or are cut off."
    )
    cost: bool = Field(True, description="Its tokens or its cost are twice the baseline's.")
    tools: bool = Field(True, description="A case with no expected tools steadily uses others.")
    new_cases: bool = Field(True, description="A case that the change adds fails.")
    contract: bool = Field(
        True, description="It passes only as it removed or loosened a case, evaluator or rule."
    )
    baseline: bool = Field(True, description="The baseline looks broken too.")

    def names(self, *, on: bool) -> list[str]:
        return [name for name, is_on in self if is_on == on]
