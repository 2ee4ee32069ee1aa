"""Reads a model call from its HTTP request and reply, whichever framework made it."""

from samecase.traffic.capture.calls import KnownMessages, ModelCall, model_call
from samecase.traffic.capture.requests import read_request

__all__ = ["KnownMessages", "ModelCall", "model_call", "read_request"]
