"""`dataset export`."""

from os import PathLike
from pathlib import Path

from samecase.commands.workspace import Workspace
from samecase.datasets import write_file
from samecase.datasets.exporting import cases_as
from samecase.datasets.outcomes import Exported


def export_cases(workspace: Workspace, file: str | PathLike[str], *, force: bool) -> Exported:
    dataset = workspace.suite.dataset
    write_file(Path(file), cases_as(dataset, Path(file)), replace=force)
    return Exported(file=str(file), count=len(dataset), noun="case")
