"""Gives each attempt its tape."""

from contextvars import Context

from samecase.model import Case
from samecase.privacy import Secrets
from samecase.replay import tools
from samecase.replay.hosts import hosts
from samecase.replay.recording import Replay
from samecase.replay.tape import Tape
from samecase.traffic import listen


class Player:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._secrets = Secrets()
        listen(hosts)
        tools.intercept_langchain()

    def start(self, case: Case, context: Context) -> Tape:
        tape = Tape(self._replay, case, self._secrets)
        tape.start(context)
        return tape
