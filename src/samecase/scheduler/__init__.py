"""Calls users' functions concurrently: each on time, within rate limits, and with its own clock."""

from samecase.scheduler.scheduler import (
    Call,
    Displaced,
    Overran,
    Scheduler,
    Steps,
    resolved,
    user_loop,
)

__all__ = ["Call", "Displaced", "Overran", "Scheduler", "Steps", "resolved", "user_loop"]
