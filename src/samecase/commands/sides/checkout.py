"""A commit's files in a temporary folder, and the variant that they define."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from samecase.agents import AgentSpec, Checkout
from samecase.commands.sides.adapter import lend_adapter
from samecase.commands.sides.ignored import link_ignored
from samecase.commands.sides.tree import write_tree
from samecase.errors import UsageError, suggest
from samecase.git import Repository
from samecase.privacy import Secrets
from samecase.project import Project, is_installed, is_tool
from samecase.suite import LoadedSuite, SuiteFile, read_suite_file, read_variant


@contextmanager
def checked_out(
    today: LoadedSuite,
    commit: str,
    *,
    name: str,
    variant: str,
    secrets: Secrets,
) -> Iterator[AgentSpec]:
    """That commit's `variant`, under the name `name`."""
    repository = Repository(today.folder)
    place = f"{name} ({commit[:8]})"
    with TemporaryDirectory(prefix="samecase-", ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        tree = scratch / "tree"

        def moved(path: Path) -> Path:
            is_ours = path.is_relative_to(repository.top) and not is_installed(path)
            return tree / path.relative_to(repository.top) if is_ours else path

        project = Project([moved(root) for root in today.project.roots])
        try:
            caveats = write_tree(repository, commit, tree)
            links = link_ignored(repository, tree, for_command=not isinstance(today.file.task, str))
            for folder in (project.roots[0], cwd := moved(Path.cwd().resolve())):
                folder.mkdir(parents=True, exist_ok=True)
            suite = _suite_file(today, project, variant)
            caveats += lend_adapter(suite, today.project, project, repository, commit, tree)
            params = suite.variants.get(variant, {})
            spec = read_variant(name, params, suite, project, secrets, place)
        except UsageError as error:
            raise UsageError(f"{place}: {str(error).replace(f'{tree}/', '')}") from None
        if spec.remote:
            names = today.variant_names
            now = today.spec(variant if variant in names else names[-1], secrets)
            if problem := _why_todays(spec, now, project.roots[0], tree, repository.top):
                raise UsageError(f"{place}: {problem}")
        path = [str(moved(Path(entry).resolve())) for entry in sys.path]
        checkout = Checkout(
            commit,
            work_tree=str(repository.top),
            cwd=str(cwd),
            path=path,
            tree=str(tree),
            links=links,
            caveats=caveats,
        )
        yield replace(spec, checkout=checkout, scratch=str(scratch))


def _suite_file(today: LoadedSuite, project: Project, variant: str) -> SuiteFile:
    # The suite may be newer than the agent that it tests.
    path = project.roots[0] / today.path.name
    suite = read_suite_file(path) if path.exists() else today.file
    if suite.variants and variant not in suite.variants:
        hint = suggest(variant, suite.variants)
        raise UsageError(f"it has no variant {variant!r}. {hint} Name one: git:REF:VARIANT.")
    return suite


def _why_todays(then: AgentSpec, now: AgentSpec, folder: Path, tree: Path, top: Path) -> str | None:
    """Why an endpoint or a command would be today's agent, and not that commit's."""
    assert then.remote
    for word in then.remote.command or ():
        path = folder / word
        is_absolute = str(top) in word and not is_tool(Path(word))
        is_ours = path.is_file() and path.resolve().is_relative_to(tree)
        if is_absolute:
            return f"{word} would be today's. Write the path from the suite's folder."
        if Path(word).as_posix() in now.variant.files and not is_ours:
            return (
                f"{word} is not among that commit's files. Have the command build it, as in "
                'command = ["sh", "-c", "npm run -s build && node dist/agent.js"].'
            )
    if then.remote.command and then.variant.files:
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
