"""`dataset export`."""

from os import PathLike
from pathlib import Path

from samecase.datasets import write_file
from samecase.datasets.exporting import cases_as
from samecase.datasets.summaries import Exported
from samecase.workspace import Workspace


def export_cases(workspace: Workspace, file: str | PathLike[str], *, force: bool) -> Exported:
    dataset = workspace.suite.dataset
    write_file(Path(file), cases_as(dataset, Path(file)), replace=force)
    return Exported(file=str(file), count=len(dataset), noun="case")
