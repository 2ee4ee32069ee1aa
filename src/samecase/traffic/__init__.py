"""The agent's HTTP requests: the clients, reading model calls from them, and reusing replies."""

from samecase.traffic.attempts import Traffic, intercept_clients, watch_strays
from samecase.traffic.exchange import Exchange

__all__ = ["Exchange", "Traffic", "intercept_clients", "watch_strays"]
