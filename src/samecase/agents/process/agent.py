"""A Python agent in a process of its own.

When that process ends with several attempts in flight, each is made again, one at a time, in a
second process. That finds the case at fault, and spares the others.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import count
from pathlib import Path
from time import monotonic

from samecase.agents.base import Attempt
from samecase.agents.process.child import Child, Ending
from samecase.agents.process.messages import Reply, RunCase, ScoreRun, Start
from samecase.errors import UsageError
from samecase.model import Case, Run, Score, Trace
from samecase.model.replies import TrialReplies
from samecase.scheduler import Steps
from samecase.tracing import Recorder

_LOOK_EVERY = 0.02
_LEAST_PATIENCE = 30


class ImportFailed(UsageError):
    """The process could not load the task, and said why."""


class SeparateAgent:
    """It starts to load at once. Several threads may make attempts."""

    def __init__(self, start: Start, cwd: Path | None = None) -> None:
        self.spec, self._start, self._cwd = start.spec, start, cwd
        self._ids = count(1)
        self._lock, self._turn_alone = threading.Lock(), threading.Lock()
        self._children = {False: Child(start, cwd)}
        """The one that attempts share, and the one in which they run alone."""
        self._suspects: Counter[str] = Counter()

    @property
    def loading(self) -> Future[Reply | None]:
        return self._children[False].ready

    def wait_until_ready(self) -> dict[str, str]:
        """Gives the variables that importing the task has set."""
        return self._require_ready(self._children[False]).variables

    def has_loaded_in_time(self) -> bool:
        """Waits for that. Its import may need a file or a port that another process has locked."""
        is_done = wait([self.loading], timeout=_LEAST_PATIENCE + self._start.timeout).done
        return bool(is_done and (reply := self.loading.result()) and not reply.refusal)

    def has_evaluator(self, name: str) -> bool:
        return name in self.spec.beside.run_evaluators

    def attempt(self, case: Case, timeout: float, replies: TrialReplies | None) -> Steps[Attempt]:
        """The timeout is the one that it was started with."""
        with self._lock:
            alone = self._suspects[case.id] > 0
            self._suspects[case.id] -= alone
        if not alone:
            return (yield from self._attempt(case, replies, alone=False))
        while not self._turn_alone.acquire(blocking=False):
            yield _LOOK_EVERY
        try:
            return (yield from self._attempt(case, replies, alone=True))
        finally:
            self._turn_alone.release()

    def score_run(self, evaluator: str, run: Run) -> Steps[tuple[Score, list[Trace]]]:
        trials = list(run.first_pass_trials())
        request = ScoreRun(next(self._ids), evaluator, run.manifest, list(run.dataset), trials)
        yield (answer := self._children[False].ask(request.id, request))
        if (reply := answer.result()) and reply.score:
            return reply.score, reply.traces
        return Score.error("the agent's process has ended, and with it the state to read"), []

    def dismiss(self) -> None:
        """Tells its processes to end. `close` also waits for that."""
        for child in self._children.values():
            child.dismiss()

    def close(self) -> None:
        for child in self._children.values():
            child.close()

    def _attempt(self, case: Case, replies: TrialReplies | None, *, alone: bool) -> Steps[Attempt]:
        child, idle_crash = self._running_child(alone)
        if not child.ready.done():
            yield child.ready
        self._require_ready(child)
        request = RunCase(next(self._ids), case, replies)
        yield (answer := child.ask(request.id, request))
        reply = answer.result()
        if reply and reply.refusal:
            raise UsageError(reply.refusal)
        if reply and reply.attempt and reply.is_final:
            attempt = reply.attempt
        else:
            assert child.ending
            unscored = reply.attempt if reply else None
            was_alone = alone or child.ending.unanswered == [request.id]
            attempt = self._after_ending(case, child.ending, unscored, was_alone=was_alone)
        attempt.crash = attempt.crash or idle_crash
        return attempt

    def _running_child(self, alone: bool) -> tuple[Child, str | None]:
        """Also gives the crash of the one before it, if no attempt was there to see that."""
        with self._lock:
            child = self._children.get(alone)
            if child and not child.ending:
                return child, None
            if self.spec.fingerprint_on_disk() != self.spec.variant.fingerprint:
                raise UsageError(
                    f"{self.spec.place}: the agent's process has to start again, but its files "
                    "have changed. Undo the edit and add --resume, or start again."
                )
            self._children[alone] = Child(self._start, self._cwd)
            ending = child and child.ending
            if child:
                child.close()
            is_unseen = ending and ending.kind == "crashed" and not ending.unanswered
            return self._children[alone], ending.how if ending and is_unseen else None

    def _require_ready(self, child: Child) -> Reply:
        if (reply := child.ready.result()) is None:
            assert child.ending
            raise UsageError(
                f"{self.spec.place}: importing the task failed: {child.ending.how}. Import it "
                "with Python alone to find the cause."
            )
        if reply.refusal:
            raise ImportFailed(reply.refusal)
        return reply

    def _after_ending(
        self, case: Case, ending: Ending, unscored: Attempt | None, *, was_alone: bool
    ) -> Attempt:
        """`unscored` is the task's result, if the process ended only in the evaluators."""
        if unscored and was_alone:
            lost = Score.error(f"while it ran, {ending.how}")
            unscored.scores = dict.fromkeys(self.spec.beside.evaluators, lost)
            return unscored
        trace = Recorder(self.spec.variant.task).finish(ending.how)
        attempt = Attempt(
            status="environment_error", error=ending.how, trace=trace, lost_spans=True
        )
        attempt.crash = ending.how if ending.kind == "crashed" else None
        if was_alone and ending.kind != "lost":
            attempt.status = "task_error"
            if ending.kind == "frozen":
                attempt.latency = attempt.timed_out_after = self._start.timeout
        elif not was_alone:
            attempt.was_displaced = True
            attempt.note = f"the agent's process ended ({ending.how}), and the trial ran again"
            with self._lock:
                self._suspects[case.id] += 1
        return attempt


def require_no_deadlock(agents: Sequence[SeparateAgent]) -> None:
    """One import of a task may wait for ever for a lock that another import of it holds."""
    loading, started = [agent.loading for agent in agents], monotonic()
    wait(loading, return_when=FIRST_COMPLETED)
    patience = _LEAST_PATIENCE + 3 * (monotonic() - started)
    if wait(loading, timeout=patience).not_done:
        raise ImportFailed(f"one was still importing it {patience:.0f} s after the other was done")
