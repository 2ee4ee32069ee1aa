"""A Python agent in a process of its own, where its modules and its crashes meet no other's."""

from samecase.agents.process.agent import ImportFailed, SeparateAgent
from samecase.agents.process.messages import Start

__all__ = ["ImportFailed", "SeparateAgent", "Start"]
