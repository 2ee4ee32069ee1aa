"""The baseline of a check that names none: the agent as it was before the change."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from samecase.errors import UsageError
from samecase.git import Repository, file_at, head_commit, ignored_among, tracked_files
from samecase.model import Concern
from samecase.model.files import NOT_COMPARED
from samecase.report import concerns
from samecase.scratch import scratch_folder
from samecase.sides.opening import SideOpener
from samecase.sides.reference import CommitRef, Runnable, VariantRef
from samecase.suite import LoadedSuite, read_suite_file
from samecase.suite.variants import is_from_file
from samecase.workspace import Workspace

_CANDIDATE = VariantRef("candidate")
Choice = tuple[Runnable, list[Concern]]


def default_baseline(workspace: Workspace, opener: SideOpener) -> Choice:
    if "baseline" in workspace.suite.variants:
        return _of_variants(workspace, opener)
    suite = workspace.suite
    commit, base = commit_before_change(suite), Repository(suite.folder).merge_base()
    if commit != base:
        try:
            opener.spec(before := CommitRef("baseline", commit), beside=_CANDIDATE)
        except UsageError:
            if _has_the_agent(suite, commit):
                raise
        else:
            return before, [concerns.commit_before(commit)]
    return CommitRef("baseline", base), []


def _of_variants(workspace: Workspace, opener: SideOpener) -> Choice:
    """Both would run the same broken code, so `baseline` gets the code as it was."""
    suite, todays = workspace.suite, VariantRef("baseline")
    is_endpoint = not isinstance(suite.file.task, str) and not suite.file.task.program
    if is_endpoint or not head_commit(suite.folder):
        return todays, []
    try:
        commit = commit_before_change(suite)
    except UsageError as error:
        if Repository(suite.folder).is_shallow:
            return todays, [concerns.no_history()]
        return todays, [concerns.variants_share_code(str(error))]
    has_other_code = _has_other_code(suite, commit)
    if not (has_other_code or _has_other_files(suite, commit)):
        return todays, []
    if why := opener.agents.why_only_here(opener.spec(todays, beside=_CANDIDATE)):
        return todays, [concerns.variants_share_code(why)]
    try:
        opener.spec(before := CommitRef("baseline", commit, "baseline"), beside=_CANDIDATE)
    except UsageError as error:
        if not _has_the_agent(suite, commit):
            return todays, []
        if not has_other_code:
            return todays, [concerns.variants_share_code(str(error))]
        step = "To run today's code on both sides: `samecase check baseline candidate`."
        raise UsageError(f"{error} {step}") from None
    return before, [concerns.variant_with_earlier_code(commit)]


def commit_before_change(suite: LoadedSuite) -> str:
    repository = Repository(suite.folder)
    base = repository.merge_base()
    if not repository.is_on_default_branch() or repository.has_edits():
        return base
    # Other new files, such as a report or a decision, must not move the baseline.
    is_committed = {suite.path.name, *_code(suite)} <= (tracked_files(suite.folder) or {}).keys()
    return (is_committed and repository.commit_before()) or base


def _has_the_agent(suite: LoadedSuite, commit: str) -> bool:
    """Whether the commit has the suite and some of its code, so that it ought to run."""
    then, code = tracked_files(suite.folder, commit) or {}, _code(suite)
    return suite.path.name in then and (not code or not code.isdisjoint(then))


def _code(suite: LoadedSuite) -> set[str]:
    """The task's modules, or the files that its command names, unless git ignores them."""
    task = suite.file.task
    names = suite.project.files(*suite.task_functions) if isinstance(task, str) else task.program
    return _paths(suite, names or ())


def _paths(suite: LoadedSuite, names: Iterable[str]) -> set[str]:
    root, top = suite.project.roots[0], suite.project.top
    # Unlike `Path.is_file`, this takes a word that is too long for a name.
    paths = (r / n for n in names for r in suite.project.roots if os.path.isfile(r / n))  # noqa: PTH113
    found = {Path(os.path.relpath(path, root)).as_posix() for path in paths if top in path.parents}
    return found - ignored_among(root, sorted(found))


def _has_other_code(suite: LoadedSuite, commit: str) -> bool:
    """Or other params among those that both variants get."""
    file = suite.file
    old, new = (file.params | suite.variants[name] for name in ("baseline", "candidate"))
    shared = [
        value["file"] for value in old.values() if is_from_file(value) and value in new.values()
    ]
    then, now = (tracked_files(suite.folder, each) or {} for each in (commit, None))
    if any(then.get(name) != now.get(name) for name in _code(suite) | _paths(suite, shared)):
        return True
    with scratch_folder() as scratch, suppress(UsageError):
        (copy := scratch / "suite").write_bytes(
            file_at(suite.folder, commit, suite.path.name) or b""
        )
        was = read_suite_file(copy)
        keys = ("task", "setup", "params", "gateway")
        return any(getattr(was, key) != getattr(file, key) for key in keys)
    return False


def _has_other_files(suite: LoadedSuite, commit: str) -> bool:
    """The agent may read any of them."""
    then, now = (
        {name: hash for name, hash in (suite.tracked(each) or {}).items() if hash != NOT_COMPARED}
        for each in (commit, None)
    )
    return then != now
