"""Changes to the file of cases, each with its entry in the ledger."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from samecase.commands.record import new_record
from samecase.datasets import as_lines
from samecase.datasets.cases import as_written
from samecase.datasets.files import read_bytes
from samecase.errors import UsageError
from samecase.ledger import AnyEntry
from samecase.model import Case, Dataset
from samecase.model.attachments import references
from samecase.suite.journal import write_together
from samecase.workspace import Workspace


def cases_so_far(workspace: Workspace) -> Dataset:
    """It keeps other commands from changing them until this one ends."""
    workspace.lock("contract")
    return workspace.suite.dataset if _written(workspace).strip() else Dataset([])


def append_cases(workspace: Workspace, cases: Sequence[Case], reason: str, by: str | None) -> str:
    """Of cases from elsewhere. Gives the ledger's entry."""
    workspace.lock("contract")
    written = _written(workspace)
    lines = as_lines(as_written(case, is_foreign=True) for case in cases)
    line_end = b"" if written[-1:] in b"\n" else b"\n"
    return _write(workspace, written + line_end + lines, [case.id for case in cases], reason, by)[0]


def set_expectations(
    workspace: Workspace, expected: Mapping[str, Any], cause: AnyEntry, *, is_foreign: bool
) -> list[str]:
    """Writes them together with the entry that causes them, and gives the ledger's new files.

    `UNSET` removes an expectation. Every other line of the file stays as it is.
    """
    if not expected:
        return [str(workspace.suite.ledger.append(cause))]
    cases = iter(cases_so_far(workspace))
    lines = _written(workspace).splitlines(keepends=True)
    for at, line in enumerate(lines):
        if (
            not (text := line.decode("utf-8-sig").strip())
            or (case := next(cases)).id not in expected
        ):
            continue
        fields = msgspec.json.decode(text) | {"expected_output": expected[case.id]}
        if expected[case.id] is UNSET:
            del fields["expected_output"]
        # An agent's output must never come to name a file.
        if is_foreign and any(references(expected[case.id])):
            if case.files:
                raise UsageError(f"{case.id}: the output names a file. Write it there by hand.")
            fields["files"] = False
        lines[at] = as_lines([fields]).rstrip() + line[len(line.rstrip()) :]
    return _write(workspace, b"".join(lines), list(expected), cause.reason, cause.by, cause)


def _written(workspace: Workspace) -> bytes:
    path = workspace.suite.cases_path
    return read_bytes(path) if path.exists() else b""


def _write(
    workspace: Workspace,
    data: bytes,
    ids: Sequence[str],
    reason: str,
    by: str | None,
    *causes: AnyEntry,
) -> list[str]:
    """The record vouches for these cases alone, unless the ledger begins with them."""
    suite = workspace.suite
    suite.assume_cases(data)
    keys = [f"case:{id}" for id in ids] if suite.ledger.contract() else None
    record = new_record(workspace, reason, by, only=keys, after=causes)
    return [str(path) for path in write_together(suite, data, ids, [*causes, record])]
