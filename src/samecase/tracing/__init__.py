"""Traces each attempt: its model calls, LangChain's callbacks, and any OpenTelemetry spans."""

from samecase.tracing.hooks import install, prepare
from samecase.tracing.otel import load_sdk, own_tracer
from samecase.tracing.prices import Price, PriceList
from samecase.tracing.recorder import Recorder, current_recorder, recorder_for_work

__all__ = [
    "Price",
    "PriceList",
    "Recorder",
    "current_recorder",
    "install",
    "load_sdk",
    "own_tracer",
    "prepare",
    "recorder_for_work",
]
