"""What a change reached, and what reusing model replies saved or would have saved."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice

from samecase.content import as_text
from samecase.errors import age, count
from samecase.model import Concern, Run, Trial
from samecase.model.traces import REUSED
from samecase.report import concerns
from samecase.workspace import Workspace

_SAMPLED_CASES = 5
_AROUND = 30
_VARYING = re.compile(
    r"\d\d:\d\d:\d\d[.\d]*|\b1\d{9}[.\d]*|\b(?=[\w-]*\d)(?=[\w-]*[a-f])[0-9a-f-]{8,}\b", re.ASCII
)

Pair = tuple[Trial, Trial]


def reach(baseline: Run, candidate: Run) -> str | None:
    if not (baseline.manifest.shares_replies and candidate.manifest.shares_replies):
        return None
    requests = [trial.requests for run in (baseline, candidate) for trial in run.all_trials()]
    if not (calls := sum(len(each.origins) for each in requests)):
        return None
    reached = {pair[0].case_id for pair in _pairs(baseline, candidate) if _differs(pair)}
    said = (
        f"{len(reached):,} of {count(len(candidate.dataset), 'case')} sent a different request; "
        f"{sum(each.reused for each in requests):,} of {count(calls, 'model call')} were reused."
    )
    oldest = min((each.oldest for each in requests if each.oldest), default=None)
    created = candidate.manifest.created
    if oldest and created and oldest < created.timestamp():
        said += f" The oldest reply was {age(datetime.fromtimestamp(oldest, UTC), created)} old."
    return said


def sent_the_same_requests(baseline: Run, candidate: Run) -> bool:
    pairs = list(_pairs(baseline, candidate))
    return bool(pairs) and not any(map(_differs, pairs))


def advice_on_reuse(workspace: Workspace, baseline: Run, candidate: Run) -> Iterator[Concern]:
    pairs = list(_pairs(baseline, candidate))
    if not workspace.settings.reuse:
        shared = sum(max(0, len(_shared(pair)) - pair[1].requests.always_live) for pair in pairs)
        calls = sum(len(trial.requests.origins) for pair in pairs for trial in pair)
        if shared:
            yield concerns.could_reuse(shared, calls)
    elif candidate.manifest.shares_replies:
        texts = (_varying_text(workspace, (baseline, candidate), p) for p in _sample(pairs))
        if text := next(filter(None, texts), None):
            yield concerns.varying_prompt(text)


def _pairs(baseline: Run, candidate: Run) -> Iterator[Pair]:
    for after in candidate.all_trials():
        before = baseline.trial(after.case_id, after.number)
        if before and (before.requests.origins or after.requests.origins):
            yield before, after


def _shared(pair: Pair) -> set[str]:
    return pair[0].requests.origins.keys() & pair[1].requests.origins.keys()


def _differs(pair: Pair) -> bool:
    return pair[0].requests.origins.keys() != pair[1].requests.origins.keys()


def _sample(pairs: list[Pair]) -> Iterator[Pair]:
    return islice(sorted(pairs, key=_differs, reverse=True), _SAMPLED_CASES)


def _varying_text(workspace: Workspace, runs: tuple[Run, Run], pair: Pair) -> str | None:
    """In the first prompts that differ: a value that looks made on the spot. Or today's date."""
    traces = [workspace.store.traces(run.id, trial) for run, trial in zip(runs, pair, strict=True)]
    before, after = (own[-1].model_calls if own else [] for own in traces)
    for old, new in zip(before, after, strict=False):
        was, now = as_text(old.input), as_text(new.input)
        fresh = (match for match in _VARYING.finditer(now) if match[0] not in was)
        is_live = REUSED not in old.attributes or REUSED not in new.attributes
        if found := next(fresh, None) or (is_live and re.search(_today(), now)):
            return now[max(0, found.start() - _AROUND) : found.end() + _AROUND]
        if was != now:
            break
    return None


def _today() -> str:
    today = date.today()
    numbers = rf"{today.year}\D0?{today.month}\D0?{today.day}(?!\d)"
    month_first = rf"{today:%b}\w* 0?{today.day}, {today.year}"
    return rf"{numbers}|{month_first}|{today.day} {today:%b}\w* {today.year}"
