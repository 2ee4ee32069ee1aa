"""Runs, trials and traces in SQLite, with snapshots of the cases and prompts behind them."""

from samecase.store.store import FILE, PromptVersion, Store

__all__ = ["FILE", "PromptVersion", "Store"]
