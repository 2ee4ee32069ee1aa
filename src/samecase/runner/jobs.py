"""The work that a runner is given, and the order in which it starts."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from samecase.agents import Agent, AgentSpec
from samecase.compare.comparers import Pair
from samecase.model import Concern, Run, Trial
from samecase.model.replies import Damage
from samecase.scheduler import Steps


@dataclass(eq=False)
class Side:
    """A run, and the agent that can add trials to it. A stored run may have none."""

    run: Run
    agent: Agent | None = None
    spec: AgentSpec | None = None
    concerns: list[Concern] = field(default_factory=list)
    """Those that opening it brought up. The run's manifest has those that stay with the run."""
    control: Callable[[], Agent] | None = None
    """For a Python task: it gives the same agent in another process, which starts at first use."""
    damage: Damage | None = None
    """In an audit."""

    def damage_in(self, case_id: str) -> list[Damage]:
        """A case may ask for an injection, on every side."""
        injection = self.run.dataset.cases[case_id].injection
        own = [self.damage] if self.damage else []
        if injection and injection.get("into") != "input":
            own.append(Damage("injection", injection["text"], after=injection.get("after", "")))
        return own

    def lacks(self, case_id: str, number: int) -> bool:
        """Whether the runner could do anything for this trial."""
        if (trial := self.run.trial(case_id, number)) is None:
            return self.agent is not None
        if trial.status == "environment_error":
            # A failure that was seen before the trial broke off must not be rerun away.
            has_failed = any(s.status == "scored" for s in trial.scores.values())
            return self.agent is not None and not has_failed
        return not self.run.is_file and bool(self.run.unscored(trial))


class Job(Struct, frozen=True):
    side: Side
    case_id: str
    number: int
    sides: tuple[Side, Side] | None = None
    """In a check: the baseline and the candidate."""
    is_wanted: bool = False
    """Whether the gate asked for it."""
    pair: Pair | None = None
    """For a trial that exists, and is to be scored beside one of the baseline."""

    @property
    def other_trial(self) -> Trial | None:
        """The gate wants a trial that exists only if that must be run again beside this one."""
        if self.sides and self.is_wanted and self.side.run.trial(self.case_id, self.number):
            other = self.sides[0] if self.side is self.sides[1] else self.sides[1]
            return other.run.trial(self.case_id, self.number)
        return None

    @property
    def is_unscored(self) -> bool:
        return self.side.lacks(self.case_id, self.number)


class Queue:
    """Where the two sides share replies, one trial of a pair waits for the other.

    It then finds that one's replies in the store, so an equal request is sent only once.
    """

    def __init__(self, jobs: Iterable[Job], *, in_pairs: bool) -> None:
        self._jobs, self._in_pairs = iter(jobs), in_pairs
        self._ready: deque[Job] = deque()
        self._waiting: dict[tuple[str, int], list[Job]] = {}
        """For each case and trial number that is under way: the jobs that wait for it."""

    @property
    def next(self) -> Job | None:
        while not self._ready and (job := next(self._jobs, None)):
            self._waiting.get((job.case_id, job.number), self._ready).append(job)
        return self._ready[0] if self._ready else None

    def started(self, steps: Steps[None]) -> Steps[None]:
        """Takes the `next` job out. `steps` do its work."""
        job = self._ready.popleft()
        if not self._in_pairs:
            return steps
        self._waiting[job.case_id, job.number] = []
        return self._then_its_partner(steps, job)

    def _then_its_partner(self, steps: Steps[None], job: Job) -> Steps[None]:
        yield from steps
        self._ready.extendleft(self._waiting.pop((job.case_id, job.number)))
