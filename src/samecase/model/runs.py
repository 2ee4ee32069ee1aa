from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from samecase.content import digest
from samecase.model.cases import Dataset, Selection
from samecase.model.concerns import Concern
from samecase.model.conversations import Conversation
from samecase.model.files import ChangedLibrary, Hashes, Reads
from samecase.model.scores import Metric, Score
from samecase.model.traces import BadEnding

# Changing what goes into a fingerprint voids every approval, so it takes a new number.
_FINGERPRINT_RECIPE = 1

PIN_IT = "An HTTP or command task needs `sources` or a param `version`: add one"

FRESH_REPLIES = 1000
"""From this number on, a rerun never gets the model replies of the first pass."""

Status = Literal["ok", "task_error", "environment_error"]


STATE_IS_GONE = "it can read what the task left in memory, which is gone. Run the task again"


def of_the_run(evaluator: str) -> str:
    """A run evaluator's name among those of other evaluators."""
    return f"run_evaluators.{evaluator}"


def timed_out(seconds: float) -> str:
    return f"timed out after {seconds:g} s"


class Prompt(Struct, frozen=True):
    """The snapshot of a parameter whose value comes from a file, or from Langfuse."""

    path: str
    hash: str
    version: int = 0
    """An alias: 1 for the first text that this store saw for the parameter, and so on."""
    origin: str | None = None
    """The prompt's name in Langfuse, if the version is that server's."""

    @property
    def alias(self) -> str:
        return f"Langfuse v{self.version}" if self.origin else f"v{self.version}"


class Variant(Struct, frozen=True, omit_defaults=True):
    """The task with one set of params, and all else that its behaviour depends on."""

    name: str
    task: str = ""
    kind: Literal["function", "command", "endpoint"] = "function"
    setup: str | None = None
    params: dict[str, Any] = {}
    prompts: dict[str, Prompt] = {}
    files: dict[str, str] = {}
    """The hash of each project module that the task imports, and of each file in `sources`."""
    snapshot: str | None = None
    """A hash of the files in `sources` alone."""
    build: str | None = None
    """A hash of the command under `[build]`."""
    fingerprint: str = ""
    """A hash of the task, its setup, params and files. Results files have none."""

    def fingerprinted(self, params: Mapping[str, Any]) -> "Variant":
        """With its fingerprint. `params` are its own, but with only declared secrets masked."""
        content = [_FINGERPRINT_RECIPE, self.task, self.setup, params, self.files]
        content += [self.build] if self.build else []
        return replace(self, fingerprint=digest(content))

    @property
    def is_remote(self) -> bool:
        return self.kind != "function"

    @property
    def is_pinned(self) -> bool:
        """Whether another version of the agent would have another fingerprint."""
        return not self.is_remote or bool(self.snapshot) or "version" in self.params


class Requests(Struct, frozen=True, omit_defaults=True, gc=False):
    """The model calls of a trial and of its judges, as far as reuse is concerned."""

    origins: Mapping[str, str] = {}
    """By a hash of each request: the check or run in which a provider answered it."""
    reused: int = 0
    always_live: int = 0
    oldest: float | None = None
    """When the oldest reused reply was given, in seconds since 1970."""
    has_the_tasks: bool = False
    """If not, its task may well have asked a model unseen."""
    has_failed_probe: bool = False
    """Whether a request that went out only to show that it can connect did not."""

    def plus(self, other: "Requests") -> "Requests":
        return Requests(
            {**self.origins, **other.origins},
            self.reused + other.reused,
            self.always_live + other.always_live,
            min(filter(None, [self.oldest, other.oldest]), default=None),
            self.has_the_tasks or other.has_the_tasks,
            self.has_failed_probe or other.has_failed_probe,
        )


class Control(Struct, frozen=True, omit_defaults=True):
    """What running a trial of the baseline again, on its own model replies, has shown."""

    runs: int = 0
    values: Mapping[str, list[str]] = {}
    """The tokens that were seen at each place that varies by itself."""
    obstacle: str | None = None
    """If it took other steps or got other scores, so that replies cannot be shared: where."""
    has_varying_prose: bool = False
    """Such text comes from something that samecase does not see."""

    def plus(self, other: "Control") -> "Control":
        values = {
            place: list(dict.fromkeys([*self.values.get(place, ()), *other.values.get(place, ())]))
            for place in {**self.values, **other.values}
        }
        return Control(
            self.runs + other.runs,
            values,
            self.obstacle or other.obstacle,
            self.has_varying_prose or other.has_varying_prose,
        )


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """As far as it is compared. A long text in it is cut, and ends with a hash."""

    name: str
    input: Any = None
    output: Any = None
    error: str | None = None


class Trial(Struct, gc=False):
    """One case run once."""

    case_id: str
    number: int
    """Its place among the case's trials: the first pass counts from 0, and reruns follow."""
    status: Status = "ok"
    output: Any = None
    error: str | None = None
    latency: float | None = None
    cost: float | None = None
    tokens: int | None = None
    models: tuple[str, ...] = ()
    evaluation_cost: float = 0.0
    """Dollars that evaluators spent on it, as far as their prices are known."""
    scores: Mapping[str, Score] = {}
    replayed: float | None = None
    """The part of `latency` that was not waited for, but taken from a recording."""
    crash: str | None = None
    """How the agent's process crashed during one of its attempts, whichever case was at fault."""
    first_token: float | None = None
    requests: Requests = Requests()
    turns: int = 1
    conversation: Conversation | None = None
    """For a case of several turns. `output` is then the last reply, and `latency` their sum."""
    state: Any = UNSET
    """What the suite's `final_state` returned."""
    compared: dict[str, Score] | UnsetType = UNSET
    """Its scores beside an output of a baseline, each under a hash of that and the evaluator."""
    outages: int | UnsetType = UNSET
    """How many of its attempts ended in an environment error other than a rate limit."""
    timed_out_after: float | UnsetType = UNSET
    """The timeout in seconds, if the task did not end within it."""
    control: Control | UnsetType = UNSET
    repeats_replies: bool | UnsetType = UNSET
    """For a rerun that got the model replies of the case's first pass."""
    tools: Sequence[ToolCall] | UnsetType = UNSET
    """In the order of their start. Unknown if one may have been missed, and before format 3."""
    left_work: bool | UnsetType = UNSET
    """Whether work that the task started was still to run when its trace ended."""
    bad_endings: Sequence[BadEnding] | UnsetType = UNSET
    """Of its model calls. Unknown before format 3."""
    uncounted: Sequence[str] | UnsetType = UNSET
    """See `Trace.uncounted`."""
    writes: Sequence[str] | UnsetType = UNSET
    """See `Trace.writes`."""
    sent_numbers: dict[str, dict[str, Any]] | UnsetType = UNSET
    """See `Trace.sent_numbers`."""

    def value(self, metric: str) -> float | None:
        score = self.scores.get(metric)
        return score.value if score else None

    def holds_under(self, timeout: float) -> bool:
        """Whether it would have ended the same way with this timeout."""
        if self.timed_out_after is not UNSET:
            return self.timed_out_after == timeout
        if self.conversation:
            return all((turn.latency or 0.0) <= timeout for turn in self.conversation.turns)
        return (self.latency or 0.0) - (self.replayed or 0.0) <= timeout

    def judged_by(self, metric: Metric) -> Any:
        """What that metric's score is about: the output, one reply, all replies or the state."""
        score = self.scores.get(metric.name)
        if metric.reads_state and self.state is not UNSET:
            return self.state
        if not self.conversation:
            return self.output
        replies = [turn.output for turn in self.conversation.turns]
        return replies[score.turn - 1] if score and score.turn else replies


class Manifest(Struct, kw_only=True, omit_defaults=True):
    """What a run was asked to do, and under which conditions."""

    id: str
    variant: Variant
    dataset: str
    metrics: dict[str, Metric]
    repeats: int = 1
    timeout: float | None = None
    """Unknown for runs of format 1, and for results from elsewhere."""
    name: str | None = None
    selection: Selection = Selection()
    created: datetime | None = None
    commit: str | None = None
    is_checkout: bool = False
    """Whether the agent was that commit's, and not the work tree's."""
    is_callers: bool = False
    """Whether the calling program may have patched the agent, which no fingerprint shows."""
    recording: str | None = None
    """The version of the recording that answered the agent's dependencies."""
    approval: str | None = None
    """For a run that stands for `approved`: the ledger's entry."""
    libraries: dict[str, str] = {}
    library_changes: dict[str, tuple[str | None, str | None]] = {}
    """For a commit with its own libraries: its version and the work tree's, where they differ."""
    changed_libraries: list[ChangedLibrary] = []
    """For a commit. Its concerns about libraries hold only if a side may have used one."""
    tracked: Hashes | None = None
    """The files that git tracked when it began. `None` without git, and in runs of format 1."""
    reads: Reads = msgspec.field(default_factory=Reads)
    replayed_code: Hashes = {}
    """What its replayed tools would have run, by `module:name`. Before format 3: `module.name`."""
    shared_code: Hashes = {}
    """The same for what both the task and an evaluator use, as it was after import."""
    state_readers: Hashes | None = None
    """The version of each evaluator that could reach the task's state. Unknown before format 3."""
    unfit_evaluators: dict[str, str] = {}
    """Those that could not run beside a commit's task as they are today, each with the reason."""
    concerns: list[Concern] = []
    """Those that every check with this run has."""
    shares_replies: bool = False
    """Whether its trials could reuse model replies."""
    harness: str | None = None
    """The version of the simulated user and of `final_state`, if the suite has either."""
    has_gateway: bool = False
    """Whether the programs that it started were given a gateway for their model calls."""
    traces_tools: bool = False
    """Whether any of its traces shows that a tool call would not have been missed."""
    scores: dict[str, Score] = {}
    """The results of the run evaluators."""
    means: dict[str, float | None] = {}
    """Each metric's mean, kept so that a list of runs need not read their trials."""
    means_so_far: dict[str, float | None] = {}
    """The same for a run that ended with `unscored` trials."""
    unscored: int = 0
    finished: bool = False
    """Whether every planned trial was scored."""
    against: str | None = None
    reruns_pending: bool = False
    """These two are set only in runs of format 1, where they stood in for a `Check`."""
    source: str | None = None
    """For a run that was pulled from Langfuse: its link."""
    superseded_by: str | None = None
    """For a run kept as it was before `score` or `--resume` revised it: the revised run."""

    @property
    def runs_tracked_files(self) -> bool:
        """Whether it is a command, so that the files in git show which version ran."""
        return self.variant.kind == "command" and self.tracked is not None

    @property
    def known_means(self) -> dict[str, float | None]:
        return self.means or self.means_so_far


@dataclass
class Run:
    """One variant over the cases."""

    manifest: Manifest
    dataset: Dataset
    trials: dict[str, dict[int, Trial]] = field(default_factory=dict)
    uneven_repeats: dict[str, int] = field(default_factory=dict)
    """Results files may repeat some cases more than others."""
    _last_scores: Mapping[str, Score] | None = field(default=None, repr=False, compare=False)

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def is_file(self) -> bool:
        """Whether the results came from elsewhere, so that nothing can be rerun or rescored."""
        return not self.manifest.variant.fingerprint

    def add(self, trial: Trial) -> None:
        # Trial after trial has the same scores, and one copy of them will do.
        if trial.scores == self._last_scores:
            trial.scores = self._last_scores
        self._last_scores = trial.scores
        self.trials.setdefault(trial.case_id, {})[trial.number] = trial

    def trial(self, case_id: str, number: int) -> Trial | None:
        trials = self.trials.get(case_id)
        return trials.get(number) if trials else None

    def has_output(self, trial: Trial) -> bool:
        """An approval and a results file have only scores."""
        is_rerun = trial.number >= self.repeats(trial.case_id)
        is_from_elsewhere = self.is_file or (self.manifest.approval and not is_rerun)
        return not is_from_elsewhere or trial.output is not None or trial.status != "ok"

    def repeats(self, case_id: str) -> int:
        return self.uneven_repeats.get(case_id, self.manifest.repeats)

    def plan_as_run(self) -> None:
        """For results from elsewhere: a case was planned as often as it ran, and at least once."""
        self.uneven_repeats = {id: len(self.trials.get(id, ())) or 1 for id in self.dataset.cases}

    @property
    def planned(self) -> int:
        if not self.uneven_repeats:
            return self.manifest.repeats * len(self.dataset)
        return sum(map(self.repeats, self.dataset.cases))

    def first_pass(self, case_id: str) -> tuple[Trial | None, ...]:
        """The case's planned trials, with `None` for each that has not run."""
        return tuple(map(self.trials.get(case_id, {}).get, range(self.repeats(case_id))))

    def first_pass_trials(self) -> Iterator[Trial]:
        for case_id in self.dataset.cases:
            yield from filter(None, self.first_pass(case_id))

    def all_trials(self) -> Iterator[Trial]:
        for case_id in self.dataset.cases:
            yield from self.trials.get(case_id, {}).values()

    def telling_trial(self, case_id: str, metric: str, *, best: bool) -> Trial | None:
        """The case's earliest trial with its best score, or with its worst."""
        known = self.manifest.metrics.get(metric)

        def rank(trial: Trial) -> tuple[bool, float, int]:
            value = trial.value(metric)
            harm = float(trial.status == "task_error" or bool(trial.bad_endings))
            harm = known.harm(value) if known and value is not None else harm
            return value is None, harm if best else -harm, trial.number

        return min(self.trials.get(case_id, {}).values(), key=rank, default=None)

    def holds_under(self, timeout: float | None) -> bool:
        """Whether another timeout would have made no difference to it."""
        if timeout is None or timeout == self.manifest.timeout:
            return True
        return all(trial.holds_under(timeout) for trial in self.all_trials())

    def unscored(self, trial: Trial) -> list[str]:
        """The metrics for which the trial has neither a value nor "not applicable"."""
        scores = trial.scores
        return [m for m in self.manifest.metrics if m not in scores or scores[m].status == "error"]
