"""The control: the baseline again, in a new process, on its own model replies.

What differs between the two varies by itself. So a request that differs from the baseline's only
in single tokens first gets the baseline's reply, and the control is run afterwards. If it does not
show that those tokens vary, the attempt is discarded and made again. Running it afterwards also
shows a minute or a date that has turned in between.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from samecase.agents import Attempt
from samecase.compare.behaviour import (
    OUTPUTS,
    behaviour_of,
    control_of,
    got_only_the_replies_of,
    may_be_ignored,
    shown_by,
    variation_of,
)
from samecase.model import Case, Control, Trace, Trial
from samecase.model.replies import TokenPair, TrialReplies
from samecase.model.traces import NO_TRACE
from samecase.runner.jobs import Job, Side
from samecase.runner.learning import note_requests
from samecase.runner.replies import Replies, ReplySource
from samecase.scheduler import Steps
from samecase.store import Store
from samecase.traffic.reuse import Similar
from samecase.variation import (
    Variation,
    are_amounts,
    are_words,
    compare_tokens,
    in_any_case,
    path_of,
)

_MOST_CONTROLS = 3
_CONTROLS_TO_CALL_IT_STEADY = 2
_MOST_DISCARDS = 3

Score = Callable[[Case, Trial, Trace, TrialReplies], Steps[None]]
"""Scores a trial of the control, with no judge and no cost."""


@dataclass
class SharingSoFar:
    """What one trial has learnt so far about the replies that it may use."""

    discards: int = 0
    real: list[tuple[str, str]] = field(default_factory=list)
    harmless: list[tuple[str, str]] = field(default_factory=list)
    """The baseline's tokens and its own, which its evaluators' requests may repeat."""
    control: Control | None = None
    """For a trial of the baseline."""


class _Seen(NamedTuple):
    trial: Trial
    trace: Trace


@dataclass
class _Reference:
    """A trial of the baseline, with all that running it again takes."""

    trial: Trial
    trace: Trace
    replies: Replies


class Controls:
    def __init__(
        self, store: Store, source: ReplySource, score: Score, timeout: float, *, of_outputs: bool
    ) -> None:
        """`of_outputs` says that outputs are compared, so that what varies in them matters."""
        self._attempts = 0
        self._store, self._source, self._score = store, source, score
        self._timeout, self._of_outputs = timeout, of_outputs
        self._variations: dict[Side, Variation] = {}
        self._real: dict[Side, set[tuple[str, str]]] = defaultdict(set)
        """For each side: the differences that some case has shown to be real."""
        self._real_in_case: dict[tuple[Side, str], list[tuple[str, str]]] = {}
        """For a case that the change reaches: the places at which every value is a difference."""
        self._made_now: set[tuple[str, int]] = set()
        """The baseline's trials, by case and number, that are no older than this command."""

    def take_count(self) -> int:
        """Of the control's attempts since this was last asked."""
        attempts, self._attempts = self._attempts, 0
        return attempts

    def replies_for_the_task(self, job: Job, sharing: SharingSoFar) -> TrialReplies:
        replies = self._source.for_job(job)
        replies.damage = job.side.damage_in(job.case_id)
        if sharing.discards >= _MOST_DISCARDS:
            replies.allow_no_similar()
        in_case = self._real_in_case.get((job.side, job.case_id), ())
        replies.real = (
            [*self._real[job.side], *in_case, *sharing.real] if replies.allows_similar else []
        )
        return replies

    def replies_for_evaluators(self, job: Job, sharing: SharingSoFar) -> TrialReplies:
        replies = self._source.for_job(job)
        if not sharing.harmless:
            replies.allow_no_similar()
        return replace(replies, harmless=sharing.harmless)

    def confirm(self, job: Job, attempt: Attempt, sharing: SharingSoFar) -> Steps[bool]:
        """Whether the attempt stands. It runs the control where that has something to show."""
        if not (job.sides and job.sides[0].control) or attempt.status == "environment_error":
            return True
        similar = [each for result in attempt.reuse_results for each in result.similar]
        if job.side is job.sides[0]:
            self._made_now.add((job.case_id, job.number))
        if job.side is not job.sides[0]:
            stands = yield from self._of_the_candidate(job, attempt, similar, sharing)
        elif similar:
            stands = yield from self._of_the_baseline(job, attempt, similar, sharing)
        else:
            stands = True
            yield from self._after_the_candidate(job, attempt, sharing)
        sharing.discards += not stands
        if stands:
            sharing.harmless += [(d.old, d.new) for each in similar for d in each.differences]
        return stands

    def _of_the_baseline(
        self, job: Job, attempt: Attempt, similar: Sequence[Similar], sharing: SharingSoFar
    ) -> Steps[bool]:
        differences = [difference for each in similar for difference in each.differences]
        if first := self._source.model_for(job):  # On its own replies, it is its own control.
            sharing.control = Control(values=self._values(first, differences))
            self._variation(job.side).learn(job.case_id, sharing.control.values)
            return True
        trial = _trial(job, attempt)
        replies = self._source.of(trial)
        for each in similar:
            replies.pop(each.key, None)
        replies |= {each.copy.key: each.copy for each in similar}
        reference = _Reference(trial, attempt.trace, replies)
        # The stored request is the one that must be like the baseline's.
        aged = [
            (TokenPair(place, new, old), each.age)
            for each in similar
            for place, old, new in each.differences
        ]
        stands = yield from self._explain(job, reference, aged, sharing)
        sharing.control = (sharing.control or Control()).plus(trial.control or Control())
        return stands

    def _after_the_candidate(
        self, job: Job, attempt: Attempt, sharing: SharingSoFar
    ) -> Steps[None]:
        """Sides that share no replies finish in any order."""
        assert job.sides
        candidate = job.sides[1]
        if not (other := candidate.run.trial(job.case_id, job.number)):
            return
        own = _Seen(_trial(job, attempt), attempt.trace)
        if self._may_vary(own.trial, other) and (reference := self._reference(own)):
            yield from self._compare(job, reference, own, self._stored(candidate, other))
            sharing.control = own.trial.control or None

    def _of_the_candidate(
        self, job: Job, attempt: Attempt, similar: Sequence[Similar], sharing: SharingSoFar
    ) -> Steps[bool]:
        assert job.sides
        baseline, trial = job.sides[0], _trial(job, attempt)
        model = self._source.model_for(job)
        # A rerun of the baseline on the same replies is nearer in time than its first pass.
        partner = baseline.run.trial(job.case_id, job.number) or model
        if not (model and partner) or not (similar or self._may_vary(partner, trial)):
            return not similar
        if not (reference := self._reference(self._stored(baseline, model))):
            return not similar
        aged = [(difference, 0.0) for each in similar for difference in each.differences]
        if similar and not (yield from self._explain(job, reference, aged, sharing)):
            return False
        seen = self._stored(baseline, partner), _Seen(trial, attempt.trace)
        sharing.harmless += yield from self._compare(job, reference, *seen)
        return True

    def _may_vary(self, baseline: Trial, candidate: Trial) -> bool:
        """A quick first look. With no model call, only an id or the like counts."""
        if baseline.requests.origins:
            return True
        if not self._of_outputs or baseline.status != "ok":
            return False
        differences, _ = compare_tokens(shown_by(baseline), shown_by(candidate))
        return any(may_be_ignored(difference, baseline) for difference in differences)

    def _stored(self, side: Side, trial: Trial) -> _Seen:
        traces = self._store.traces(side.run.id, trial)
        return _Seen(trial, traces[-1] if traces else NO_TRACE)

    def _reference(self, seen: _Seen) -> _Reference | None:
        """`None` if a control would cost a model call."""
        trial, trace = seen
        replies = self._source.of(trial)
        is_whole = replies.keys() == trial.requests.origins.keys()
        if not is_whole or "model_calls" in trace.unseen:
            return None
        return _Reference(trial, trace, replies)

    def _explain(
        self,
        job: Job,
        reference: _Reference,
        differences: Sequence[tuple[TokenPair, float]],
        sharing: SharingSoFar,
    ) -> Steps[bool]:
        """Whether all these differences between requests, each with its age, vary by themselves."""
        assert job.sides
        baseline, id = job.sides[0], job.case_id
        variation, real = self._variation(baseline), self._real[job.side]
        patience = reference.trial.latency or 0.0
        is_stored_ones = job.side is baseline

        def key(difference: TokenPair) -> tuple[str, str]:
            return in_any_case(
                difference.place
            ), difference.old if is_stored_ones else difference.new

        for controls in range(_MOST_CONTROLS + 1):
            known = _known(job, reference)
            open = [
                difference
                for difference, age in differences
                if not variation.explains(id, difference, patience=patience, age=age)
            ]
            steady = [each for each in open if not variation.varies(id, each.place)]
            if known.runs and not (open or known.obstacle):
                return True
            is_clear = steady and controls >= _CONTROLS_TO_CALL_IT_STEADY
            is_known = not real.isdisjoint(map(key, steady))
            if known.obstacle or is_clear or is_known or controls == _MOST_CONTROLS:
                break
            yield from self._run(job, reference)
        if known.obstacle:
            sharing.discards = _MOST_DISCARDS
        elif not is_stored_ones:  # For the baseline, another stored request may yet be similar.
            real.update(map(key, steady))
        # A duration is now and then far from the others. That gets one more try.
        wrong = steady or (open if sharing.discards else [])
        sharing.real += [(in_any_case(difference.place), "") for difference in wrong]
        if not is_stored_ones and job.number < job.side.run.repeats(id):
            self._real_in_case[job.side, id] = sharing.real
        return False

    def _compare(
        self, job: Job, reference: _Reference, old: _Seen, new: _Seen
    ) -> Steps[list[tuple[str, str]]]:
        """Runs the control if the two behave differently. Gives the tokens that only vary."""
        assert job.sides
        baseline, id, partner, trial = job.sides[0], job.case_id, old.trial, new.trial
        if not partner.status == trial.status == "ok":
            return []
        variation = self._variation(baseline)
        before, after = (self._store.secrets.scrub(behaviour_of(*each)) for each in (old, new))
        differences, other_shapes = compare_tokens(before, after)
        is_exact = not partner.requests.origins or got_only_the_replies_of(reference.trial, trial)
        while True:
            patience, known = partner.latency or 0.0, _known(job, reference)
            fine = [each for each in differences if variation.explains(id, each, patience=patience)]
            open = [d for d in differences if d not in fine and may_be_ignored(d, partner)]
            # A duration may repeat by chance, so one control does not show that it is steady.
            wanted = _MOST_CONTROLS if open and is_exact else bool(differences or other_shapes)
            if known.runs >= wanted or known.obstacle or known.has_varying_prose:
                return [(each.old, each.new) for each in fine]
            yield from self._run(job, reference)

    def _run(self, job: Job, reference: _Reference) -> Steps[None]:
        """One run of the control. What it shows is kept with the baseline's trial."""
        assert job.sides
        baseline, trial = job.sides[0], reference.trial
        case, source = baseline.run.dataset.cases[job.case_id], self._source
        replies = TrialReplies(
            source.store.salt,
            source.origin,
            reference.replies,
            similar=list(reference.replies),
            is_control=True,
            damage=baseline.damage_in(job.case_id),
        )
        source.with_parts(replies)
        self._attempts += 1
        assert baseline.control
        attempt = yield from baseline.control().attempt(case, self._timeout, replies)
        self._store.secrets.share(attempt.secrets)
        again = _trial(job, attempt)
        if trial.requests.origins and trial.scores and again.status == "ok":
            yield from self._score(case, again, attempt.trace, replies)
        shown = self._shown(reference, again, attempt)
        self._variation(baseline).learn(case.id, shown.values)
        if shown.obstacle:
            source.share_only_if_identical(trial)
        if job.side is not baseline:
            trial = baseline.run.trial(case.id, trial.number) or trial
        trial.control = reference.trial.control = (trial.control or Control()).plus(shown)
        if job.side is not baseline:
            traces = self._store.traces(baseline.run.id, trial)
            baseline.run.add(self._store.stage(baseline.run.id, trial, traces))

    def _shown(self, reference: _Reference, again: Trial, attempt: Attempt) -> Control:
        trial, results = reference.trial, attempt.reuse_results
        if obstacle := next((result.obstacle for result in results if result.obstacle), None):
            return Control(runs=1, obstacle=obstacle)
        if again.status == "environment_error":
            return Control(runs=1)
        sides = behaviour_of(trial, reference.trace), behaviour_of(again, attempt.trace)
        before, after = map(self._store.secrets.scrub, sides)
        differences, other_shapes = compare_tokens(before, after)
        words = [path_of(each.place) for each in differences if are_words(each[1:])]
        rescored = [
            name
            for name, score in again.scores.items()
            if None not in (score.value, trial.value(name)) and score.value != trial.value(name)
        ]
        if again.status != trial.status:
            obstacle = "whether the task fails"
        elif rescored:
            obstacle = f"the score {rescored[0]}"
        elif more := after["steps"].keys() - before["steps"].keys():
            obstacle = f"the step {min(more)}"  # Fewer steps may come from a cache.
        in_requests = [d for result in results for each in result.similar for d in each.differences]
        return Control(
            runs=1,
            values=self._values(trial, [*in_requests, *differences]),
            obstacle=obstacle,
            has_varying_prose=any(path.startswith(OUTPUTS) for path in (*other_shapes, *words)),
        )

    def _values(self, trial: Trial, differences: Iterable[TokenPair]) -> dict[str, list[str]]:
        """Since an older trial was made, an amount may have changed for good."""
        is_old = (trial.case_id, trial.number) not in self._made_now
        values: dict[str, list[str]] = defaultdict(list)
        for place, old, new in differences:
            if not (is_old and are_amounts(old, new)):
                values[place] += [old, new]
        return {place: list(dict.fromkeys(tokens)) for place, tokens in values.items()}

    def _variation(self, baseline: Side) -> Variation:
        if baseline not in self._variations:
            self._variations[baseline] = variation_of(baseline.run.all_trials())
        return self._variations[baseline]


def _known(job: Job, reference: _Reference) -> Control:
    """What the case's controls have shown. The baseline's own attempt is not in its run yet."""
    assert job.sides
    known, own = control_of(job.sides[0].run, job.case_id), reference.trial.control
    return known.plus(own) if own and job.side is job.sides[0] else known


def _trial(job: Job, attempt: Attempt) -> Trial:
    trial = attempt.as_trial(job.case_id, job.number)
    note_requests(trial, attempt.reuse_results)
    return trial
