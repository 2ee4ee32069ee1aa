"""Keeps with each run the files that were read for it."""

from collections.abc import Callable

from samecase.model import Manifest, Reads
from samecase.project.reads import watcher
from samecase.store import Store


class ReadsKeeper:
    def __init__(self, store: Store, reads_here: Callable[[], Reads]) -> None:
        self._store, self._reads_here = store, reads_here
        self._here = Reads()
        self._changes_seen = -1
        self._is_told: set[tuple[str, bool]] = set()
        self._unsaved: dict[str, Manifest] = {}

    def add(self, run: Manifest, reads: Reads) -> None:
        if (merged := run.reads | reads) != run.reads:
            run.reads, self._unsaved[run.id] = merged, run

    def add_own(self, run: Manifest, *, with_task: bool) -> None:
        """What this process has read. `with_task` says that the run's agent is in it."""
        if watcher.look_again() != self._changes_seen:
            self._changes_seen, self._here = watcher.changes, self._reads_here()
            self._is_told.clear()
        if (run.id, with_task) not in self._is_told:
            self._is_told.add((run.id, with_task))
            self.add(run, self._here if with_task else Reads(evaluators=self._here.evaluators))

    def save(self) -> None:
        if self._unsaved:
            self._store.save_manifests(*self._unsaved.values())
            self._unsaved.clear()
