"""`dataset lint`: flaws in the cases, and slices that are too small for their rules."""

from samecase.datasets.lint import Flaw, Lint, lint
from samecase.evaluators import BuiltIn, Judge
from samecase.evaluators.parts import applies
from samecase.gate import thin_slices
from samecase.model import Case
from samecase.workspace import Workspace


def lint_cases(workspace: Workspace) -> Lint:
    suite = workspace.suite
    checks = [suite.evaluators.judges.get(n, table) for n, table in suite.evaluators.tables.items()]

    def can_score(case: Case) -> bool:
        return any(not isinstance(c, BuiltIn | Judge) or applies(c, case) for c in checks)

    found = lint(suite.dataset, suite.prompt_texts(), can_score)
    for cases, message in thin_slices(suite.file.rules, suite.dataset):
        found.flaws.append(Flaw("small_slice", "warning", cases, message))
    return found
