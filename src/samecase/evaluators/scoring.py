"""Gives a trial the scores that it lacks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from samecase.evaluators.base import NOT_APPLICABLE, Called, Evaluator, Instant
from samecase.evaluators.custom import RunEvaluator
from samecase.evaluators.parts import Part, applies, parts, worst
from samecase.model import Case, Conversation, Run, Score, Trace, Trial, Turn
from samecase.model.replies import TrialReplies
from samecase.model.traces import NO_SIGN_OF_TOOLS
from samecase.outages import RateLimited
from samecase.project.reads import mark_as_evaluator
from samecase.scheduler import failures
from samecase.scheduler.scheduler import Call, Displaced, Overran, Steps
from samecase.scheduler.throttle import Throttle
from samecase.tracing import Recorder
from samecase.traffic.reuse import Reuse, ReuseResult


class Scorer:
    def __init__(
        self,
        evaluators: Sequence[Evaluator],
        *,
        timeout: float,
        retries: int,
        files: Path,
        throttle: Throttle,
        charge: Callable[[list[Trace]], float],
        watch: Callable[[str, str | None], None],
    ) -> None:
        self._evaluators = {e.metric.name: e for e in evaluators if not e.metric.compares}
        self._comparers = {
            e.metric.name: e for e in evaluators if e.metric.compares and not isinstance(e, Instant)
        }
        self._single_scorers = {
            name: e.table.single_scorer()
            for name, e in self._evaluators.items()
            if isinstance(e, Instant)
        }
        self.reads_traces = any(e.metric.reads_trace for e in evaluators)
        self._timeout, self._retries, self._files = timeout, retries, files
        self._throttle = throttle
        self._charge = charge
        self._watch = watch

    def score_at_once(self, case: Case, trial: Trial, trace: Trace) -> list[str]:
        """Sets the scores that need no call, and returns the names of those that do."""
        trial.scores = scores = dict(trial.scores)
        left, part = [], Part(case, trial.output, trace, None, trial.state)
        for name, evaluator in self._evaluators.items():
            if name in scores and scores[name].status != "error":
                continue
            if trial.status == "ok" and isinstance(evaluator, Instant):
                try:
                    scores[name] = (
                        self._score_turns(evaluator, case, trial, trace)
                        if trial.conversation
                        else self._single_scorers[name](part)
                    )
                except Exception as error:  # The trial has been paid for, and is not saved yet.
                    scores[name] = Score.error(failures.message(error))
            elif not applies(evaluator, case):
                scores[name] = NOT_APPLICABLE
            elif trial.status == "task_error":
                scores[name] = Score(evaluator.metric.worst, f"the task failed: {trial.error}")
            elif trial.status == "ok":
                left.append(name)
        return left

    def _score_turns(self, evaluator: Instant, case: Case, trial: Trial, trace: Trace) -> Score:
        if not applies(table := evaluator.table, case):
            return NOT_APPLICABLE
        own = parts(table, case, trial, trace, self._files)
        return worst([(part, table.score_part(part)) for part in own], evaluator.metric)

    def keep_breaches(self, case: Case, trial: Trial, earlier: Iterable[Trace]) -> None:
        """A forbidden call counts even if its attempt broke off, and a retry went well."""
        for trace in earlier:
            for name, evaluator in self._evaluators.items():
                if isinstance(evaluator, Instant) and evaluator.metric.use == "forbidden_tools":
                    score = self._failure_so_far(evaluator, case, trace)
                    trial.scores = {**trial.scores, name: score} if score else trial.scores

    def _failure_so_far(self, evaluator: Instant, case: Case, trace: Trace) -> Score | None:
        turns = [Turn(span.input, span.output) for span in trace.turn_spans]
        trial = Trial(case.id, 0, conversation=Conversation(turns) if turns else None)
        own = parts(evaluator, case, trial, trace, self._files)
        scores = [(p, s) for p in own if (s := evaluator.table.score_so_far(p.case, p.trace))]
        return worst(scores, evaluator.metric) if scores else None

    def score_so_far(self, case: Case, trial: Trial, trace: Trace) -> Steps[None]:
        """For a trial that broke off: the failures that its trace shows already."""
        for name, evaluator in self._evaluators.items():
            if name in trial.scores or not evaluator.reads_only_trace:
                continue
            if isinstance(evaluator, Instant):
                score = self._failure_so_far(evaluator, case, trace)
            else:
                bind = partial(evaluator.bind, Part(case, None, trace))
                score, _, _ = yield from self._call(
                    name, bind, evaluator.read, is_async=evaluator.is_async
                )
            if score and score.value == evaluator.metric.worst:
                trial.scores = {**trial.scores, name: score}

    def score_by_calls(
        self,
        names: list[str],
        case: Case,
        trial: Trial,
        trace: Trace,
        replies: TrialReplies | None,
        save: Callable[[], object] = lambda: None,
    ) -> Steps[list[ReuseResult]]:
        """Saves after each evaluator, since a judge's call is paid for too."""
        results: dict[object, Any] = {}
        reuse_results: list[ReuseResult] = []
        for name in names:
            evaluator = self._evaluators[name]
            assert not isinstance(evaluator, Instant)
            scores = []
            for part in parts(evaluator, case, trial, trace, self._files):
                if (source := (evaluator.source, part.turn)) in results:
                    score = evaluator.read(results[source])
                else:
                    score, result, cost = yield from self._call(
                        name,
                        partial(evaluator.bind, part),
                        evaluator.read,
                        is_async=evaluator.is_async,
                        replies=replies,
                        reuse_results=reuse_results,
                    )
                    trial.evaluation_cost += cost
                    if score.status != "error":
                        results[source] = result
                if score.value != evaluator.metric.worst and (gap := _gap(evaluator, part.trace)):
                    score = Score.error(gap)
                scores.append((part, score))
            trial.scores = {**trial.scores, name: worst(scores, evaluator.metric)}
            save()
        return reuse_results

    def score_pair(
        self, name: str, part: Part, replies: TrialReplies | None, reuse_results: list[ReuseResult]
    ) -> Steps[tuple[Score, float]]:
        """The score of an evaluator that compares the two sides, and its cost."""
        evaluator = self._comparers[name]
        if not evaluator.applies_to(part.case):
            return NOT_APPLICABLE, 0.0
        score, _, cost = yield from self._call(
            name,
            partial(evaluator.bind, part),
            evaluator.read,
            is_async=evaluator.is_async,
            replies=replies,
            reuse_results=reuse_results,
        )
        gap = _gap(evaluator, part.trace) if score.value != evaluator.metric.worst else None
        return Score.error(gap) if gap else score, cost

    def score_run(self, evaluator: RunEvaluator, run: Run) -> Steps[Score]:
        bind = partial(evaluator.bind, run)
        score, _, _ = yield from self._call(
            evaluator.name, bind, evaluator.read, is_async=evaluator.is_async
        )
        return score

    def _call(
        self,
        name: str,
        bind: Callable[[], Callable[[], Any]],
        read: Callable[[Any], Score],
        *,
        is_async: bool,
        replies: TrialReplies | None = None,
        reuse_results: list[ReuseResult] | None = None,
    ) -> Steps[tuple[Score, Any, float]]:
        """An evaluator's score, raw result and cost, after as many retries as it needs and may."""
        retry, cost, timeout = 0, 0.0, self._timeout
        while True:
            turn = yield from self._throttle.take_turn(name)
            # Its own recorder keeps its spans out of the agent's trace.
            recorder = Recorder("evaluator")
            call = Call(bind(), is_async=is_async, timeout=timeout, context=recorder.context())
            call.context.run(mark_as_evaluator)
            reuse = recorder.traffic.reuse = Reuse(replies, name) if replies else None
            yield call
            trace = recorder.finish()
            of_reuse = (
                reuse.finish(recorder.model_calls) if reuse and recorder.model_calls else None
            )
            cost += self._charge([trace])
            unavailable = (
                recorder.outage or failures.as_unavailable(call.error) if call.error else None
            )
            was_limited = recorder.was_limited or isinstance(unavailable, RateLimited)
            self._throttle.end_turn(turn, [trace], at_least=0, was_limited=was_limited)
            if call.error is None:
                score = read(call.value)
            elif isinstance(call.error, Displaced):
                continue
            elif isinstance(call.error, Overran):
                score = Score.error(f"it {call.error}")
            else:
                score = Score.error(failures.message(call.error))
            if score.status == "error":
                # A reply that gave no score must be neither stored, nor used for the retry.
                replies = replies and replace(replies, stored={}, similar=[])
            elif of_reuse and reuse_results is not None:
                reuse_results.append(of_reuse)
            if score.status != "error" or retry == self._retries:
                self._watch(name, score.reason if unavailable else None)
                return score, call.value, cost
            if unavailable:
                yield failures.backoff(retry, unavailable.retry_after)
            retry += 1


def _gap(evaluator: Called, trace: Trace) -> str | None:
    """Why the trace is too incomplete for it to find nothing wrong."""
    if evaluator.reads_tools:
        return trace.unseen.get("tools") or (NO_SIGN_OF_TOOLS if trace.is_blind else None)
    return trace.unseen.get("model_calls") if evaluator.metric.reads_trace else None
