"""`dataset lint`: flaws in the cases, and slices that are too small for their rules."""

from samecase.commands.workspace import Workspace
from samecase.datasets.lint import Flaw, Lint, lint
from samecase.evaluators import Custom, Judge, JudgeTable
from samecase.evaluators.parts import applies
from samecase.gate import thin_slices
from samecase.model import Case


def lint_cases(workspace: Workspace) -> Lint:
    suite = workspace.suite
    checks = [
        Judge(name, t, t.rubric_text(suite.folder)) if isinstance(t, JudgeTable) else t
        for name, t in suite.file.evaluators.items()
    ]

    def can_score(case: Case) -> bool:
        return any(isinstance(c, Custom) or applies(c, case) for c in checks)

    found = lint(suite.dataset, suite.prompt_texts(), can_score)
    for cases, message in thin_slices(suite.file.rules, suite.dataset):
        found.flaws.append(Flaw("small_slice", "warning", cases, message))
    return found
