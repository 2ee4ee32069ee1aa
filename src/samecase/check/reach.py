"""What a change reached, and where the two sides could not share model replies."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from samecase.compare.behaviour import control_of, is_unreached
from samecase.errors import age, count
from samecase.model import Check, Concern, Run, Trial
from samecase.report import concerns


def reach(check: Check, baseline: Run, candidate: Run) -> str | None:
    if not (baseline.manifest.shares_replies and candidate.manifest.shares_replies):
        return None
    requests = [trial.requests for run in (baseline, candidate) for trial in run.all_trials()]
    if not (calls := sum(len(each.origins) for each in requests)):
        return None
    reached = reached_cases(baseline, candidate)
    said = (
        f"{len(reached):,} of {count(len(candidate.dataset), 'case')} sent a different request; "
        f"{sum(each.reused for each in requests):,} of {count(calls, 'model call')} were reused."
    )
    oldest = min((each.oldest for each in requests if each.oldest), default=None)
    created = candidate.manifest.created
    if oldest and created and oldest < created.timestamp():
        said += f" The oldest reply was {age(datetime.fromtimestamp(oldest, UTC), created)} old."
    runs = baseline, candidate
    if check.repeats_replies and (same := sum(is_unreached(runs, id) for id in candidate.trials)):
        said += f" For {count(same, 'case')}, the verdict rests on one set of model replies."
    return said


def unshared(baseline: Run, candidate: Run) -> Iterator[Concern]:
    if not candidate.manifest.shares_replies:
        return
    obstacles = defaultdict(list)
    for id in baseline.trials:
        if obstacle := control_of(baseline, id).obstacle:
            obstacles[obstacle].append(id)
    if obstacles:
        yield concerns.cannot_share(obstacles)
    if live := sum(trial.requests.always_live for trial in candidate.all_trials()):
        yield concerns.always_live(live)


def reached_cases(baseline: Run, candidate: Run) -> set[str]:
    return {
        before.case_id
        for before, after in _pairs_with_requests(baseline, candidate)
        if before.requests.origins.keys() != after.requests.origins.keys()
    }


def sent_the_same_requests(baseline: Run, candidate: Run) -> bool:
    has_requests = any(_pairs_with_requests(baseline, candidate))
    return has_requests and not reached_cases(baseline, candidate)


def _pairs_with_requests(baseline: Run, candidate: Run) -> Iterator[tuple[Trial, Trial]]:
    for after in candidate.all_trials():
        before = baseline.trial(after.case_id, after.number)
        if before and (before.requests.origins or after.requests.origins):
            yield before, after
