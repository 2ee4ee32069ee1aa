"""The `dataset` commands."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from samecase.datasets.summaries import Added, Exported, Generated, Imported
from samecase.ledger.results import History, Recorded
from samecase.workspace import Workspace

if TYPE_CHECKING:
    from samecase.datasets.lint import Lint


class Cases:
    """A suite's dataset, as `Suite.dataset`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(
        self,
        from_trace: str | PathLike[str],
        *,
        reason: str,
        expected: Any = UNSET,
        rubric: str | None = None,
        trace: str | None = None,
        conversation: bool = False,
        id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        by: str | None = None,
    ) -> Added:
        """Makes a redacted case of a file's trace, one in Langfuse, or the trial `RUN:CASE`.

        With `conversation`, it takes every turn of a chat log or of a Langfuse session.
        """
        from samecase.commands.dataset.add import add

        with Workspace(self._path) as workspace:
            return add(
                workspace,
                str(from_trace),
                trace_id=trace,
                conversation=conversation,
                expected=expected,
                rubric=rubric,
                reason=reason,
                id=id,
                metadata=dict(metadata or {}),
                by=by,
            )

    def generate(
        self,
        out: str | PathLike[str],
        *,
        kind: str,
        count: int = 20,
        instructions: str | Sequence[str] = (),
        model: str | None = None,
        base_url: str | None = None,
        force: bool = False,
    ) -> Generated:
        """Writes new cases: `typing`, `edge` or `injection`. Only `edge` asks a model."""
        from samecase.commands.dataset.generate.command import generate

        with Workspace(self._path) as workspace:
            return generate(
                workspace,
                kind,
                count,
                Path(out),
                instructions=[instructions] if isinstance(instructions, str) else instructions,
                model=model,
                base_url=base_url,
                force=force,
            )

    def log(self, case: str | None = None) -> History:
        """The ledger's entries, or those that changed one case."""
        from samecase.commands.dataset.history import history

        with Workspace(self._path) as workspace:
            return history(workspace, case)

    def diff(self, start: str | None = None, end: str | None = None) -> Recorded:
        """The changes between entries, `approved` or `git:REF`; by default, the unrecorded ones."""
        from samecase.commands.dataset.history import diff

        with Workspace(self._path) as workspace:
            return diff(workspace, start, end)

    def lint(self) -> "Lint":
        from samecase.commands.dataset.files import lint_cases

        with Workspace(self._path) as workspace:
            return lint_cases(workspace)

    def export(self, file: str | PathLike[str], *, force: bool = False) -> Exported:
        """Writes the cases as .jsonl, .json, .csv or .tsv."""
        from samecase.commands.dataset.files import export_cases

        with Workspace(self._path) as workspace:
            return export_cases(workspace, file, force=force)


def import_dataset(
    file: str | PathLike[str],
    out: str | PathLike[str],
    *,
    input: str | Sequence[str] = (),
    expected: str | Sequence[str] = (),
    id: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    log: bool = False,
    redact: bool = False,
    sample: int | None = None,
    metadata: str | Sequence[str] | None = None,
    force: bool = False,
) -> Imported:
    """Writes another tool's dataset, or any table, as native cases. It needs no suite.

    With `log`, the rows' own ids and answers are only metadata, and rows with no input are skipped.
    `metadata` names the other columns to keep; by default, all are kept.
    """
    from samecase.commands.dataset.files import import_file
    from samecase.datasets.importing import Options

    named = {"input": input, "expected_output": expected, "id": id or ()}
    kept = [metadata] if isinstance(metadata, str) else metadata
    return import_file(
        file, out, named, Options(encoding, sheet, log, redact, sample, kept), force=force
    )
