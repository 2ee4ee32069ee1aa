"""Changes to the file of cases, each with its entry in the ledger."""

from collections.abc import Sequence

from samecase.commands.record import record
from samecase.commands.workspace import Workspace
from samecase.datasets import as_lines, write_file
from samecase.datasets.cases import as_written
from samecase.datasets.files import read_bytes
from samecase.model import Case, Dataset


def cases_so_far(workspace: Workspace) -> Dataset:
    """It keeps other commands from changing them until this one ends."""
    workspace.lock("contract")
    return workspace.suite.dataset if _written(workspace).strip() else Dataset([])


def append_cases(
    workspace: Workspace, cases: Sequence[Case], reason: str, by: str | None
) -> str | None:
    """Of cases from elsewhere. Gives the ledger's entry."""
    suite, before, written = workspace.suite, cases_so_far(workspace), _written(workspace)
    lines = as_lines(as_written(case, is_foreign=True) for case in cases)
    line_end = b"" if written[-1:] in b"\n" else b"\n"
    write_file(suite.folder / suite.file.dataset, written + line_end + lines)
    suite.dataset = Dataset([*before, *cases])
    return _record_only(workspace, cases, reason, by)


def _written(workspace: Workspace) -> bytes:
    path = workspace.suite.folder / workspace.suite.file.dataset
    return read_bytes(path) if path.exists() else b""


def _record_only(
    workspace: Workspace, cases: Sequence[Case], reason: str, by: str | None
) -> str | None:
    """It vouches for these cases alone, unless the ledger begins with them."""
    keys = [f"case:{case.id}" for case in cases] if workspace.suite.ledger.contract() else None
    return record(workspace, reason, by, only=keys).entry
