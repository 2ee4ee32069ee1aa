"""Runs, trials and traces in SQLite, with snapshots of the cases and prompts behind them."""

from samecase.store.store import (
    AUDIT_RECORDS,
    EXPECTATION_RECORDS,
    FILE,
    LABEL_RECORDS,
    SWEEP_RECORDS,
    PromptVersion,
    Store,
)

__all__ = [
    "AUDIT_RECORDS",
    "EXPECTATION_RECORDS",
    "FILE",
    "LABEL_RECORDS",
    "SWEEP_RECORDS",
    "PromptVersion",
    "Store",
]
