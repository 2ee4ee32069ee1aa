from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Terms = dict[str, Any]
Contract = dict[str, Terms]
"""All that decides how hard the exam is, by keys such as `case:late-order` and `rule:accuracy`.

It holds hashes of cases, and never their text.
"""

How = Literal["loosened", "removed", "relabelled", "changed", "tightened", "added"]
"""Those that make a pass easier come first."""


class Amendment(Struct, kw_only=True):
    """One change to the contract."""

    part: str
    """case, rule, evaluator, evaluator_code, evaluator_data, settings or recording."""
    name: str
    how: How
    detail: str = ""
    reason: str | None = None
    """`None` if the change is not in the ledger."""
    by: str | None = None
    at: datetime | None = None

    def __str__(self) -> str:
        what = f"{self.part.replace('_', ' ')} {self.name} {self.how}"
        return f"{what} ({self.detail})" if self.detail else what
