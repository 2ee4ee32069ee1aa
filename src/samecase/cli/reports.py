"""`--html`, `--markdown` and `--junit`: however a command ends, no earlier report outlives it."""

from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from samecase.cli.process import USAGE, explain
from samecase.errors import UsageError

if TYPE_CHECKING:
    from samecase.gate import Decision


class Reports:
    def __init__(self, **files: Path | None) -> None:
        self._files = {kind: path for kind, path in files.items() if path}

    def __enter__(self) -> Self:
        # This is what a kill leaves. It also finds a wrong path before any call is paid for.
        # A pipe is left out, because it cannot be written twice.
        files = {
            k: p for k, p in self._files.items() if p.is_file() or p.is_dir() or not p.exists()
        }
        _write_failure("invalid", "The command did not finish.", files)
        return self

    def write(self, decision: "Decision", suite: Path | None) -> None:
        if self._files:
            from samecase.api import write_reports

            write_reports(decision, suite=suite, **self._files)

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if isinstance(error, Exception):
            code, message = explain(error)
            with suppress(OSError, UsageError):  # The first error is the one to show.
                _write_failure("error" if code == USAGE else "invalid", message, self._files)


def _write_failure(status: str, message: str, files: dict[str, Path]) -> None:
    if files:
        from samecase.commands.reports import write_failure

        write_failure(status, message, files)
