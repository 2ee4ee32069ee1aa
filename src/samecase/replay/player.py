"""Gives each attempt its tape."""

from contextvars import Context

from samecase.model import Case
from samecase.privacy import Secrets
from samecase.replay import tools
from samecase.replay.hosts import FrozenHosts, refuse_stray
from samecase.replay.recording import Replay
from samecase.replay.tape import Tape
from samecase.traffic import Traffic, watch_strays


class Player:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._secrets = Secrets()
        watch_strays(refuse_stray)
        tools.intercept_langchain()

    def start(self, case: Case, context: Context, traffic: Traffic) -> Tape:
        tape = Tape(self._replay, case, self._secrets)
        tape.start(context)
        traffic.recorded = FrozenHosts(tape)
        return tape
