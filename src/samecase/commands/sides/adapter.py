"""The first check of an existing agent, whose commit lacks the module that the suite calls.

That module is an adapter if it leads to code that the commit has. The baseline then gets today's
copy of it, and of nothing else.
"""

import shutil
from pathlib import Path

from samecase.errors import UsageError, some
from samecase.git import Repository
from samecase.project import Project
from samecase.project.modules import module_of
from samecase.project.state import has_code
from samecase.suite import SuiteFile

_MOVED_SHARE = 0.5
"""A module with this share of a removed file's lines is that file under a new name."""
_MERGE_FIRST = "Merge the agent first, or name a commit that has it."


def lend_adapter(
    suite: SuiteFile, today: Project, then: Project, repository: Repository, commit: str, tree: Path
) -> list[str]:
    """Gives the caveat, if it lent one."""
    if not isinstance(suite.task, str):
        return []
    if not then.holds(suite.task) and not today.holds(suite.task):
        raise UsageError(
            f"the module of {suite.task} is not among that commit's files, and an installed copy "
            "would be the same on both sides. Commit it, or name a commit that has it."
        )
    functions = list(filter(None, [suite.task, suite.setup]))
    if not (lent := _lacking(functions, today, then)):
        return []
    copies = {name: tree / path.relative_to(repository.top) for name, path in lent.items()}
    for name, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(lent[name], copy)
        _require_not_moved(name, copy, repository.deleted_since(commit), tree)

    adapter = some([name for name, path in lent.items() if has_code(path)])
    reached = _reached(functions, adapter, today, then, repository.top, tree)
    if not (own := [name for name, path in reached.items() if path not in copies.values()]):
        raise UsageError(
            f"{adapter} is new since that commit, and imports none of that commit's code. So both "
            f"sides would run today's agent. {_MERGE_FIRST}"
        )
    return [
        f"{adapter} is new since commit {commit[:8]}, so both sides ran today's copy of it. The "
        f"code that it calls was compared as usual: {some(own)}."
    ]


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


def _require_not_moved(name: str, module: Path, deleted: list[str], tree: Path) -> None:
    lines = _lines(module)
    for old in deleted:
        old_lines = _lines(tree / old) if old.endswith(".py") and (tree / old).is_file() else set()
        if old_lines and len(old_lines & lines) >= _MOVED_SHARE * len(old_lines):
            raise UsageError(
                f"{name} is new since that commit, and holds the code of {old}. So both sides "
                "would run today's agent. Merge the move first, and then check the other changes."
            )


def _lines(path: Path) -> set[bytes]:
    return {line.strip() for line in path.read_bytes().splitlines()} - {b""}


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
