"""A suite's evaluators, made from their tables. Only `loaded` imports the user's code."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from samecase.errors import UsageError, some
from samecase.evaluators import (
    BuiltIn,
    Custom,
    Evaluator,
    EvaluatorTable,
    FunctionEvaluator,
    Judge,
    JudgeTable,
    ModelTable,
    PairwiseTable,
    SameAsBaseline,
    judge_of,
)
from samecase.evaluators.injection import ResistsInjection
from samecase.evaluators.parts import applies
from samecase.evaluators.values import JsonSubset
from samecase.model import Dataset, Metric
from samecase.project import Project
from samecase.suite.config import SuiteFile


class Evaluators:
    def __init__(
        self, path: Path, file: SuiteFile, project: Project, dataset: Callable[[], Dataset]
    ) -> None:
        self._path, self._file, self._project, self._dataset = path, file, project, dataset
        self._folder = path.parent

    @cached_property
    def tables(self) -> dict[str, EvaluatorTable]:
        """A suite that has none compares the outputs, and checks any expectation that it has."""
        written: dict[str, EvaluatorTable] = self._file.evaluators or {
            "outputs": SameAsBaseline(use="same_as_baseline"),
            "expected": JsonSubset(use="json_subset", optional=True),
        }
        return {
            name: table
            for name, table in (written | self._for_generated_cases(written)).items()
            if name not in self.absent_judges and not self._is_waiting(table)
        }

    def _for_generated_cases(self, written: dict[str, EvaluatorTable]) -> dict[str, EvaluatorTable]:
        added: dict[str, EvaluatorTable] = {}
        uses = {table.use for table in written.values()}
        cases = [case for case in self._dataset() if case.is_generated]
        if "resists_injection" not in uses and any(case.injection for case in cases):
            added["resists_injection"] = ResistsInjection(use="resists_injection")
        is_compared = not uses.isdisjoint(["same_as_baseline", "pairwise"])
        if not is_compared and any(case.awaits_an_expectation for case in cases):
            added["new_outputs"] = SameAsBaseline(use="same_as_baseline", only_new=True)
        return {name: table for name, table in added.items() if name not in written}

    def _is_waiting(self, table: EvaluatorTable) -> bool:
        return isinstance(table, JsonSubset) and table.optional and not self._applies(table)

    def _applies(self, table: BuiltIn) -> bool:
        return any(applies(table, case) for case in self._dataset())

    @property
    def absent_judges(self) -> dict[str, str]:
        """Each judge that is left out, with the variable that it lacks."""
        tables = self._file.evaluators.items()
        needs = {n: t.only_with for n, t in tables if isinstance(t, ModelTable) and t.only_with}
        return {name: variable for name, variable in needs.items() if not os.environ.get(variable)}

    @cached_property
    def judges(self) -> dict[str, Judge]:
        return {
            name: judge_of(name, table, table.rubric_text(self._folder))
            for name, table in self.tables.items()
            if isinstance(table, JudgeTable | PairwiseTable)
        }

    @cached_property
    def loaded(self) -> list[Evaluator]:
        """All that a runner calls, each found fit for the cases."""
        if not self.tables:
            unset = some(list(self.absent_judges.values()))
            fix = f"Set {unset}" if unset else "Give a case an expected_output"
            raise UsageError(f"{self._path}: no evaluator can run. {fix}.")
        evaluators = list(filter(None, map(self._load, self.tables)))
        for metric in (*(each.metric for each in evaluators), *self.built_in_comparers.values()):
            if metric.reads_state and not self._file.final_state:
                raise UsageError(
                    f"{self.place(metric.name)}: it reads the final state. Add final_state = "
                    '"module:function".'
                )
        return evaluators

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return {e.metric.name: e.metric for e in self.loaded if not e.metric.compares}

    @cached_property
    def comparers(self) -> dict[str, Metric]:
        """The metrics that need both sides' outputs."""
        called = {e.metric.name: e.metric for e in self.loaded if e.metric.compares}
        return self.built_in_comparers | called

    @property
    def built_in_comparers(self) -> dict[str, Metric]:
        tables = self.tables.items()
        same = {n: table.metric(n) for n, table in tables if isinstance(table, SameAsBaseline)}
        pairwise = (name for name, table in tables if isinstance(table, PairwiseTable))
        return same | {name: self.judges[name].metric for name in pairwise}

    def place(self, name: str) -> str:
        return f"{self._path}: evaluators.{name}"

    def _function(self, name: str, table: Custom) -> Evaluator:
        call = self._project.load(table.use, self.place(name))
        return FunctionEvaluator(name, table, call, self._project.files(table.use))

    def _load(self, name: str) -> Evaluator | None:
        table, place = self.tables[name], self.place(name)
        if isinstance(table, ModelTable):
            self.judges[name].require_fit(self._dataset(), place)
            return self.judges[name]
        if isinstance(table, Custom):
            return self._function(name, table)
        if not isinstance(table, BuiltIn):
            return None
        if not self._applies(table):
            raise UsageError(
                f"{place}: no case has {table.needs}, so it could score nothing. Correct the "
                f"evaluator, or the cases in {self._file.dataset}."
            )
        return table.evaluator(name)
