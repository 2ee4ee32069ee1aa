"""Annotation queues. The server would take the same item twice, so we look first."""

import time
from collections.abc import Mapping

from samecase.langfuse.results import Queued
from samecase.langfuse.server import Server, in_path, pages
from samecase.langfuse.spans import score

SCORE = "samecase_review"
_RULE = "samecase_rule"
ANSWERS = ("reject", "approve")


def enqueue(server: Server, name: str, questions: Mapping[str, tuple[str, str]]) -> Queued:
    """`questions` has for each trace its rule, and what a person needs to know to answer."""
    queues = server.api.annotation_queues
    queue = next((queue for queue in pages(queues.list_queues) if queue.name == name), None)
    queue = queue or queues.create_queue(
        name=name,
        description=f"May this output ship? The score {_RULE} says why it is here, and has the "
        "baseline's output. Answer, and give the reason as a comment.",
        score_config_ids=[_score_config(server)],
    )
    known = {item.object_id for item in pages(queues.list_queue_items, queue_id=queue.id)}
    wanted, now = questions.keys(), time.time_ns()
    # With an id of another kind than a run's scores, which a push would take for outdated.
    scores = [score({"traceId": id}, _RULE, *questions[id], now) for id in wanted]
    server.send_scores([own | {"id": f"review-{own['id']}"} for own in scores])
    for id in (new := [id for id in wanted if id not in known]):
        queues.create_queue_item(queue.id, object_id=id, object_type="TRACE")
    link = (
        f"{server.url}/project/{in_path(server.project.id)}/annotation-queues/{in_path(queue.id)}"
    )
    return Queued(queue=name, added=len(new), known=len(wanted) - len(new), link=link)


def _score_config(server: Server) -> str:
    configs = server.api.score_configs
    config = next((c for c in pages(configs.get) if c.name == SCORE and not c.is_archived), None)
    categories = [{"label": label, "value": value} for value, label in enumerate(ANSWERS)]
    return str(
        (config or configs.create(name=SCORE, data_type="CATEGORICAL", categories=categories)).id
    )
