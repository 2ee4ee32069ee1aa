"""`dataset import`, `export` and `lint`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from samecase.datasets import write_file
from samecase.datasets.exporting import cases_as
from samecase.datasets.importing import Options, import_cases
from samecase.datasets.lint import Flaw, Lint, lint
from samecase.datasets.summaries import Exported, Imported
from samecase.errors import UsageError
from samecase.evaluators import BuiltIn, Judge
from samecase.evaluators.parts import applies
from samecase.gate import thin_slices
from samecase.model import Case
from samecase.workspace import Workspace


def import_file(
    file: str | PathLike[str],
    out: str | PathLike[str],
    named: Mapping[str, str | Sequence[str]],
    options: Options,
    *,
    force: bool,
) -> Imported:
    """`named` has the columns that the user chose for each field of a case."""

    if Path(out).suffix.lower() != ".jsonl" or Path(out).resolve() == Path(file).resolve():
        raise UsageError(f"--out {out}: name a new file that ends in .jsonl.")
    columns = {
        field: [names] if isinstance(names, str) else names for field, names in named.items()
    }
    if options.sample is not None and options.sample < 1:
        raise UsageError("--sample: give the number of cases to keep, at least 1.")
    conversion = import_cases(Path(file), columns, options._replace(suite=Path(out).parent))
    dataset = conversion.dataset
    write_file(Path(out), cases_as(dataset, Path(out), is_foreign=True), replace=force)
    conversion.images.copy()
    return Imported(
        images=len(conversion.images.named),
        file=str(out),
        format=conversion.format,
        cases=len(dataset),
        expectations=sum(bool(case.expectations) for case in dataset),
        dataset=dataset.version,
        left_out=conversion.left_out
        + [f"{name}: --metadata does not name it" for name in conversion.uncopied],
        rows=conversion.rows,
        redacted=conversion.redacted,
        metadata=list(dict.fromkeys(key for case in dataset for key in case.metadata)),
    )


def export_cases(workspace: Workspace, file: str | PathLike[str], *, force: bool) -> Exported:
    dataset = workspace.suite.dataset
    write_file(Path(file), cases_as(dataset, Path(file)), replace=force)
    return Exported(file=str(file), count=len(dataset), noun="case")


def lint_cases(workspace: Workspace) -> Lint:
    suite = workspace.suite
    checks = [suite.evaluators.judges.get(n, table) for n, table in suite.evaluators.tables.items()]

    def can_score(case: Case) -> bool:
        return any(not isinstance(c, BuiltIn | Judge) or applies(c, case) for c in checks)

    found = lint(suite.dataset, suite.prompt_texts(), can_score)
    for cases, message in thin_slices(suite.file.rules, suite.dataset):
        found.flaws.append(Flaw("small_slice", "warning", cases, message))
    return found
