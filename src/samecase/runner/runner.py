import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from samecase.agents import Agent, AgentSpec, Attempt
from samecase.agents.function import FunctionAgent
from samecase.agents.process import SeparateAgent
from samecase.errors import count
from samecase.evaluators import Evaluator, RunEvaluator
from samecase.evaluators.scoring import Scorer
from samecase.model import Case, Manifest, Reads, Run, Score, Trace, Trial
from samecase.model.traces import NO_SIGN_OF_TOOLS, TRACES_TOOLS
from samecase.privacy.secrets import masked_name
from samecase.runner.budget import Budget, RunSettings
from samecase.runner.outage import Outages
from samecase.runner.reads import ReadsKeeper
from samecase.scheduler import failures
from samecase.scheduler.clock import excuse_retry_waits
from samecase.scheduler.scheduler import Scheduler, Steps
from samecase.scheduler.throttle import Throttle
from samecase.store import Store
from samecase.tracing import PriceList, install

_STATE_IS_GONE = "it reads what the task left in memory, which is gone. Run the task again"


class Cancelled(Exception):
    """The caller asked for the work to end. What had finished is saved."""


@dataclass(eq=False)
class Side:
    """A run, and the agent that can add trials to it. A stored run may have none."""

    run: Run
    agent: Agent | None = None
    spec: AgentSpec | None = None

    def lacks(self, case_id: str, number: int) -> bool:
        """Whether the runner could do anything for this trial."""
        trial = self.run.trial(case_id, number)
        if trial is None or trial.status == "environment_error":
            # A failure that was seen before the trial broke off must not be rerun away.
            has_failed = trial and any(s.status == "scored" for s in trial.scores.values())
            return self.agent is not None and not has_failed
        return not self.run.is_file and bool(self.run.unscored(trial))


class Job(NamedTuple):
    side: Side
    case_id: str
    number: int

    @property
    def is_unscored(self) -> bool:
        return self.side.lacks(self.case_id, self.number)


@dataclass
class Progress:
    stage: str
    planned: int
    max_calls: int
    done: int = 0
    errors: int = 0
    cost: float = 0.0
    is_over: bool = False


class Runner:
    """One command's work, within one budget."""

    def __init__(
        self,
        store: Store,
        evaluators: Sequence[Evaluator],
        settings: RunSettings,
        prices: PriceList,
        *,
        first_pass: int,
        reads_here: Callable[[], Reads] = Reads,
        state_readers: Collection[str] = (),
        on_progress: Callable[[Progress], None] = lambda progress: None,
        cancel: threading.Event | None = None,
    ) -> None:
        self.budget = Budget(settings.call_limit(first_pass), settings.max_cost)
        self.stopped: str | None = None
        """Why jobs were left undone."""
        self._store = store
        self._settings = settings
        self._prices = prices
        self._throttle = Throttle(
            settings.concurrency, settings.requests_per_minute, settings.tokens_per_minute
        )
        self._outages = Outages()
        self._reads = ReadsKeeper(store, reads_here)
        self._state_readers = state_readers
        self._scored_too_early: list[Job] = []
        self._scorer = Scorer(
            evaluators,
            timeout=settings.timeout,
            retries=settings.retries,
            throttle=self._throttle,
            charge=self._charge,
            watch=self._watch_judge,
        )
        self._on_progress = on_progress
        self._cancel = cancel or threading.Event()
        self._remarks: Counter[str] = Counter()
        install()
        excuse_retry_waits()

    @property
    def notes(self) -> list[str]:
        notes = [f"For {count(n, 'attempt')}, {remark}." for remark, n in self._remarks.items()]
        budget, narrowest = self.budget, int(self._throttle.narrowest)
        if budget.max_cost is not None and budget.calls and not budget.has_seen_a_model:
            notes.append("No model call was traced, so max_cost had nothing to count.")
        if self._settings.tokens_per_minute and budget.calls and not budget.has_seen_a_model:
            notes.append("No model call was traced, so tokens_per_minute had nothing to count.")
        if narrowest < self._settings.concurrency:
            notes.append(
                f"The provider asked for fewer calls, so concurrency fell as low as {narrowest}. "
                "Set requests_per_minute or tokens_per_minute under [run] to stay within its limit."
            )
        return notes

    def execute(self, stage: str, jobs: Iterable[Job], planned: int) -> None:
        """Does the jobs, or as many as the budget allows."""
        self._execute(stage, jobs, planned)
        early, self._scored_too_early = self._scored_too_early, []
        again = [job for job in early if job.side.run.manifest.traces_tools and job.is_unscored]
        if again := [job for job in again if not self._needs_call(job)]:
            self._execute(stage, again, len(again))

    def _execute(self, stage: str, jobs: Iterable[Job], planned: int) -> None:
        progress = Progress(stage, planned, self.budget.max_calls, cost=self.budget.cost)
        queue: Iterator[Job] = iter(jobs)
        job = next(queue, None)
        with closing(Scheduler()) as scheduler:
            try:
                while (job and not self.stopped) or scheduler.active:
                    while job and self._admits(job, scheduler.active):
                        scheduler.start(self._do(job, progress))
                        job = next(queue, None)
                    # No call starts before all that has finished is saved.
                    self._save()
                    self._on_progress(progress)
                    if self._cancel.is_set():
                        raise Cancelled
                    if scheduler.active:
                        scheduler.advance()
            except (KeyboardInterrupt, Cancelled):
                scheduler.collect()
                raise
            finally:
                progress.is_over = True
                self._on_progress(progress)
                self._save()

    def score_run(self, side: Side, evaluators: Sequence[RunEvaluator]) -> dict[str, Score]:
        if not side.run.manifest.finished:
            return {e.name: Score.error("some of the run's scores are missing") for e in evaluators}
        scores = {}
        with closing(Scheduler()) as scheduler:
            for evaluator in evaluators:
                score = scheduler.complete(self._score_run(side, evaluator))
                reason = self._store.secrets.scrub(score.reason)
                scores[evaluator.name] = Score(score.value, reason, score.status)
        return scores

    def _score_run(self, side: Side, evaluator: RunEvaluator) -> Steps[Score]:
        if isinstance(side.agent, SeparateAgent) and side.agent.has_evaluator(evaluator.name):
            score, traces = yield from side.agent.score_run(evaluator.name, side.run)
            self._charge(traces)
            return score
        return (yield from self._scorer.score_run(evaluator, side.run))

    def _save(self) -> None:
        self._reads.save()
        self._store.commit()

    def _needs_call(self, job: Job) -> bool:
        run, can_run = job.side.run, job.side.agent is not None
        if not (trial := run.trial(job.case_id, job.number)):
            return True
        needs_state = trial.status == "ok" and any(
            name in self._state_readers for name in run.unscored(trial)
        )
        return can_run and (trial.status == "environment_error" or needs_state)

    def _admits(self, job: Job, in_flight: int) -> bool:
        if self.stopped or in_flight + 1 > self._throttle.window:
            return False
        refusal = self.budget.refusal(needs_call=self._needs_call(job), in_flight=in_flight)
        if not in_flight:
            self.stopped = refusal
        return refusal is None

    def _do(self, job: Job, progress: Progress) -> Steps[None]:
        run, case = job.side.run, job.side.run.dataset.cases[job.case_id]
        stored = run.trial(job.case_id, job.number)
        traces, is_partial = self._store.traces(run.id, stored) if stored else [], False
        unscorable: dict[str, str] = {}
        scored_by_side: Collection[str] = ()
        if stored and not self._needs_call(job):
            # Evaluators get any secret with the output, now as then: they may be looking for one.
            secrets = self._store.secrets
            trial, traces = (
                copy(secrets.restore(stored, Trial)),
                secrets.restore(traces, list[Trace]),
            )
            unscorable = dict.fromkeys(self._state_readers, _STATE_IS_GONE)
            if masked := masked_name(trial.output):
                why = f"the output held the secret {masked}. Set it, and score again"
                unscorable = dict.fromkeys(run.manifest.metrics, why)
        else:
            attempt = yield from self._attempt(job.side, case, traces)
            trial, scored_by_side = _trial(job, attempt), attempt.scores
            trial.evaluation_cost = self._charge(attempt.evaluation_traces)
            trial.crash = trial.crash or (stored.crash if stored else None)
            if not attempt.left_the_recording:
                self._stop(self._outages.after_attempts(job.side, attempt))
            is_partial = attempt.left_the_recording
            if isinstance(job.side.agent, FunctionAgent):
                self._reads.add_own(run.manifest, with_task=True)

        def save() -> None:
            run.add(self._store.stage(run.id, trial, traces))

        lacks_a_sign = _learn_of_tools(run.manifest, traces[-1])
        left = self._scorer.score_at_once(case, trial, traces[-1])
        left = [name for name in left if name not in scored_by_side]
        if lost := {name: Score.error(unscorable[name]) for name in left if name in unscorable}:
            trial.scores, left = {**trial.scores, **lost}, [n for n in left if n not in lost]
        self._scorer.keep_breaches(case, trial, traces[:-1])
        if is_partial:
            yield from self._scorer.score_so_far(case, trial, traces[-1])
        save()
        if left:
            yield from self._scorer.score_by_calls(left, case, trial, traces[-1], save)
            self._reads.add_own(run.manifest, with_task=False)
        if lacks_a_sign and job.is_unscored:
            self._scored_too_early.append(job)
        self.budget.count_trial()
        progress.done += 1
        progress.errors += trial.status != "ok" or bool(
            (left or scored_by_side) and run.unscored(trial)
        )
        progress.cost = self.budget.cost

    def _attempt(self, side: Side, case: Case, traces: list[Trace]) -> Steps[Attempt]:
        agent = side.agent
        assert agent
        retry, budget, crash = 0, self.budget, None
        while True:
            budget.calls += 1
            turn = yield from self._throttle.take_turn(agent)
            attempt = yield from agent.attempt(case, self._settings.timeout)
            self._charge([attempt.trace])
            used = [attempt.trace, *attempt.evaluation_traces]
            self._throttle.end_turn(turn, used, at_least=1, was_limited=attempt.was_limited)
            crash = attempt.crash = attempt.crash or crash
            self._store.secrets.share(attempt.secrets)
            if attempt.reads:
                self._reads.add(side.run.manifest, attempt.reads)
            if note := attempt.note or attempt.trace.unseen.get("model_calls"):
                self._remarks[note] += 1
            traces.append(attempt.trace)
            is_last = retry == self._settings.retries and not attempt.was_displaced
            if attempt.status != "environment_error" or is_last or attempt.left_the_recording:
                return attempt
            if not attempt.was_displaced:
                yield failures.backoff(retry, attempt.retry_after)
                retry += 1
            if budget.refusal(needs_call=True, in_flight=0):
                return attempt

    def _watch_judge(self, name: str, error: str | None) -> None:
        self._stop(self._outages.after_score(name, error))

    def _stop(self, reason: str | None) -> None:
        if reason and not self.stopped:
            self.stopped = self._store.secrets.scrub(reason)

    def _charge(self, traces: list[Trace]) -> float:
        for trace in traces:
            self._prices.apply(trace)
        return self.budget.charge(traces)


def _learn_of_tools(run: Manifest, trace: Trace) -> bool:
    """One trial that shows a tool shows that the others would have shown theirs.

    Gives whether this trace must wait for such a trial.
    """
    root = trace.spans[0]
    run.traces_tools |= bool(root.attributes.get(TRACES_TOOLS))
    # An empty trace from another program may only have been lost.
    usual = NO_SIGN_OF_TOOLS if trace.is_blind and not run.variant.is_remote else None
    if trace.unseen.get("tools", usual) != NO_SIGN_OF_TOOLS:
        return False
    if run.traces_tools:
        root.attributes[TRACES_TOOLS] = True
        trace.unseen.pop("tools", None)
    return not run.traces_tools


def _trial(job: Job, attempt: Attempt) -> Trial:
    trace = attempt.trace
    calls = trace.model_calls
    cost, tokens = (trace.cost, trace.tokens) if calls or trace.unseen else (0.0, 0)
    return Trial(
        job.case_id,
        job.number,
        attempt.status,
        attempt.output,
        attempt.error,
        latency=attempt.latency,
        first_token=trace.first_token if calls else trace.spans[0].first_token,
        scores=attempt.scores,
        replayed=attempt.replayed,
        crash=attempt.crash,
        cost=None if attempt.lost_spans else cost,
        tokens=None if attempt.lost_spans else tokens,
        models=tuple(sorted({call.model or call.name for call in calls})) if calls else (),
    )
