"""Every way to call an agent: a function here or in a process, HTTP, a command, and Dask."""

from samecase.agents.base import Agent, Attempt
from samecase.agents.spec import AgentSpec, Checkout

__all__ = ["Agent", "AgentSpec", "Attempt", "Checkout"]
