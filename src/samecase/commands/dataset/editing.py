"""Changes to the file of cases, each with its entry in the ledger."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from samecase.commands.record import record
from samecase.commands.workspace import Workspace
from samecase.datasets import as_lines, write_file
from samecase.datasets.cases import as_written
from samecase.datasets.files import read_bytes
from samecase.errors import UsageError
from samecase.model import Case, Dataset
from samecase.model.attachments import references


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


def set_expectations(
    workspace: Workspace, expected: Mapping[str, Any], reason: str, by: str | None
) -> str | None:
    """Every other line of the file stays as it is. Gives the ledger's entry."""
    suite, cases = workspace.suite, iter(cases_so_far(workspace))
    lines = _written(workspace).splitlines(keepends=True)
    for at, line in enumerate(lines):
        if (
            not (text := line.decode("utf-8-sig").strip())
            or (case := next(cases)).id not in expected
        ):
            continue
        fields = msgspec.json.decode(text) | {"expected_output": expected[case.id]}
        # An agent's output must never come to name a file.
        if any(references(expected[case.id])) and fields["expected_output"] != case.expected_output:
            if case.files:
                raise UsageError(f"{case.id}: the output names a file. Write it there by hand.")
            fields["files"] = False
        lines[at] = as_lines([fields]).rstrip() + line[len(line.rstrip()) :]
    write_file(suite.folder / suite.file.dataset, b"".join(lines))
    suite.forget_cases()
    return _record_only(workspace, [suite.dataset.cases[id] for id in expected], reason, by)


def _written(workspace: Workspace) -> bytes:
    path = workspace.suite.folder / workspace.suite.file.dataset
    return read_bytes(path) if path.exists() else b""


def _record_only(
    workspace: Workspace, cases: Sequence[Case], reason: str, by: str | None
) -> str | None:
    """It vouches for these cases alone, unless the ledger begins with them."""
    keys = [f"case:{case.id}" for case in cases] if workspace.suite.ledger.contract() else None
    return record(workspace, reason, by, only=keys).entry
