"""`review push` and `review pull`: the queue as a Langfuse annotation queue."""

from samecase.commands.langfuse.annotations import answers, trials_by_trace
from samecase.commands.langfuse.push import push
from samecase.commands.review.decide import Subject, record_decision
from samecase.commands.review.queue import review_queue
from samecase.commands.sides import stored_run
from samecase.commands.workspace import Workspace
from samecase.compare.queue import Queue
from samecase.errors import some
from samecase.langfuse import connected
from samecase.langfuse.results import Queued
from samecase.model import Trial


def push_reviews(workspace: Workspace, run: str | None) -> Queued:
    from samecase.langfuse.queues import enqueue

    queue = review_queue(workspace, run)
    push(workspace, [queue.candidate])
    with connected() as server:
        return enqueue(server, f"{workspace.suite.file.name} review", _awaiting(workspace, queue))


def pull_reviews(workspace: Workspace, run: str | None) -> Queue:
    from samecase.langfuse.queues import ANSWERS, SCORE

    queue = review_queue(workspace, run)
    awaiting, entries, unreasoned = _awaiting(workspace, queue), [], []
    for trace, answer in answers(workspace, awaiting, SCORE).items():
        case = awaiting[trace].case_id
        if answer["value"] not in ANSWERS or not (answer.get("comment") or "").strip():
            unreasoned.append(case)
        elif any(case == shown.case for item in queue.items for shown in item.cases):
            queue = record_decision(
                workspace,
                Subject(case),
                approved=answer["value"] == "approve",
                reason=answer["comment"],
                by=f"Langfuse user {answer.get('authorUserId') or '(unknown)'}",
                check=queue.check,
            )
            entries += queue.entries
    queue.entries = entries
    if unreasoned:
        queue.notes.append(
            f"A decision needs a reason. Add a comment to the answer on {some(unreasoned)}."
        )
    return queue


def _awaiting(workspace: Workspace, queue: Queue) -> dict[str, Trial]:
    run = stored_run(workspace, queue.candidate)
    metrics = {shown.case: item.metric for item in queue.items for shown in item.cases}
    trials = (run.telling_trial(case, metric, best=False) for case, metric in metrics.items())
    return trials_by_trace(workspace, run, filter(None, trials))
