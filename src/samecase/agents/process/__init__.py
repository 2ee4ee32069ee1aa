"""A Python agent in a process of its own, where its modules and its crashes meet no other's."""

from samecase.agents.process.agent import (
    LastingAgent,
    ProcessAgent,
    attempt_here,
    has_ended,
    patience,
    start,
)

__all__ = [
    "LastingAgent",
    "ProcessAgent",
    "attempt_here",
    "has_ended",
    "patience",
    "start",
]
