"""Runs trials and saves each as it finishes. Users' code never runs on the caller's thread."""

from samecase.runner.budget import RunSettings
from samecase.runner.jobs import Job, Side
from samecase.runner.runner import Cancelled, Progress, Runner

__all__ = ["Cancelled", "Job", "Progress", "RunSettings", "Runner", "Side"]
