"""Cases of several turns, and what was said in a trial of one."""

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, Struct

Message = dict[str, Any]
"""`role` and `content`."""


class ScriptedTurn(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    input: Any
    expected_output: Any = UNSET


class User(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The person that a simulated user plays."""

    goal: str
    facts: Any = None
    manner: str | None = None
    max_turns: int = 10


class Turn(Struct, omit_defaults=True):
    """One user message and the agent's reply to it."""

    input: Any
    output: Any = None
    latency: float | None = None


class Conversation(Struct, omit_defaults=True):
    turns: list[Turn]
    reached_max_turns: bool = False
    """Whether the simulated user still had more to say."""
    user_seconds: float = 0.0
    user_cost: float = 0.0
    """Dollars for the simulated user, as far as its prices are known."""


def messages_of(turns: Iterable[Turn]) -> list[Message]:
    return [
        {"role": role, "content": content}
        for turn in turns
        for role, content in (("user", turn.input), ("assistant", turn.output))
    ]
