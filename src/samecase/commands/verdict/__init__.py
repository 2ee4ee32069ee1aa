"""From a check's two runs to its verdict, for `check`, `gate` and `review`."""

from samecase.commands.verdict.checks import checked_runs, find_check, new_check_id
from samecase.commands.verdict.hearing import Hearing, ledger_state, remedy, require_whole

__all__ = [
    "Hearing",
    "checked_runs",
    "find_check",
    "ledger_state",
    "new_check_id",
    "remedy",
    "require_whole",
]
