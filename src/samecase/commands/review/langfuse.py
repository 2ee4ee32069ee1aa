"""`review push` and `review pull`: the queue as a Langfuse annotation queue."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from samecase.commands.langfuse.annotations import answers, trials_by_trace
from samecase.commands.langfuse.push import push
from samecase.commands.review.decide import Subject, record_decision
from samecase.commands.review.queue import load_check, queue_of
from samecase.compare.queue import Exhibit, Pending, Queue
from samecase.errors import UsageError, some
from samecase.langfuse import connected
from samecase.langfuse.results import Queued
from samecase.ledger import Reviewed
from samecase.model import Case, Run
from samecase.workspace import Workspace

_AUTHOR = "Langfuse user"
_WITHDRAWN = {"value": "reject", "comment": "The approval was withdrawn in Langfuse."}


def push_reviews(workspace: Workspace, name: str | None) -> Queued:
    from samecase.langfuse.queues import Question, enqueue

    loaded = load_check(workspace, name)
    queue, run = queue_of(loaded, loaded.ruling().rules), loaded.compared[1]
    push(workspace, [queue.candidate])
    questions: dict[str, Question] = {}
    for item in queue.items:
        for shown in item.cases:
            trial = run.telling_trial(shown.case, item.metric, best=False)
            if trial and (traces := workspace.store.traces(run.id, trial)):
                facts = _facts(item, run.dataset.cases[shown.case], shown)
                output = trial.error or trial.output
                questions.setdefault(shown.case, Question(traces[-1], facts, output))
    with connected() as server:
        return enqueue(server, f"{workspace.suite.file.name} review", list(questions.values()))


def _facts(item: Pending, case: Case, shown: Exhibit) -> dict[str, Any]:
    """What a person needs to know to decide on the candidate's output."""
    facts = {"case": case.id, "rule": f"{item.rule}: {item.reason}", "input": case.asked}
    if case.has_expectation:
        facts["expected"] = case.expected_output
    if shown.baseline:
        facts["the baseline's output"] = shown.baseline.output
    return facts


def pull_reviews(workspace: Workspace, name: str | None) -> Queue:
    """An answer that has changed since it was recorded is recorded again."""
    loaded = load_check(workspace, name)
    queue = queue_of(loaded, loaded.ruling().rules)
    recorded = _recorded(workspace, queue)
    awaited = {shown.case for item in queue.items for shown in item.cases}
    given = _answers(workspace, loaded.runs[1], awaited, recorded)
    entries, unreasoned, notes = [], [], []
    for case, (trace, answer) in given.items():
        approved, earlier = answer["value"] == "approve", recorded.get(case)
        is_awaited = any(case == shown.case for item in queue.items for shown in item.cases)
        reason = (answer.get("comment") or "").strip()
        is_known = earlier and earlier.approved == approved and earlier.trace in (None, trace)
        is_reworded = earlier and " ".join(reason.split()) not in (
            "",
            " ".join(earlier.reason.split()),
        )
        if (is_known and not is_reworded) or not (earlier or is_awaited):
            continue
        if earlier and earlier.approved and not approved:
            reason = reason or _WITHDRAWN["comment"]
        elif answer["value"] not in ("approve", "reject") or not reason:
            unreasoned.append(case)
            continue
        by = f"{_AUTHOR} {answer.get('authorUserId') or '(unknown)'}"
        # A withdrawal holds even where this check does not name the case.
        rule = earlier.rules[0] if earlier and not approved and len(earlier.rules) == 1 else None
        try:
            subject = Subject(case, rule, trace=trace)
            queue = record_decision(
                workspace, subject, approved=approved, reason=reason, by=by, check=queue.check
            )
        except UsageError as error:
            notes.append(f"The answer on {case} was not recorded: {error}")
        else:
            entries += queue.entries
    if unreasoned:
        notes.append(
            f"A decision needs a reason. Add a comment to the answer on {some(unreasoned)}."
        )
    queue.entries, queue.notes, queue.decided, queue.decision = entries, notes, None, None
    return queue


def _recorded(workspace: Workspace, queue: Queue) -> dict[str, Reviewed]:
    """By case: the latest answer from Langfuse on this candidate, even if it was taken back."""
    return {
        entry.case: entry
        for entry in workspace.suite.ledger.of(Reviewed).values()
        if entry.case and entry.fingerprint == queue.fingerprint and entry.by.startswith(_AUTHOR)
    }


def _answers(
    workspace: Workspace, run: Run, awaited: Iterable[str], recorded: Mapping[str, Reviewed]
) -> dict[str, tuple[str, dict[str, Any]]]:
    """By case: the latest, with its trace."""
    from samecase.langfuse.queues import SCORE

    trials = (trial for id in {*awaited, *recorded} for trial in run.trials.get(id, {}).values())
    cases = {
        trace: trial.case_id for trace, trial in trials_by_trace(workspace, run, trials).items()
    }
    cases |= {entry.trace: case for case, entry in recorded.items() if entry.trace}
    found = answers(workspace, cases, SCORE)
    in_order = sorted(found.items(), key=lambda pair: pair[1]["updatedAt"])
    latest = {cases[trace]: (trace, answer) for trace, answer in in_order}
    standing = workspace.suite.ledger.decisions().values()
    gone = (e for case, e in recorded.items() if case not in latest and e in standing)
    approved = (entry.trace for entry in gone if entry.approved)
    return latest | {
        cases[trace]: (trace, _WITHDRAWN) for trace in _still_there(filter(None, approved))
    }


def _still_there(traces: Iterable[str]) -> Iterator[str]:
    """An answer that went with its trace, as old data does, was not withdrawn."""
    with connected() as server:
        yield from {span["traceId"] for span in server.observations_of(traces, "core")}
