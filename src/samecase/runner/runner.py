import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass

from msgspec import UNSET
from msgspec.structs import replace

from samecase.agents import Attempt
from samecase.agents.function import FunctionAgent
from samecase.agents.process import SeparateAgent
from samecase.compare.behaviour import got_only_the_replies_of
from samecase.content import as_json
from samecase.errors import some
from samecase.evaluators import Evaluator, Judge, RunEvaluator
from samecase.evaluators.parts import Part, whole
from samecase.evaluators.scoring import Scorer
from samecase.memory import release_after
from samecase.model import Case, Reads, Run, Score, Trace, Trial
from samecase.model.replies import TrialReplies
from samecase.model.runs import STATE_IS_GONE
from samecase.model.traces import NO_TRACE, UNKNOWN_ENDING
from samecase.privacy.secrets import has_mask, masked_name
from samecase.runner.budget import Budget, RunSettings, Stop
from samecase.runner.control import Controls, SharingSoFar
from samecase.runner.jobs import Job, Queue, Side
from samecase.runner.learning import ReadsKeeper, learn_of_tools, note_requests
from samecase.runner.outage import Outages
from samecase.runner.replies import ReplySource
from samecase.scheduler import failures
from samecase.scheduler.clock import excuse_retry_waits
from samecase.scheduler.scheduler import Scheduler, Steps
from samecase.scheduler.throttle import Throttle
from samecase.store import Store
from samecase.tracing import PriceList, install
from samecase.traffic.reuse import ReuseResult

_TRIALS_TO_SEE_A_MODEL = 50


class Cancelled(Exception):
    """The caller asked for the work to end. What had finished is saved."""


@dataclass
class Progress:
    stage: str
    planned: int
    max_calls: int
    done: int = 0
    errors: int = 0
    cost: float = 0.0
    is_over: bool = False


@dataclass
class Observations:
    """What a user should know about the work, beside its trials."""

    remarks: Counter[str]
    """The number of attempts to which each applies."""
    idle_limits: list[str]
    """The settings that had nothing to count, since no model call was seen."""
    narrowest: int | None
    """How low the concurrency fell, if a provider asked for fewer calls."""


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
        source: ReplySource | None = None,
        compares_outputs: bool = False,
        state_readers: Collection[str] = (),
        on_progress: Callable[[Progress], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> None:
        self.budget = Budget(settings.call_limit(first_pass), settings.max_cost)
        self.stop: Stop | None = None
        self.concurrency = settings.concurrency
        self._store, self._source = store, source
        self._settings, self._timeout = settings, settings.timeout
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
            files=store.files.folder,
            throttle=self._throttle,
            charge=self.charge,
            watch=self._watch_judge,
        )
        self._controls = source and Controls(
            store, source, self._score_control, settings.timeout, of_outputs=compares_outputs
        )
        self._control_scorer = Scorer(
            [evaluator for evaluator in evaluators if not isinstance(evaluator, Judge)],
            timeout=settings.timeout,
            retries=0,
            files=store.files.folder,
            throttle=Throttle(settings.concurrency),
            charge=lambda traces: 0.0,
            watch=lambda name, error: None,
        )
        self._finished_trials = 0
        self._on_progress = on_progress or (lambda progress: None)
        self._cancel = cancel or threading.Event()
        self._remarks: Counter[str] = Counter()
        install()
        excuse_retry_waits()

    @property
    def stopped(self) -> str | None:
        return self.stop.reason if self.stop else None

    def confirm_a_sweep(self, *, on_the_same_replies: bool) -> None:
        """Further trials get fresh replies, or else those of the first pass."""
        if self._source:
            self._source.shares = self._source.repeats_replies = on_the_same_replies

    @property
    def baseline_goes_first(self) -> bool:
        """Its control needs its replies. An agent that calls no model has none."""
        is_sharing = bool(self._source and self._source.shares)
        is_early = self._finished_trials < _TRIALS_TO_SEE_A_MODEL
        return is_sharing and (self.budget.has_seen_a_model or is_early)

    def take_observations(self) -> Observations:
        """Each remark is given once, so that it stays with the check in which it was made."""
        remarks, self._remarks = self._remarks, Counter()
        budget, settings = self.budget, self._settings
        limits = {"max_cost": settings.max_cost, "tokens_per_minute": settings.tokens_per_minute}
        has_seen_none = budget.calls and not budget.has_seen_a_model
        narrowest = int(self._throttle.narrowest)
        return Observations(
            remarks,
            idle_limits=[name for name, limit in limits.items() if limit and has_seen_none],
            narrowest=narrowest if narrowest < settings.concurrency else None,
        )

    def execute(self, stage: str, jobs: Iterable[Job], planned: int) -> None:
        """Does the jobs, or as many as the budget allows."""
        self._execute(stage, jobs, planned)
        early, self._scored_too_early = self._scored_too_early, []
        again = [job for job in early if job.side.run.manifest.traces_tools and job.is_unscored]
        if again := [job for job in again if not self._needs_call(job)]:
            self._execute(stage, again, len(again))

    def _execute(self, stage: str, jobs: Iterable[Job], planned: int) -> None:
        progress = Progress(stage, planned, self.budget.max_calls, cost=self.budget.cost)
        queue = Queue(jobs, in_pairs=bool(self._source and self._source.shares))

        def work(job: Job) -> Steps[None]:
            steps = self._compare(job, progress) if job.pair else self._do(job, progress)
            return queue.started(steps)

        with closing(Scheduler()) as scheduler:
            try:
                while (queue.next and not self.stop) or scheduler.active:
                    # No call starts before all that has finished is saved.
                    self._save()
                    while (job := queue.next) and self._admits(job, scheduler.active):
                        scheduler.start(work(job))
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
        if not (whole := _with_whole_metrics(side.run)):
            return {e.name: Score.error("some of the run's scores are missing") for e in evaluators}
        side = Side(whole, side.agent)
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
            self.charge(traces)
            return score
        return (yield from self._scorer.score_run(evaluator, side.run))

    def _save(self) -> None:
        self._reads.save()
        self._store.commit()

    def _needs_call(self, job: Job) -> bool:
        if job.pair:
            return False
        run, can_run = job.side.run, job.side.agent is not None
        if not (trial := run.trial(job.case_id, job.number)) or job.other_trial:
            return True
        needs_state = trial.status == "ok" and bool(self._unscored_state_readers(run, trial))
        return can_run and (trial.status == "environment_error" or needs_state)

    def _unscored_state_readers(self, run: Run, trial: Trial) -> list[str]:
        then = run.manifest.state_readers or ()
        return [name for name in run.unscored(trial) if name in then or name in self._state_readers]

    def _admits(self, job: Job, in_flight: int) -> bool:
        if self.stop or in_flight + 1 > self._throttle.window:
            return False
        if self.budget.has_room:
            return True
        refusal = self.budget.refusal(needs_call=self._needs_call(job), in_flight=in_flight)
        if not in_flight:
            self.stop = refusal
        return refusal is None

    def _do(self, job: Job, progress: Progress) -> Steps[None]:
        run, case = job.side.run, job.side.run.dataset.cases[job.case_id]
        stored = run.trial(job.case_id, job.number)
        traces = self._store.traces(run.id, stored) if stored else []
        sharing = SharingSoFar()
        if case.files:
            self._store.files.require(case)
        attempt = None
        if stored and not self._needs_call(job):
            # Evaluators get any secret with the output, now as then: they may be looking for one.
            trial = copy(self._store.secrets.restore(stored, Trial))
            traces = self._store.secrets.restore(traces, list[Trace])
        else:
            attempt = yield from self._confirmed_attempt(job, sharing, traces)
            trial = self._trial_of(job, attempt, stored)
            trial.control = sharing.control or UNSET

        def save() -> None:
            if self._source:
                self._note_sharing(job, trial)
            run.add(self._store.stage(run.id, trial, traces))

        lacks_a_sign = learn_of_tools(run.manifest, traces[-1])
        lost = {} if attempt else self._unscorable(run, trial)
        left = self._scorer.score_at_once(case, trial, traces[-1])
        if lost:
            trial.scores = {**trial.scores, **lost}
            left = [name for name in left if name not in lost]
        elif attempt and attempt.scores:
            left = [name for name in left if name not in attempt.scores]
        if len(traces) > 1:
            self._scorer.keep_breaches(case, trial, traces[:-1])
        if attempt and attempt.left_the_recording:
            yield from self._scorer.score_so_far(case, trial, traces[-1])
        save()
        if left:
            controls = self._controls
            replies = controls.replies_for_evaluators(job, sharing) if controls else None
            reuse_results = yield from self._scorer.score_by_calls(
                left, case, trial, traces[-1], replies, save
            )
            if reuse_results:
                self._keep_replies(job, reuse_results)
                self._keep_copies(job, reuse_results)
                note_requests(trial, reuse_results)
                save()
            self._reads.add_own(run.manifest, with_task=False)
        if lacks_a_sign and self._scorer.reads_traces and job.is_unscored:
            self._scored_too_early.append(replace(job, is_wanted=False))
        release_after(len(traces[-1].spans), collect=False)
        self._finished_trials += 1
        self.budget.count_trial()
        progress.done += 1
        was_called = left or (attempt and attempt.scores)
        progress.errors += trial.status != "ok" or bool(was_called and run.unscored(trial))
        progress.cost = self.budget.cost

    def _trial_of(self, job: Job, attempt: Attempt, stored: Trial | None) -> Trial:
        """The outcome of the job's last attempt."""
        trial = attempt.as_trial(job.case_id, job.number)
        if attempt.reuse_results:
            note_requests(trial, attempt.reuse_results)
        if attempt.evaluation_traces:
            trial.evaluation_cost = self.charge(attempt.evaluation_traces)
        if trial.conversation:
            trial.evaluation_cost += trial.conversation.user_cost
        if stored:
            trial.crash = trial.crash or stored.crash
        if not attempt.left_the_recording and (why := self._outages.after(job.side, attempt)):
            self._stop(why)
        if isinstance(job.side.agent, FunctionAgent):
            self._reads.add_own(job.side.run.manifest, with_task=True)
        return trial

    def _unscorable(self, run: Run, stored: Trial) -> dict[str, Score]:
        """An error for each evaluator that needs more than a stored trial has."""
        if stored.status != "ok":
            return {}
        if has_mask(said := [stored.output, stored.conversation, stored.state or None]):
            why = "the output held a key or a password, which is not stored. Run the task again"
            if name := masked_name(said):
                why = f"the output held the secret {name}. Set it, and score again"
            return dict.fromkeys(run.unscored(stored), Score.error(why))
        return dict.fromkeys(self._unscored_state_readers(run, stored), Score.error(STATE_IS_GONE))

    def _compare(self, job: Job, progress: Progress) -> Steps[None]:
        assert job.pair
        assert job.sides
        run, store, (metric, _, trial, reference, key) = job.side.run, self._store, job.pair
        case, traces = run.dataset.cases[job.case_id], store.traces(run.id, trial)

        def part(own: Trial, attempts: list[Trace]) -> Part:
            return whole(case, own, attempts[-1] if attempts else NO_TRACE, store.files.folder)

        baseline = part(reference, store.traces(job.sides[0].run.id, reference))
        reuse_results: list[ReuseResult] = []
        score, cost = yield from self._scorer.score_pair(
            metric.name,
            replace(part(trial, traces), baseline=baseline),
            self._source.for_job(job) if self._source else None,
            reuse_results,
        )
        self._keep_replies(job, reuse_results)
        score = replace(score, reason=store.secrets.scrub(score.reason))
        trial.compared = {**(trial.compared or {}), key: score}
        trial.evaluation_cost += cost
        store.stage(run.id, trial, traces)
        self._reads.add_own(run.manifest, with_task=False)
        progress.done += 1
        progress.errors += score.status == "error"
        progress.cost = self.budget.cost

    def _keep_replies(self, job: Job, results: Sequence[ReuseResult]) -> None:
        if self._source:
            new = [reply for result in results for reply in result.new]
            parts = {hash: part for result in results for hash, part in result.parts.items()}
            self._source.keep(job.case_id, job.number, new, parts)

    def _keep_copies(self, job: Job, results: Iterable[ReuseResult]) -> None:
        """The baseline's requests are those that the candidate's must be like, not older ones."""
        source = self._source
        if not (source and job.sides and job.side is job.sides[0]) or source.model_for(job):
            return
        for result in results:
            source.keep(job.case_id, job.number, [(each.copy, None) for each in result.similar])
            keys = {each.key: each.copy.key for each in result.similar}
            origins = {keys.get(key, key): own for key, own in result.requests.origins.items()}
            result.requests = replace(result.requests, origins=origins)

    def _note_sharing(self, job: Job, trial: Trial) -> None:
        if not (self._source and self._source.shares):
            return
        manifest = job.side.run.manifest
        if trial.requests.origins and not (manifest.finished or manifest.shares_replies):
            manifest.shares_replies = True
            self._store.save_manifests(manifest)
        if self._source.is_repeated(job) and (first := self._source.model_for(job)):
            trial.repeats_replies = got_only_the_replies_of(first, trial) or UNSET

    def _score_control(
        self, case: Case, trial: Trial, trace: Trace, replies: TrialReplies
    ) -> Steps[None]:
        left = self._control_scorer.score_at_once(case, trial, trace)
        yield from self._control_scorer.score_by_calls(left, case, trial, trace, replies)

    def _confirmed_attempt(
        self, job: Job, sharing: SharingSoFar, traces: list[Trace]
    ) -> Steps[Attempt]:
        if not (controls := self._controls):
            return (yield from self._attempt(job, sharing, traces))
        while True:
            own: list[Trace] = []
            attempt = yield from self._attempt(job, sharing, own)
            stands = yield from controls.confirm(job, attempt, sharing)
            self.budget.controls += controls.take_count()
            if stands:
                traces += own
                self._keep_copies(job, attempt.reuse_results)
                return attempt
            # It got a reply to another request. That was our doing, and must not use up max_calls.
            self.budget.discard(attempt.trace)

    def _attempt(self, job: Job, sharing: SharingSoFar, traces: list[Trace]) -> Steps[Attempt]:
        agent, case = job.side.agent, job.side.run.dataset.cases[job.case_id]
        assert agent
        budget, crash = self.budget, None
        retry = outages = 0
        while True:
            budget.calls += 1
            turn = yield from self._throttle.take_turn(agent)
            replies = self._controls.replies_for_the_task(job, sharing) if self._controls else None
            attempt = yield from agent.attempt(case, self._timeout, replies)
            if not attempt.trace.is_empty:
                self.charge([attempt.trace])
                self._require_known_endings(attempt)
            used = [attempt.trace, *attempt.evaluation_traces]
            if attempt.user_trace and attempt.conversation:
                attempt.conversation.user_cost = self.charge([attempt.user_trace])
                used.append(attempt.user_trace)
            self._throttle.end_turn(turn, used, at_least=1, was_limited=attempt.was_limited)
            crash = attempt.crash = attempt.crash or crash
            self._learn_from(job, attempt)
            traces.append(attempt.trace)
            is_over = attempt.status != "environment_error" or attempt.left_the_recording
            if not (is_over or attempt.was_displaced or attempt.was_limited):
                outages += 1
            attempt.outages = outages
            if is_over:
                return attempt
            if not attempt.was_displaced:
                if retry == self._settings.retries:
                    return attempt
                yield failures.backoff(retry, attempt.retry_after)
                retry += 1
            if budget.refusal(needs_call=True, in_flight=0):
                return attempt

    def _require_known_endings(self, attempt: Attempt) -> None:
        words = {call.attributes.get(UNKNOWN_ENDING, "") for call in attempt.trace.model_calls}
        if unknown := sorted(words - {"", *self._settings.good_endings}):
            attempt.status, attempt.output, attempt.reuse_results = "environment_error", None, []
            attempt.error = (
                f"a model's reply ended with {as_json(unknown[0])}, which samecase does not know. "
                f"If that is a whole answer, add good_endings = {as_json(unknown)} under [run]"
            )

    def _learn_from(self, job: Job, attempt: Attempt) -> None:
        """What it brings beside its outcome: secrets, replies, files that it read, remarks."""
        if attempt.secrets:
            self._store.secrets.share(attempt.secrets)
        if attempt.reuse_results:
            self._keep_replies(job, attempt.reuse_results)
        if attempt.reads:
            self._reads.add(job.side.run.manifest, attempt.reads)
        if attempt.code:
            self._reads.add_code(job.side.run.manifest, attempt.code)
        if note := attempt.note or attempt.trace.unseen.get("model_calls"):
            self._remarks[note] += 1
        elif not attempt.trace.is_empty and (extras := attempt.trace.uncounted):
            fix = "Give its price as `extras` under [prices]"
            self._remarks[f"the cost is unknown, since {some(extras)} has no price. {fix}"] += 1

    def _watch_judge(self, name: str, error: str | None) -> None:
        self._stop(self._outages.after_score(name, error))

    def _stop(self, reason: str | None) -> None:
        if reason and not self.stop:
            self.stop = Stop("outage", self._store.secrets.scrub(reason))

    def charge(self, traces: list[Trace]) -> float:
        cost = 0.0
        for trace in traces:
            if not trace.is_empty:
                self._prices.apply(trace)
                cost += self.budget.charge(trace)
        return cost


def _with_whole_metrics(run: Run) -> Run | None:
    """Without the metrics that lack a score, so that no run evaluator can average the rest."""
    trials = list(run.first_pass_trials())
    if len(trials) < run.planned or any(t.status == "environment_error" for t in trials):
        return None
    if not (lacking := {name for trial in trials for name in run.unscored(trial)}):
        return run
    if lacking == run.manifest.metrics.keys():
        return None
    whole = Run(run.manifest, run.dataset)
    for trial in trials:
        whole.add(
            replace(trial, scores={n: s for n, s in trial.scores.items() if n not in lacking})
        )
    return whole
