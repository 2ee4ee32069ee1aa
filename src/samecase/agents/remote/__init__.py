"""Agents that are no Python function: an HTTP endpoint, or a command."""

from samecase.agents.remote.agent import RemoteAgent, variables
from samecase.agents.remote.table import TaskTable

__all__ = ["RemoteAgent", "TaskTable", "variables"]
