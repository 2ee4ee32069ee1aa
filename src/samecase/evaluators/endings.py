"""How a conversation with a simulated user ends."""

from typing import Literal

from samecase.evaluators.base import PASS, BuiltIn, fail
from samecase.evaluators.parts import Part
from samecase.model import Case, Score


class UserStops(BuiltIn):
    """The simulated user ends the conversation before it reaches max_turns."""

    use: Literal["user_stops"]

    def applies_to(self, case: Case) -> bool:
        return case.user is not None

    @property
    def needs(self) -> str:
        return "a simulated user"

    def score_part(self, part: Part) -> Score:
        if part.conversation and part.conversation.reached_max_turns:
            return fail(f"the user still had more to say at max_turns = {part.case.most_turns}")
        return PASS
