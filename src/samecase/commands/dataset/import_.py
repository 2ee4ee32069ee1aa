"""`dataset import`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from samecase.datasets import write_file
from samecase.datasets.exporting import cases_as
from samecase.datasets.importing import import_cases
from samecase.datasets.outcomes import Imported
from samecase.errors import UsageError


def import_file(
    file: str | PathLike[str],
    out: str | PathLike[str],
    named: Mapping[str, str | Sequence[str]],
    *,
    encoding: str,
    sheet: str | None,
    force: bool,
) -> Imported:
    """`named` has the columns that the user chose for each field of a case."""

    if Path(out).suffix.lower() != ".jsonl" or Path(out).resolve() == Path(file).resolve():
        raise UsageError(f"--out {out}: name a new file that ends in .jsonl.")
    columns = {
        field: [names] if isinstance(names, str) else names for field, names in named.items()
    }
    dataset, format, left_out = import_cases(Path(file), columns, encoding=encoding, sheet=sheet)
    write_file(Path(out), cases_as(dataset, Path(out), is_foreign=True), replace=force)
    return Imported(
        file=str(out),
        format=format,
        cases=len(dataset),
        expectations=sum(case.has_expectation for case in dataset),
        dataset=dataset.version,
        left_out=left_out,
    )
