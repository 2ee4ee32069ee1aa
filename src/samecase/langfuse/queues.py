"""Annotation queues. The server would take the same item twice, so we look first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from samecase.content import digest
from samecase.langfuse.results import Queued
from samecase.langfuse.server import Server, in_path, pages
from samecase.langfuse.settings import ServerError
from samecase.langfuse.spans import Json, to_otlp
from samecase.model import Span, Trace

SCORE = "samecase_review"
ANSWERS = ("reject", "approve")


class Question(NamedTuple):
    """The queue's page shows one span's input and output, so each question is a span."""

    trace: Trace
    facts: Json
    output: Any

    @property
    def id(self) -> str:
        return digest([self.trace.id, SCORE])[:16]

    def as_span(self) -> Json:
        root = self.trace.spans[0]
        span = Span(self.id, root.id, "May this output ship?", "step", root.end or root.start)
        span.input, span.output = self.facts, self.output
        return to_otlp(self.trace.id, span, {})


def enqueue(server: Server, name: str, questions: Sequence[Question]) -> Queued:
    queues = server.api.annotation_queues
    queue = next((queue for queue in pages(queues.list_queues) if queue.name == name), None)
    queue = queue or queues.create_queue(
        name=name,
        description="May this output ship? Answer, and give the reason as a comment.",
        score_config_ids=[_score_config(server)],
    )
    known = {item.object_id for item in pages(queues.list_queue_items, queue_id=queue.id)}
    # The first release put whole traces into the queue.
    new = [question for question in questions if known.isdisjoint((question.id, question.trace.id))]
    if refusals := server.send_spans([question.as_span() for question in new]):
        raise ServerError(refusals[0])
    for question in new:
        queues.create_queue_item(queue.id, object_id=question.id, object_type="OBSERVATION")
    link = (
        f"{server.url}/project/{in_path(server.project.id)}/annotation-queues/{in_path(queue.id)}"
    )
    return Queued(queue=name, added=len(new), known=len(questions) - len(new), link=link)


def _score_config(server: Server) -> str:
    configs = server.api.score_configs
    config = next((c for c in pages(configs.get) if c.name == SCORE and not c.is_archived), None)
    categories = [{"label": label, "value": value} for value, label in enumerate(ANSWERS)]
    return str(
        (config or configs.create(name=SCORE, data_type="CATEGORICAL", categories=categories)).id
    )
