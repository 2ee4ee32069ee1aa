"""What stands around an agent in a conversation: the user, and the reading of the final state."""

from samecase.agents.conversation.dialogue import Dialogue
from samecase.agents.conversation.harness import Harness, HarnessSpec
from samecase.agents.conversation.user import UserTable

__all__ = ["Dialogue", "Harness", "HarnessSpec", "UserTable"]
