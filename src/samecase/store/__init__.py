"""Runs, trials and traces in SQLite, with snapshots of the cases and prompts behind them."""

from samecase.store.store import FILE, LABEL_RECORDS, SWEEP_RECORDS, PromptVersion, Store

__all__ = ["FILE", "LABEL_RECORDS", "SWEEP_RECORDS", "PromptVersion", "Store"]
