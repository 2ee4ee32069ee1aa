"""The one interception of the agent's HTTP requests. Tracing, replay and reuse listen to it."""

from samecase.traffic.exchange import Exchange, Listener, listen, needs_whole

__all__ = ["Exchange", "Listener", "listen", "needs_whole"]
