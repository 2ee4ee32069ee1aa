"""Runs, trials and traces in SQLite, with snapshots of the cases and prompts behind them."""

from samecase.store.store import (
    EXPECTATION_RECORDS,
    FILE,
    LABEL_RECORDS,
    SWEEP_RECORDS,
    PromptVersion,
    Store,
)

__all__ = [
    "EXPECTATION_RECORDS",
    "FILE",
    "LABEL_RECORDS",
    "SWEEP_RECORDS",
    "PromptVersion",
    "Store",
]
