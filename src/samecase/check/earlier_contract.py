"""What a change does to the contract, and the suite as it was before, for a second verdict."""

import sys
from collections.abc import Callable, Iterator
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path

from samecase.check.contract import contract_at, merge_base, suite_at
from samecase.errors import UsageError, describe, some
from samecase.evaluators import Custom, Evaluator, FunctionEvaluator
from samecase.git import is_as_in
from samecase.ledger.contract import amendments
from samecase.model import Dataset, Manifest
from samecase.model.checks import ContractChange
from samecase.model.files import ABSENT, NOT_COMPARED
from samecase.project import Project
from samecase.project.files import differ_only_in_comments
from samecase.project.modules import module_of
from samecase.runner import Side
from samecase.suite import LoadedSuite
from samecase.suite.config import SuiteFile
from samecase.suite.evaluators import Evaluators
from samecase.workspace import Workspace

DEFAULTS_REMOVED = "the default evaluators removed"


def contract_change(workspace: Workspace, baseline: Side, candidate: Manifest) -> ContractChange:
    """Call it after the first pass, which shows the files that evaluators read."""
    suite, old = workspace.suite, baseline.run.manifest
    commit = old.commit if old.is_checkout and not old.approval else None
    base = commit or (candidate.commit and merge_base(workspace))
    if not base or not (then := suite_at(suite, base)):
        return ContractChange()
    file, cases = then
    change = ContractChange(new_cases=_new_cases(cases, suite.dataset))
    if commit:
        change.guards = file.guards.names(on=True)
        is_whole = not (candidate.selection.cases or candidate.selection.shard)
        if is_whole and baseline.spec:
            change.loosened = list(
                _loosened(workspace, commit, file, baseline.spec.project, candidate)
            )
    return change


def _new_cases(before: Dataset, now: Dataset) -> list[str]:
    """A case that only has a new id is not new."""
    if not (added := [case for case in now if case.id not in before.cases]):
        return []
    renamed = {case.question for case in before if case.id not in now.cases}
    return [case.id for case in added if case.question not in renamed]


def _loosened(
    workspace: Workspace, commit: str, file: SuiteFile, then: Project, candidate: Manifest
) -> Iterator[str]:
    suite = workspace.suite
    for each in amendments(contract_at(workspace, commit) or {}, suite.contract):
        is_judging = each.part in ("case", "evaluator", "rule") or (each.part, each.name) == (
            "settings",
            "run",
        )
        # A new rule takes the place of its evaluator's default one.
        is_new_rule = (each.part, each.how) == ("rule", "added")
        if is_new_rule or (is_judging and each.how not in ("added", "tightened")):
            yield str(each)
    if suite.file.evaluators and not file.evaluators and "outputs" not in suite.file.evaluators:
        yield DEFAULTS_REMOVED
    edited = [name for each in file.evaluators for name in _edited_files(suite, then, each)]
    read = (
        name
        for name, hash in candidate.reads.evaluators.items()
        if hash not in (ABSENT, NOT_COMPARED)
    )
    edited += [
        name
        for name in read
        if (then.roots[0] / name).is_file() and not is_as_in(suite.folder, commit, name)
    ]
    yield from (f"{name} changed" for name in dict.fromkeys(edited))


def _edited_files(suite: LoadedSuite, then: Project, evaluator: str) -> list[str]:
    """Its own. An edit of a module that the task uses too has a concern of its own."""
    if evaluator not in suite.file.evaluators:
        return []
    tasks = suite.project.files(*suite.task_functions)
    names = (name for name in suite.evaluator_files(evaluator) if name not in tasks)
    paths = {name: (then.find(name), suite.project.find(name)) for name in names}
    return [name for name, (old, new) in paths.items() if old and new and not _is_same(old, new)]


def _is_same(old: Path, new: Path) -> bool:
    return old.read_bytes().splitlines() == new.read_bytes().splitlines() or (
        old.suffix == ".py" and differ_only_in_comments(old, new)
    )


def earlier_suite(suite: LoadedSuite, commit: str, then: Project) -> LoadedSuite:
    """Today's agent, with that commit's cases, evaluators and rules. `then` has its files."""
    found = suite_at(suite, commit)
    assert found
    old, cases = found
    judging = {name: getattr(old.run, name) for name in ("repeats", "timeout", "deterministic")}
    file = suite.file.model_copy(
        update={
            "evaluators": old.evaluators,
            "rules": old.rules,
            "run_evaluators": {},
            "run": suite.file.run.model_copy(update=judging),
        }
    )
    return suite.with_contract(file, cases, _EarlierEvaluators(suite, file, then, lambda: cases))


class _EarlierEvaluators(Evaluators):
    def __init__(
        self, today: LoadedSuite, file: SuiteFile, then: Project, dataset: Callable[[], Dataset]
    ) -> None:
        super().__init__(today.path, file, today.project, dataset)
        self._today, self._then, self._folder = today, then, then.roots[0]

    def _function(self, name: str, table: Custom) -> Evaluator:
        """Its own module and its data are as they were. What it imports is today's."""
        today, module = self._today, module_of(table.use)
        tasks = today.project.files(*today.task_functions)
        found = self._then.imports(table.use)
        own = {file: path for file, path in filter(None, found.values()) if file not in tasks}
        edited = {
            file
            for file, path in own.items()
            if not ((new := today.project.find(file)) and _is_same(path, new))
        }
        is_beside_the_task = self._then.share_state(table.use, today.task_functions)
        main = found.get(module)
        if not main or (is_beside_the_task and not edited):
            return super()._function(name, table)
        if is_beside_the_task or edited - {main[0]}:
            raise UsageError(
                f"{name} cannot run as it was before the edit of {some(sorted(edited))}"
            )
        call = _loaded(main[1], module, table.use.rpartition(":")[2])
        return FunctionEvaluator(name, table, call, {main[0]: "as it was"})


def _loaded(path: Path, module: str, function: str) -> Callable[..., object]:
    spec = spec_from_file_location(f"{module}_as_it_was", path)
    assert spec
    assert spec.loader
    found = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(found)
        call: Callable[..., object] = attrgetter(function)(found)
    except Exception as error:
        raise UsageError(f"{path.name} cannot run as it was: {describe(error)}") from None
    finally:
        del sys.modules[spec.name]
    return call
