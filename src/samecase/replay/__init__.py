"""A frozen world: the agent's tools and HTTP dependencies answer from a recording."""

from samecase.replay.recording import Exchange, Recording, Replay, ReplayTable
from samecase.replay.tape import NotRecorded, exchanges_in

__all__ = ["Exchange", "NotRecorded", "Recording", "Replay", "ReplayTable", "exchanges_in"]
