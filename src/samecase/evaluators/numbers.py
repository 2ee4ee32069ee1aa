"""The built-in `number`."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from samecase.content import each, excerpt
from samecase.errors import some
from samecase.evaluators.base import PASS, fail
from samecase.evaluators.expecting import OnOutput, Unusable
from samecase.evaluators.numerals import numbers_in
from samecase.model import Score, Tolerance
from samecase.model.rules import Change


class Number(OnOutput):
    """The output states each expected number. 12% is 0.12."""

    use: Literal["number"]
    tolerance: Change = Field(0.0, description='In its units, or a share of it such as "1%".')
    which: Literal["any", "first", "last"] = Field("any", description="Of the numbers in a text.")

    def check(self, expected: Any, actual: Any) -> Score:
        found = numbers_in(actual)
        found = {"any": found, "first": found[:1], "last": found[-1:]}[self.which]
        amount, is_relative = Tolerance.parse(self.tolerance)
        for written in each(expected):
            if len(wanted := numbers_in(written)) != 1:
                raise Unusable(f"{excerpt(written, 60)} is not one number")
            slack = Decimal(str(amount)) * (abs(wanted[0]) if is_relative else 1)
            if not any(abs(number - wanted[0]) <= slack for number in found):
                stated = some([f"{number.normalize():f}" for number in found]) or "no number"
                within = f" ± {self.tolerance}" if amount else ""
                return fail(f"expected {written}{within}, and it states {stated}")
        return PASS
