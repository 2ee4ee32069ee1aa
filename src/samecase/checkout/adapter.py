"""The modules that a commit's agent gets from today: an adapter, and the harness.

In the first check of an existing agent, the commit lacks the module or the script that the suite
calls. That file is an adapter if it leads to code that the commit has.
"""

import ast
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from samecase.agents import AgentSpec
from samecase.errors import UsageError, some
from samecase.git import Repository, ignored_among, renames
from samecase.model import Concern
from samecase.project import Project, file_hash, is_tool
from samecase.project.modules import module_of
from samecase.project.source import has_code
from samecase.report import concerns
from samecase.scratch import scratch_folder
from samecase.suite import LoadedSuite, SuiteFile
from samecase.suite.variants import ADAPTER, is_from_file, named_files

_MERGE_FIRST = "Merge the agent first, or name a commit that has it."


def copy_adapter(
    suite: SuiteFile, today: Project, then: Project, repository: Repository, commit: str, tree: Path
) -> list[Concern]:
    if not isinstance(suite.task, str):
        return _copy_scripts(suite, today.roots[0], repository, commit, tree)
    if not then.holds(suite.task) and not today.holds(suite.task):
        raise UsageError(
            f"the module of {suite.task} is not among that commit's files, and an installed copy "
            "would be the same on both sides. Commit it, or name a commit that has it."
        )
    functions = list(filter(None, [suite.task, suite.setup]))
    if not (copied := _lacking(functions, today, then)):
        return []
    copied |= _lacking(_passed_on_to(functions, today, then), today, then)
    copies = {name: tree / path.relative_to(repository.top) for name, path in copied.items()}
    for name, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copied[name], copy)
    _require_not_moved(copied, repository.deleted_since(commit), tree)

    adapter = some([name for name, path in copied.items() if has_code(path)])
    reached = _reached(functions, adapter, today, then, repository.top, tree)
    if not (own := [name for name, path in reached.items() if path not in copies.values()]):
        raise _is_the_agent(adapter, "imports none of that commit's code")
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


def _passed_on_to(functions: list[str], today: Project, then: Project) -> list[str]:
    """The user's own adapter, behind the module that `init` writes to pass the input on."""
    if ADAPTER not in map(module_of, functions) or then.holds(f"{ADAPTER}:"):
        return []
    if not (path := today.find(f"{ADAPTER}.py")):
        return []
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):
        return []  # Importing it will say so.
    return [f"{node.module}:" for node in body if isinstance(node, ast.ImportFrom)][:1]


def _copy_scripts(
    suite: SuiteFile, folder: Path, repository: Repository, commit: str, tree: Path
) -> list[Concern]:
    """A program's imports cannot be seen, so a new script must name a file of the commit."""
    assert not isinstance(suite.task, str)
    top = repository.top

    def by_name(paths: Iterable[Path]) -> dict[str, Path]:
        inside = {str(p.relative_to(top)): p for p in paths if top in p.parents and not is_tool(p)}
        ignored = ignored_among(top, list(inside))
        return {name: path for name, path in inside.items() if name not in ignored}

    scripts = named_files(suite.task.program or (), folder)
    named = by_name(Path(os.path.normpath(folder / name)) for name in scripts)
    if not (new := {name: path for name, path in named.items() if not (tree / name).exists()}):
        return []
    used = named | by_name(p for path in new.values() for p in _named_in(path, (folder, top)))
    adapter, others = some(list(new)), [name for name in used if name not in new]
    if lacking := [name for name in others if not (tree / name).exists()]:
        raise _needs_more(adapter, lacking)
    if not others:
        raise _is_the_agent(adapter, "names none of that commit's files")
    _require_not_moved(new, repository.deleted_since(commit), tree)
    for path in new.values():
        _copy(path, top, tree)
    return [concerns.adapter(adapter, commit, others)]


def _named_in(script: Path, roots: tuple[Path, ...]) -> Iterator[Path]:
    """By a path, or as a module in the script's own language."""
    folders = (script.parent, *roots, *(root / "src" for root in roots))
    for word in dict.fromkeys(re.findall(r"[\w./-]+", script.read_text("utf-8", "replace"))):
        stems = (word.removesuffix(".js"), word.replace(".", "/"))
        modules = (f"{s}{end}{script.suffix}" for s in stems for end in ("", "/index", "/__init__"))
        for name in (word, *modules):
            paths = (os.path.normpath(folder / name) for folder in folders)
            yield from map(Path, filter(os.path.isfile, paths))


def _is_the_agent(adapter: str, sign: str) -> UsageError:
    return UsageError(
        f"{adapter} is new since that commit, and {sign}. So both sides would run today's agent. "
        f"{_MERGE_FIRST}"
    )


def _needs_more(adapter: str, new: list[str]) -> UsageError:
    return UsageError(
        f"{adapter} is new since that commit, and so is {some(new)}, which it needs. Only the "
        "task's own file is taken from today, because the others may be the agent. If they "
        f"are not, move their code into it. Otherwise: {_MERGE_FIRST}"
    )


def _require_not_moved(modules: dict[str, Path], deleted: list[str], tree: Path) -> None:
    """Git sees no rename to a file that was never added, so it gets copies to compare."""
    suffixes = {path.suffix for path in modules.values()}
    old = {name: tree / name for name in deleted if Path(name).suffix in suffixes}
    with scratch_folder() as scratch:
        for side, files in (("old", old), ("new", modules)):
            (scratch / side).mkdir()
            for name, path in files.items():
                if path.is_file() and (path.suffix != ".py" or has_code(path)):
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
        raise _needs_more(adapter, new)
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


def copy_new_prompts(params: Mapping[str, Any], today: Path, then: Path) -> None:
    """A variant of today may name a file that the commit lacks."""
    for name in (str(value["file"]) for value in params.values() if is_from_file(value)):
        source, copy = today / name, then / name
        if source.is_file() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)


def _copy(path: Path, top: Path, tree: Path) -> None:
    copy = tree / path.relative_to(top)
    if copy.parent.resolve().is_relative_to(tree):  # Else its folder is a link to today's.
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)  # It may be a link to today's file.
        shutil.copy(path, copy)
