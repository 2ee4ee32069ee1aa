"""Gives each attempt its tape."""

from contextvars import Context

from samecase.model import Case
from samecase.privacy import Secrets
from samecase.replay import clients, tools
from samecase.replay.recording import Replay
from samecase.replay.tape import Tape


class Player:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._secrets = Secrets()
        clients.intercept()
        tools.intercept_langchain()

    def start(self, case: Case, context: Context) -> Tape:
        tape = Tape(self._replay, case, self._secrets)
        tape.start(context)
        return tape
