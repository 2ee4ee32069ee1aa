"""What one command works with: the suite as it is now, its store, and the options."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from samecase.errors import UsageError
from samecase.model import Case, Selection
from samecase.privacy import read_env_files
from samecase.project import Visit
from samecase.runner import Cancelled, Progress, RunSettings
from samecase.scratch import remove_abandoned_folders
from samecase.store import Store
from samecase.suite import LoadedSuite
from samecase.suite.config import suite_path
from samecase.suite.journal import journal_path, recover

_SETTINGS = ("repeats", "concurrency", "max_calls", "max_cost")


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """What a command that runs cases was asked for. `None` leaves the suite's own setting."""

    selection: Selection = Selection()  # noqa: RUF009 (It is frozen.)
    repeats: int | None = None
    concurrency: int | None = None
    max_calls: int | None = None
    max_cost: float | None = None
    dask: str | None = None
    fresh: bool = False
    resume: bool = False
    locked: bool = False
    common: bool = False
    reuse_baseline: bool = False
    on_progress: Callable[[Progress], None] | None = None
    on_plan: Callable[[str], None] | None = None
    """It is told what a long command will cost, before that starts."""
    cancel: threading.Event | None = None


class Workspace(ExitStack):
    """Nothing is set on it after it is made. It ends what the command has started.

    A command that runs cases gives `options`, and waits for any other such command in this process.
    """

    def __init__(self, path: Path, options: CommandOptions | None = None) -> None:
        super().__init__()
        self.options = options or CommandOptions()
        self._locks: set[str] = set()
        remove_abandoned_folders()
        file = suite_path(path).resolve()
        visit = Visit(file, runs_cases=options is not None, while_waiting=self._stop_if_cancelled)
        self.visit = self.enter_context(visit)
        try:
            self.suite = LoadedSuite(path)
            read_env_files([*self.suite.project.roots, Path.cwd()])
            self.settings = _overridden(self.suite.file.run, self.options)
            if journal_path(self.suite).exists():
                with self._file_lock("contract"):
                    recover(self.suite)
        except BaseException:
            self.close()
            raise

    def _stop_if_cancelled(self) -> None:
        if self.options.cancel and self.options.cancel.is_set():
            raise Cancelled

    @cached_property
    def store(self) -> Store:
        return self.enter_context(closing(Store(self.suite.folder / ".samecase", self._cases)))

    @property
    def replies_folder(self) -> Path:
        return self.store.folder

    def _cases(self) -> list[Case]:
        with suppress(UsageError):  # Stored results can be read without them.
            return list(self.suite.dataset)
        return []

    def lock(self, name: str) -> None:
        """Waits for other commands that change these files, and keeps them out until the end.

        Call it before reading the files, or another command's change could be overwritten.
        """
        if name not in self._locks:
            self._locks.add(name)
            self.enter_context(self._file_lock(name))
            if name == "contract":  # The command that was waited for may have been killed.
                recover(self.suite)

    def _file_lock(self, name: str) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self.store.folder / f"{name}.lock")


class InnerWorkspace(Workspace):
    """For the checks that a command makes for itself. Its store is its own, so none of its runs can
    pass for a variant's latest. It shares the model replies and the cases' files."""

    def __init__(self, outer: Workspace, suite: LoadedSuite, folder: Path) -> None:
        ExitStack.__init__(self)
        self.options, self.visit, self.suite = outer.options, outer.visit, suite
        self.settings = _overridden(suite.file.run, self.options)
        self.store = self.enter_context(closing(Store(folder, self._cases)))
        self.store.files, self.store.secrets = outer.store.files, outer.store.secrets
        self._locks, self._outer = set(), outer

    @property
    def replies_folder(self) -> Path:
        return self._outer.replies_folder


def _overridden(settings: RunSettings, options: CommandOptions) -> RunSettings:
    given = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    try:
        return RunSettings(**settings.model_dump() | given) if given else settings
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = error["loc"][0] if error["loc"] else "settings"
        raise UsageError(f"{name}: {error['msg'].replace('Input', 'it')}.") from None
