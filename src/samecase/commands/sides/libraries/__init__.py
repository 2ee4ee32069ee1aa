"""The libraries of a commit's agent: its own if the suite can install them, or else today's."""

from samecase.commands.sides.libraries.declared import Declared
from samecase.commands.sides.libraries.environment import Environment, installed
from samecase.commands.sides.libraries.findings import with_own_libraries, with_todays_libraries

__all__ = ["Declared", "Environment", "installed", "with_own_libraries", "with_todays_libraries"]
