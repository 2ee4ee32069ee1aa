"""Attempts on Dask's workers. Scoring, reruns and the store stay with the command."""

from samecase.agents.dask.client import Cluster

__all__ = ["Cluster"]
