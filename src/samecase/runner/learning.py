"""What a trial and its run learn from an attempt: its requests, its tools, the files it read."""

from collections.abc import Callable, Iterable

from samecase.agents.base import LoadedCode
from samecase.model import Manifest, Reads, Trace, Trial
from samecase.model.traces import NO_SIGN_OF_TOOLS, TRACES_TOOLS
from samecase.project.reads import watcher
from samecase.store import Store
from samecase.traffic.reuse import ReuseResult


def learn_of_tools(run: Manifest, trace: Trace) -> bool:
    """One trial that shows a tool shows that the others would have shown theirs.

    Gives whether this trace must wait for such a trial.
    """
    root = trace.spans[0]
    if len(trace.spans) == 1 and not (root.attributes or trace.unseen or run.traces_tools):
        return not run.variant.is_remote  # As below, but this is the usual case.
    run.traces_tools |= bool(root.attributes.get(TRACES_TOOLS))
    # An empty trace from another program may only have been lost.
    usual = NO_SIGN_OF_TOOLS if trace.is_blind and not run.variant.is_remote else None
    if trace.unseen.get("tools", usual) != NO_SIGN_OF_TOOLS:
        return False
    if run.traces_tools:
        root.attributes[TRACES_TOOLS] = True
        trace.unseen.pop("tools", None)
    return not run.traces_tools


def note_requests(trial: Trial, reuse_results: Iterable[ReuseResult]) -> None:
    for each in reuse_results:
        trial.requests = trial.requests.plus(each.requests)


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

    def add_code(self, run: Manifest, code: LoadedCode) -> None:
        code.add_to(run)
        self._unsaved[run.id] = run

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
