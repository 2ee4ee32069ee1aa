"""What the events of an agent's stream mean, in the protocols that agent platforms use.

Each also sends text that the user never sees, often under the same key as the answer.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from samecase.content import pick
from samecase.traffic.endings import ending_of, is_said

Meaning = Literal["answer", "replacement", "failure", "other"]


class Event(NamedTuple):
    time: int
    name: str
    """From the line `event:`."""
    data: Any

    @property
    def kind(self) -> str:
        fields = self.data if isinstance(self.data, dict) else {}
        return str(fields.get("event") or fields.get("type") or "")

    def at(self, path: str) -> Any:
        return pick(self.data, path) or None


class _Protocol(NamedTuple):
    """Each part but the name is a pattern for `NAME KIND` of an event."""

    name: str
    sign: str
    """Such an event shows that the stream follows this protocol."""
    answer: str
    promise: str = "(?!)"
    """After such an event, the stream is whole only if it has its `end`."""
    end: str = "(?!)"
    replacement: str = "(?!)"


_PROTOCOLS = [
    _Protocol(
        "Coze",
        sign=r"conversation\..*",
        answer=r"conversation\.message\.delta answer",
        promise=r"conversation\..*",
        end=r"conversation\.chat\.(completed|requires_action) .*",
    ),
    _Protocol(
        "Dify",
        sign=r".* (message_end|message_replace|agent_message|workflow_started|text_chunk|dify)",
        answer=r".* (message|agent_message|text_chunk|dify)",
        promise=r".* (workflow_started|dify)",
        end=r".* (message_end|workflow_finished)",
        replacement=r".* (message|text)_replace",
    ),
    _Protocol(
        "AG-UI",
        sign=r".* (RUN_STARTED|TEXT_MESSAGE_\w+)",
        answer=r".* TEXT_MESSAGE_(CONTENT|CHUNK)",
        promise=r".* RUN_STARTED",
        end=r".* RUN_FINISHED",
    ),
    _Protocol(
        "Vercel's AI SDK",
        sign=r".* text-(start|delta)",
        answer=r".* text-delta",
        promise=r".* (start|text-start)",
        end=r".* finish|\[DONE\] ",
    ),
    _Protocol(
        "OpenAI's Responses",
        sign=r".* response\.(created|output_text\.delta)",
        answer=r".* response\.(output_text|refusal)\.delta",
        promise=r".* response\.created",
        end=r".* response\.(completed|incomplete)",
    ),
    _Protocol(
        "Anthropic's Messages",
        sign=r".* message_start",
        answer=r".* content_block_delta",
        promise=r".* message_start",
        end=r".* message_stop|\[DONE\] ",
    ),
    _Protocol(
        "LangGraph",
        sign=r"messages\S* (AIMessageChunk|ai|tool|human)",
        answer=r"messages(\|\S+)? (AIMessageChunk|ai)",
        replacement=r"messages/(partial|complete) (AIMessageChunk|ai)",
    ),
]
_ANY_OTHER = _Protocol(
    "OpenAI's Chat Completions, or the agent's own",
    sign="",
    answer=r"(?i)(?!.* \S*(reasoning|thinking|tool.call.(args|chunk)|call.arguments)).*",
    promise=r"\S* chunk",
    end=r".* last chunk|\[DONE\] ",
)
_FAILURE = re.compile(r"((run|response|stream|conversation\.chat)[._-])?(error|failed|abort)", re.I)
_FAILED_WORKFLOW = ("failed", "stopped")


class Stream:
    def __init__(self, events: Sequence[Event]) -> None:
        self._labels = list(map(_label, events))
        self._protocol = next((each for each in _PROTOCOLS if self._has(each.sign)), _ANY_OTHER)

    @property
    def is_whole(self) -> bool:
        return not self._has(self._protocol.promise) or self._has(self._protocol.end)

    def meaning(self, event: Event) -> Meaning:
        if _has_failed(event):
            return "failure"
        if re.fullmatch(self._protocol.replacement, label := _label(event)):
            return "replacement"
        return "answer" if re.fullmatch(self._protocol.answer, label) else "other"

    def _has(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, label) for label in {*self._labels})


def _label(event: Event) -> str:
    kind = event.kind
    if isinstance(event.data, list):
        kind = str(event.at("[0].type"))
    elif kind == "message" and event.at("task_id"):
        kind = "dify"  # Many streams call their events `message`.
    elif isinstance(choice := event.at("choices[0]"), dict) and "finish_reason" in choice:
        kind = "last chunk" if is_said(choice["finish_reason"]) else "chunk"
    elif not kind and isinstance(event.data, dict) and "finish_reason" in event.data:
        kind = "last chunk" if is_said(event.data["finish_reason"]) else "chunk"
    return f"{event.name} {kind}"


def is_failure(name: str) -> bool:
    return bool(_FAILURE.fullmatch(name))


def _has_failed(event: Event) -> bool:
    endings = (event.at("choices[0].finish_reason"), event.at("finishReason"))
    return bool(
        is_failure(event.kind)
        or (isinstance(event.data, dict) and event.data.get("error"))
        or (event.kind == "workflow_finished" and event.at("data.status") in _FAILED_WORKFLOW)
        or "outage" in map(ending_of, endings)
    )
