"""A commit's files in a temporary folder, and the variant that they define."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from samecase.agents import AgentSpec, Checkout
from samecase.checkout.adapter import copy_adapter, copy_evaluators, copy_harness, copy_new_prompts
from samecase.checkout.copying import new_tree
from samecase.checkout.declared import Declared
from samecase.checkout.environment import installed, search_path
from samecase.checkout.libraries import (
    Imports,
    changed_libraries,
    with_own_libraries,
    with_todays_libraries,
)
from samecase.checkout.tree import Edits, apply_edits, write_tree
from samecase.checkout.worlds import add_ignored
from samecase.errors import UsageError, suggest
from samecase.git import Repository, outside_hooks
from samecase.project import Project, is_installed, is_tool
from samecase.project.source import imports_by_name
from samecase.scratch import scratch_folder
from samecase.suite import LoadedSuite, SuiteFile, read_suite_file, read_variant
from samecase.suite.variants import named_files
from samecase.workspace import Workspace


@contextmanager
def checked_out(
    workspace: Workspace, commit: str, *, name: str, variant: str, edits: Edits | None = None
) -> Iterator[AgentSpec]:
    """That commit's `variant`, under the name `name`. Under its own name, it has today's params."""
    repository = Repository(workspace.suite.folder)
    place = f"{name} ({commit[:8]})"
    with ExitStack() as stack:
        tree = new_tree(stack.enter_context(scratch_folder()), repository.top)
        try:
            copy = _Copy(workspace, repository, commit, tree, edits or {})
            spec = copy.spec(name, variant, place, stack)
        except UsageError as error:
            problem = workspace.store.secrets.scrub(str(error).replace(f"{tree}/", ""))
            raise UsageError(f"{place}: {problem}") from None
        yield spec


class _Copy:
    """The commit's counterpart of the work tree."""

    def __init__(
        self, workspace: Workspace, repository: Repository, commit: str, tree: Path, edits: Edits
    ) -> None:
        self._edits = edits
        self._repository, self._commit, self._tree = repository, commit, tree
        self._today, self._secrets = workspace.suite, workspace.store.secrets
        self._variables = workspace.visit.environment
        self._project = Project([self._moved(root) for root in self._today.project.roots])

    def spec(self, name: str, variant: str, place: str, stack: ExitStack) -> AgentSpec:
        today, project, repository, tree = self._today, self._project, self._repository, self._tree
        checkout = self._write()
        suite = _suite_file(today, project, variant, has_todays_params=name == variant)
        environment = None
        if table := today.file.install:
            # Before the links, through which an installer would write to the work tree.
            is_kept = isinstance(suite.task, str)
            installing = installed(
                table,
                tree=tree,
                cwd=project.roots[0],
                cache=today.folder.resolve() / ".samecase" / "libraries",
                key=(is_kept and self._declared(tree).hashes) or None,
                variables=self._variables,
            )
            environment = stack.enter_context(installing)
        if (project.roots[0] / today.path.name).exists():
            checkout.unrelated = suite.unrelated
        is_built = bool(suite.build)
        checkout.ignored = add_ignored(today, repository, tree, is_built=is_built, is_commit=True)
        checkout.concerns += copy_adapter(
            suite, today.project, project, repository, self._commit, tree
        )
        params = suite.variants.get(variant, {})
        spec = read_variant(name, params, suite, project, self._secrets, place)
        if spec.remote:
            self._require_own_agent(spec, variant)
        of_the_harness = list(copy_harness(today, spec, repository.top, tree))
        copy_evaluators(today, spec, repository.top, tree)
        then, now = (self._declared(top, spec) for top in (tree, repository.top))
        own_path = search_path(environment.python, self._variables) if environment else []
        checkout.changed_libraries = changed_libraries(then, now, self._imports(spec), own_path)
        if environment:
            checkout = with_own_libraries(checkout, spec, environment, then, now)
        else:
            checkout = with_todays_libraries(checkout, spec, then, now)
        checkout.concerns += [] if spec.remote else of_the_harness
        return replace(spec, checkout=checkout)

    def _write(self) -> Checkout:
        concerns = write_tree(self._repository, self._commit, self._tree)
        apply_edits(self._tree, self._edits)
        for folder in (self._project.roots[0], cwd := self._moved(Path.cwd().resolve())):
            folder.mkdir(parents=True, exist_ok=True)
        return Checkout(
            self._commit,
            work_tree=str(self._repository.top),
            tree=str(self._tree),
            cwd=str(cwd),
            path=[str(self._moved(Path(entry).resolve())) for entry in sys.path],
            variables=outside_hooks(self._variables),
            concerns=concerns,
        )

    def _moved(self, path: Path) -> Path:
        top = self._repository.top
        is_ours = path.is_relative_to(top) and not is_installed(path)
        return self._tree / path.relative_to(top) if is_ours else path

    def _imports(self, spec: AgentSpec) -> Imports:
        sides = ((self._project, spec.functions), (self._today.project, self._today.task_functions))
        found = [each for project, task in sides for each in project.imports(*task).items()]
        own = {name.partition(".")[0] for name, file in found if file}
        names = {name for name, _ in found if name.partition(".")[0] not in own}
        sources = (path for project, task in sides for path in project.sources(*task))
        return Imports(names, are_all=not any(map(imports_by_name, sources)))

    def _declared(self, top: Path, spec: AgentSpec | None = None) -> Declared:
        """From the folders of the suite and of the agent's files, and those above them."""
        tree, roots, file = self._tree, self._project.roots, self._today.file
        places = [*roots, *(path.parent for path in (spec.paths().values() if spec else ()))]
        inside = [place.relative_to(tree) for place in places if place.is_relative_to(tree)]
        folders = {folder for place in inside for folder in (place, *place.parents)}
        named = []
        if file.install:
            words = re.findall(r"[\w./-]+", " ".join(file.install.command))
            paths = (Path(os.path.normpath(roots[0] / name)) for name in words + file.install.files)
            named = [str(path.relative_to(tree)) for path in paths if tree in path.parents]
        return Declared(top, folders, named)

    def _require_own_agent(self, then: AgentSpec, variant: str) -> None:
        assert then.remote
        names, folder = self._today.variant_names, self._project.roots[0]
        now = self._today.spec(variant if variant in names else names[-1], self._secrets)
        if problem := _why_todays(then, now, folder, self._tree, self._repository.top):
            raise UsageError(problem)
        program = Path((then.remote.program or [""])[0])
        is_todays = is_tool(program) or program.name.startswith("python")
        if self._today.file.install and program.is_absolute() and is_todays:
            raise UsageError(f"{program} would run with today's libraries. Write {program.name}.")


def _suite_file(
    today: LoadedSuite, project: Project, variant: str, *, has_todays_params: bool
) -> SuiteFile:
    # The suite may be newer than the agent that it tests.
    path = project.roots[0] / today.path.name
    suite = read_suite_file(path) if path.exists() else today.file
    if today.file.build and (suite is today.file or not suite.build):
        # So may its [build] be. A commit that lacks the script has nothing to build.
        named = named_files(today.file.build.command, today.project.roots[0])
        scripts = {*named} - {*today.ignored(named)}
        has_scripts = all((project.roots[0] / name).exists() for name in scripts)
        suite = suite.model_copy(update={"build": today.file.build if has_scripts else None})
    if has_todays_params:
        params = suite.variants.get(variant, {}) | today.variants[variant]
        copy_new_prompts(suite.params | params, today.folder, project.roots[0])
        return suite.model_copy(update={"variants": {variant: params}})
    if suite.variants and variant not in suite.variants:
        hint = suggest(variant, suite.variants)
        raise UsageError(f"it has no variant {variant!r}. {hint} Name one: git:REF:VARIANT.")
    return suite


def _why_todays(then: AgentSpec, now: AgentSpec, folder: Path, tree: Path, top: Path) -> str | None:
    """Why an endpoint or a command would be today's agent, and not that commit's."""
    assert then.remote
    for word in then.remote.program or ():
        path = folder / word
        is_absolute = str(top) in word and not is_tool(Path(word))
        is_ours = path.is_file() and path.resolve().is_relative_to(tree)
        if is_absolute:
            return f"{word} would be today's. Write the path from the suite's folder."
        if Path(word).as_posix() in now.variant.files and not (is_ours or then.build):
            return (
                f"{word} is not among that commit's files. Have the suite build it, with a table "
                '[build] and a line such as command = ["npm", "run", "build"].'
            )
    if then.remote.start or (then.remote.command and (then.variant.files or then.build)):
        return None
    # A checkout brings back no server and no installed program, only what is sent to them.
    versions = [(spec.variant.files, spec.params.get("version")) for spec in (then, now)]
    is_unknown = then.remote.url and not now.variant.is_pinned and then.params == now.params
    if versions[0] == versions[1] and not is_unknown:
        return None
    return (
        "samecase cannot start that commit's agent, so both sides would reach today's. Give each "
        "side a variant with its own address, or compare with an approved run: `samecase check "
        "approved candidate`."
    )
