"""The runs that `blame` and `audit` make for themselves.

They have a store of their own, so none can pass for a variant's latest run. Each is found again by
its name. So a command that is resumed asks for the same trials, and pays only for those it lacks.
"""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime

from msgspec import Struct

from samecase.agents import AgentSpec
from samecase.check.first_pass import new_runner, reply_source, store_runs
from samecase.check.life_cycle import Checker, score_pairs
from samecase.check.records import new_check_id
from samecase.compare.behaviour import steady
from samecase.compare.comparers import Runs, with_comparers
from samecase.gate import Want
from samecase.model import Dataset, Run, Selection
from samecase.runner import Job, Side
from samecase.store.replies import remove_those_of_checks
from samecase.workspace import InnerWorkspace, Workspace

_FOLDER, _START = "experiments", "start"


class Stopped(Exception):
    """The budget has ended, or a provider is down. Its text says which."""


class _Start(Struct):
    origin: str
    """What its model replies are stored under."""
    at: datetime


class Experiments(ExitStack):
    def __init__(
        self,
        outer: Workspace,
        command: str,
        subject: str,
        dataset: Dataset,
        *,
        first_pass: int,
        has_same_code: bool = True,
    ) -> None:
        """`subject` is a hash of what they are about. Earlier ones go on only if it is the same."""
        super().__init__()
        outer.lock(command)
        self._outer, self._dataset = outer, dataset
        self._folder = outer.store.folder / _FOLDER / command
        if not (outer.options.resume and (self._folder / subject).exists()):
            shutil.rmtree(self._folder, ignore_errors=True)
        self.workspace = InnerWorkspace(outer, outer.suite, self._folder / subject)
        self.enter_context(self.workspace)
        self.checker = Checker(self.workspace, locked=False)
        store, new = self.workspace.store, _Start(new_check_id(), datetime.now(UTC))
        self._start = store.record(_START, _START, _Start) or new
        store.save_records(_START, {_START: self._start})
        replies = reply_source(self.workspace, self._start.origin, self._start.at, [])
        replies.repeats_replies, replies.has_same_code = True, has_same_code
        self.runner = new_runner(self.workspace, first_pass, replies)
        self._runs: dict[str, Run] = {}

    def stored(self, name: str) -> Run | None:
        store = self.workspace.store
        for manifest in () if name in self._runs else store.manifests():
            if manifest.name == name:
                self._runs[name] = store.claimed_run(manifest)
        return self._runs.get(name)

    def start(self, name: str, spec: AgentSpec) -> Side:
        """The run of that name, with an agent that is ready. `end` it."""
        opener = self.checker.opener
        run = self.stored(name) or opener.new_run(spec, self._dataset, Selection())
        run.manifest.name = name
        side = opener.agents.side(run, spec)
        try:
            opener.agents.wait_for([side])
        except BaseException:
            self.end(side)
            raise
        store_runs(self.workspace, [side])
        self._runs[name] = run
        return side

    def end(self, side: Side) -> None:
        self.checker.opener.agents.end(side)

    def supply(self, stage: str, wanted: Iterable[Want], sides: tuple[Side, Side]) -> None:
        """Runs those that are lacking, and scores them."""
        in_turns = sorted(set(wanted), key=lambda want: (want.number, want.case_id, want.side))
        every = (Job(sides[side], id, number, sides) for side, id, number in in_turns)
        if jobs := [job for job in every if job.is_unscored]:
            self.runner.execute(stage, jobs, len(jobs))
        if sides[0] is not sides[1]:
            score_pairs(self.workspace.suite.evaluators.comparers, sides, self.runner)
        self.require_going()

    def require_going(self) -> None:
        if self.runner.stopped:
            raise Stopped(self.runner.stopped)

    def compared(self, runs: Runs) -> Runs:
        """Without what varies by itself, and with the scores that need both sides."""
        return with_comparers(steady(runs), self.workspace.suite.evaluators.comparers)

    def discard(self) -> None:
        """When nothing is left to resume."""
        self.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        remove_those_of_checks(self._outer.store.folder, self._start.origin)
