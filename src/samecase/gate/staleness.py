"""An old reply and a new one may differ only because the provider has changed in between."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from samecase.compare.readings import BASELINE, CANDIDATE, SIDES
from samecase.gate.evidence import Want
from samecase.gate.outcomes import Outcome
from samecase.model import Run, Verdict


def with_replies_of_one_age(outcome: Outcome, runs: Sequence[Run], check: str | None) -> Outcome:
    """Before a block, it wants the trials with the old replies again."""
    if outcome.verdict is not Verdict.BLOCK or not outcome.clause.is_against_baseline:
        return outcome
    if not (wanted := frozenset(w for id in outcome.cases for w in _stale(runs, id, check))):
        return outcome
    reason = f"{outcome.reason}. But that compares stored model replies with newer ones"
    return replace(outcome, verdict=Verdict.REVIEW, reason=reason, wanted=wanted)


def _stale(runs: Sequence[Run], case_id: str, check: str | None) -> Iterator[Want]:
    trials = [run.trials.get(case_id, {}) for run in runs]
    for number in trials[BASELINE].keys() & trials[CANDIDATE].keys():
        before, after = (side[number].requests.origins.items() for side in trials)
        own = [{origin for _, origin in sent} for sent in (before - after, after - before)]
        if all(own) and len(own[BASELINE] | own[CANDIDATE]) > 1:
            yield from (Want(side, case_id, number) for side in SIDES if own[side] != {check})
