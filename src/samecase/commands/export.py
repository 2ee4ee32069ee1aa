"""`export`: a bundle, or one run as a table. `import` is `bundle.unpack`."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from samecase.bundle import Salvage, pack
from samecase.datasets import is_table, write_file
from samecase.datasets.exporting import run_as
from samecase.datasets.summaries import Exported
from samecase.datasets.writing import results_rows
from samecase.errors import UsageError
from samecase.model import Dataset, Run
from samecase.sides import ApprovalRef, find_manifest, parse_side, stored_run
from samecase.store.cases import masked
from samecase.workspace import Workspace


def export(workspace: Workspace, path: Path, run: str | None, *, force: bool) -> Exported:
    if run is not None:
        return _export_run(workspace, path, run, force=force)
    if is_table(path.name):
        raise UsageError(f"{path} would hold one run. Say which: --run RUN. A bundle ends in .zip.")
    if path.exists() and not force and not _is_bundle(path):
        raise UsageError(f"{path} exists and is not a bundle. Name another file, or add --force.")
    runs, left_out = pack(workspace.suite, workspace.store, path)
    return Exported(file=str(path), count=runs, noun="run", left_out=left_out)


def _export_run(workspace: Workspace, path: Path, side: str, *, force: bool) -> Exported:
    """A damaged trial keeps its row, with no scores."""
    reference, salvage = (
        parse_side(side, workspace.suite),
        Salvage(workspace.suite, workspace.store),
    )
    if isinstance(reference, ApprovalRef):
        run = stored_run(workspace, side)
    else:
        run = salvage.run(find_manifest(workspace, reference))
    write_file(path, run_as(_without_secrets(workspace, run), path), replace=force)
    return Exported(file=str(path), count=run.planned, noun="trial", left_out=salvage.left_out)


def _without_secrets(workspace: Workspace, run: Run) -> Run:
    return replace(run, dataset=Dataset(masked(run.dataset, workspace.store.secrets)))


def _is_bundle(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "bundle.json").exists()


def trial_rows(workspace: Workspace, run: str) -> list[dict[str, Any]]:
    stored = _without_secrets(workspace, stored_run(workspace, run))
    return [
        {key: value for key, value in row.items() if key != "metadata"}
        | {f"metadata.{key}": value for key, value in row["metadata"].items()}
        for row in results_rows(stored, whole=True)
    ]
