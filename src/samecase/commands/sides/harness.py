"""A side from git hears today's simulated user, and its state is read as today's is."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from samecase.agents import AgentSpec
from samecase.model import Doubt
from samecase.project import file_hash
from samecase.project.modules import module_of
from samecase.suite import LoadedSuite


def lend_harness(today: LoadedSuite, then: AgentSpec, top: Path, tree: Path) -> Iterator[Doubt]:
    """Copies its modules into the commit's `tree`, but for those that are part of the agent."""
    user = today.harness.user and today.harness.user.use
    agents = then.variant.files.keys() | today.project.files(*today.task_functions).keys()
    for module, found in today.project.imports(*today.harness.functions).items():
        if not found or not found[1].is_relative_to(top):
            continue
        name, path = found
        if name not in agents or not then.project.find(name):
            copy = tree / path.relative_to(top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)  # It may be a link to today's file.
            shutil.copyfile(path, copy)
        elif user and module == module_of(user) and then.variant.files.get(name) != file_hash(path):
            yield Doubt(
                "user",
                f"the simulated user is in {name}, which is part of the agent and has changed, so "
                "the sides may not have heard the same user. Move it into a module of its own",
            )
