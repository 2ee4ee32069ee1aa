"""What one command works with: the suite as it is now, its store, and a runner."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from samecase.errors import UsageError, some
from samecase.model import Case, Manifest, Rule
from samecase.privacy import read_env_files
from samecase.project import Visit
from samecase.replay import Replay
from samecase.runner import Progress, Runner, RunSettings
from samecase.runner.library import Library
from samecase.store import Store
from samecase.store.replies import REPLIES, ReplyStore
from samecase.suite import LoadedSuite
from samecase.suite.journal import journal_path, recover
from samecase.suite.users import require_playable
from samecase.tracing import PriceList

if TYPE_CHECKING:
    from samecase.agents.dask import Cluster


class Workspace(ExitStack):
    def __init__(
        self,
        path: Path,
        on_progress: Callable[[Progress], None] = lambda progress: None,
        cancel: threading.Event | None = None,
    ) -> None:
        super().__init__()
        self.visit = Visit()
        self.suite = LoadedSuite(path)
        read_env_files([*self.suite.project.roots, Path.cwd()])
        self.settings = self.suite.file.run
        self.notes: list[str] = []
        """What the user should know about this command, beside its result."""
        self.caveats: list[str] = []
        """Like notes, but they limit what the result means."""
        self.is_recording = False
        self.cluster: str | None = None
        self.isolates = False
        """Whether the work tree's Python task gets a process for each side."""
        self.is_fresh = False
        """Whether no stored model reply may be used."""
        self._library: Library | None = None
        self._on_progress = on_progress
        self._cancel = cancel
        self._locks: set[str] = set()

    def __enter__(self) -> Self:
        if journal_path(self.suite).exists():
            with self._file_lock("contract"):
                recover(self.suite)
        self.enter_context(self.visit)
        return self

    @cached_property
    def store(self) -> Store:
        return self.enter_context(closing(Store(self.suite.folder / ".samecase", self._cases)))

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

    @property
    def replay(self) -> Replay | None:
        if not (table := self.suite.file.replay):
            return None
        return Replay(table, self.suite.recording, is_recording=self.is_recording)

    @cached_property
    def dask(self) -> "Cluster":
        if not find_spec("distributed"):
            raise UsageError("--dask needs Dask. Install it: pip install 'samecase[dask]'.")
        from samecase.agents.dask import Cluster

        assert self.cluster
        return self.enter_context(Cluster(self.cluster, self.settings.concurrency))

    def override(self, settings: Mapping[str, Any]) -> Self:
        """Replaces the suite's `[run]` settings by those that are not `None`."""
        given = {key: value for key, value in settings.items() if value is not None}
        try:
            self.settings = RunSettings(**self.settings.model_dump() | given)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = error["loc"][0] if error["loc"] else "settings"
            raise UsageError(f"{name}: {error['msg'].replace('Input', 'it')}.") from None
        return self

    def validate(self) -> dict[str, Rule]:
        """Finds every mistake in the suite that can be found before a call, and gives its rules."""
        suite = self.suite
        _ = suite.run_evaluators
        if not isinstance(task := suite.file.task, str):
            task.require_fit(suite.dataset, str(suite.path))
        require_playable(suite.dataset, suite.file.user, str(suite.path))
        if absent := suite.evaluators.absent_judges:
            unset = some(sorted(set(absent.values())))
            self.caveats.append(
                f"Without {unset}, these judges are left out: {some(list(absent))}."
            )
        for judge in suite.evaluators.judges.values():
            self.caveats += judge.blind_spots()
        return suite.rules(suite.metrics | suite.evaluators.comparers, suite.dataset)

    def prepare_reuse(self, origin: str, runs: Sequence[Manifest], *, always: bool = False) -> None:
        """`always` is for a check, which also says what reuse would have saved."""
        age, replies = self.settings.reuse_seconds, None
        if age:
            replies = self.enter_context(closing(ReplyStore(self.store.folder / REPLIES)))
        if age and not self.is_fresh:
            for run in runs:
                run.shares_replies |= not run.finished and bool(run.variant.fingerprint)
        if age or always:
            self._library = Library(
                replies, origin, 0 if self.is_fresh else age, self.store.secrets
            )

    def stop_reusing(self) -> None:
        self.is_fresh = True
        if self._library:
            self._library.stop_lending()

    def runner(self, first_pass: int) -> Runner:
        suite = self.suite
        beside_the_task = [*suite.evaluator_functions, *suite.harness.functions]
        user = suite.file.user
        tables = [judge.table for judge in suite.evaluators.judges.values()] + (
            [user] if user else []
        )
        named = (name for table in tables for name in table.variables if name in os.environ)
        self.store.secrets.share({os.environ[name]: name for name in named})
        if user and user.model and any(case.user for case in suite.dataset):
            user.chat().require_key(f"{suite.path}: user")
        for name, judge in suite.evaluators.judges.items():
            judge.try_settings(suite.evaluators.place(name))
        return Runner(
            self.store,
            self.suite.evaluators.loaded,
            self.settings,
            PriceList(self.suite.file.prices),
            first_pass=first_pass,
            reads_here=partial(suite.project.reads, suite.task_functions, beside_the_task),
            library=self._library,
            state_readers=suite.state_readers,
            on_progress=self._on_progress,
            cancel=self._cancel,
        )
