"""The modules that a commit's agent gets from today: an adapter, and the harness.

In the first check of an existing agent, the commit lacks the module that the suite calls. That
module is an adapter if it leads to code that the commit has.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

from samecase.agents import AgentSpec
from samecase.errors import UsageError, some
from samecase.git import Repository, renames
from samecase.model import Concern
from samecase.project import Project, file_hash
from samecase.project.modules import module_of
from samecase.project.source import has_code
from samecase.report import concerns
from samecase.scratch import scratch_folder
from samecase.suite import LoadedSuite, SuiteFile

_MERGE_FIRST = "Merge the agent first, or name a commit that has it."


def copy_adapter(
    suite: SuiteFile, today: Project, then: Project, repository: Repository, commit: str, tree: Path
) -> list[Concern]:
    if not isinstance(suite.task, str):
        return []
    if not then.holds(suite.task) and not today.holds(suite.task):
        raise UsageError(
            f"the module of {suite.task} is not among that commit's files, and an installed copy "
            "would be the same on both sides. Commit it, or name a commit that has it."
        )
    functions = list(filter(None, [suite.task, suite.setup]))
    if not (copied := _lacking(functions, today, then)):
        return []
    copies = {name: tree / path.relative_to(repository.top) for name, path in copied.items()}
    for name, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copied[name], copy)
    _require_not_moved(copied, repository.deleted_since(commit), tree)

    adapter = some([name for name, path in copied.items() if has_code(path)])
    reached = _reached(functions, adapter, today, then, repository.top, tree)
    if not (own := [name for name, path in reached.items() if path not in copies.values()]):
        raise UsageError(
            f"{adapter} is new since that commit, and imports none of that commit's code. So both "
            f"sides would run today's agent. {_MERGE_FIRST}"
        )
    return [concerns.adapter(adapter, commit, own)]


def _lacking(functions: list[str], today: Project, then: Project) -> dict[str, Path]:
    """Today's modules of these functions that the commit lacks, with their packages."""
    entries = [module_of(function) for function in functions if not then.holds(function)]
    imports = today.imports(*functions) if entries else {}
    return dict(
        found
        for module, found in imports.items()
        if found
        and any(f"{entry}.".startswith(f"{module}.") for entry in entries)
        and not then.holds(f"{module}:")
    )


def _require_not_moved(modules: dict[str, Path], deleted: list[str], tree: Path) -> None:
    """Git sees no rename to a file that was never added, so it gets copies to compare."""
    old = {name: tree / name for name in deleted if name.endswith(".py")}
    with scratch_folder() as scratch:
        for side, files in (("old", old), ("new", modules)):
            (scratch / side).mkdir()
            for name, path in files.items():
                if path.is_file() and has_code(path):
                    (scratch / side / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, scratch / side / name)
        moved = renames(scratch, "old", "new")
    if moved:
        was, now = moved[0]
        raise UsageError(
            f"{now} is new since that commit, and holds the code of {was}. So both sides "
            "would run today's agent. Merge the move first, and then check the other changes."
        )


def _reached(
    functions: list[str], adapter: str, today: Project, then: Project, top: Path, tree: Path
) -> dict[str, Path]:
    """The modules with code that the functions reach in the commit's folder."""
    # An adapter in a folder of its own often adds the top of the repository to `sys.path`.
    reached = Project([*then.roots, tree, tree / "src"]).imports(*functions)
    todays = Project([*today.roots, top, top / "src"]).imports(*functions)
    new = [found[0] for name, found in todays.items() if found and not reached.get(name, True)]
    if new:
        raise UsageError(
            f"{adapter} is new since that commit, and so is {some(new)}, which it needs. Only the "
            "task's own module is taken from today, because the others may be the agent. If they "
            f"are not, move their code into it. Otherwise: {_MERGE_FIRST}"
        )
    return {name: path for name, path in filter(None, reached.values()) if has_code(path)}


def copy_harness(today: LoadedSuite, then: AgentSpec, top: Path, tree: Path) -> Iterator[Concern]:
    """Both sides hear today's simulated user, and their state is read by today's code.

    It copies those modules into the commit's `tree`, but for those that are part of the agent.
    """
    user = today.harness.user and today.harness.user.use
    agents = then.variant.files.keys() | today.project.files(*today.task_functions).keys()
    for module, found in today.project.imports(*today.harness.functions).items():
        if not found or not found[1].is_relative_to(top):
            continue
        name, path = found
        if name not in agents or not then.project.find(name):
            _copy(path, top, tree)
        elif user and module == module_of(user) and then.variant.files.get(name) != file_hash(path):
            yield concerns.user_in_the_agent(name)


def copy_evaluators(today: LoadedSuite, then: AgentSpec, top: Path, tree: Path) -> None:
    """Today's evaluators may run beside the commit's task. No module of either task is replaced."""
    if uses := list(today.sharing_evaluators.values()):
        agents = set(then.paths().values())
        for path in today.project.apart_from(today.task_functions, uses).values():
            if path.is_relative_to(top) and tree / path.relative_to(top) not in agents:
                _copy(path, top, tree)


def _copy(path: Path, top: Path, tree: Path) -> None:
    copy = tree / path.relative_to(top)
    if copy.parent.resolve().is_relative_to(tree):  # Else its folder is a link to today's.
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)  # It may be a link to today's file.
        shutil.copyfile(path, copy)
