"""An agent's stream gives the text that its user sees, or an error."""

import json

import pytest

from samecase.agents.remote.exchange import AgentError
from samecase.agents.remote.streams import joined_text
from samecase.errors import Unavailable


def coze(name, kind="answer", content=""):
    return f"conversation.{name}", {"type": kind, "content": content}


def dify(event, **fields):
    return "", {"event": event, "task_id": "1", **fields}


def typed(kind, delta=None):
    return "", {"type": kind, "delta": delta}


def graph(kind, content, name="messages"):
    return name, [{"type": kind, "content": content}, {}]


SAID = [coze("message.delta", content="可以"), coze("message.delta", content="退款")]
STREAMS = [
    ("content", [*SAID, coze("message.completed", content="可以退款"), coze("message.completed", "verbose", "{}"), coze("chat.completed")], "可以退款"),
    ("content", [*SAID, coze("chat.failed")], AgentError),
    ("content", SAID, Unavailable),
    ("answer", [dify("message", answer="Rude"), dify("message_replace", answer="Kind"), dify("message_end")], "Kind"),
    ("answer", [dify("message", answer="Half"), dify("error", message="it crashed")], AgentError),
    ("answer", [dify("message", answer="Half")], Unavailable),
    ("delta", [typed("RUN_STARTED"), typed("TOOL_CALL_ARGS", "{}"), typed("TEXT_MESSAGE_CONTENT", "Yes"), typed("RUN_FINISHED")], "Yes"),
    ("delta", [typed("RUN_STARTED"), typed("TEXT_MESSAGE_CONTENT", "Half")], Unavailable),
    ("delta", [typed("start"), typed("text-delta", "Half"), typed("abort")], AgentError),
    ("delta", [typed("response.custom_tool_call_input.delta", "SELECT"), typed("response.output_text.delta", "No")], "No"),
    ("[0].content", [graph("tool", "ok"), graph("AIMessageChunk", "No"), graph("AIMessageChunk", " idea")], "No idea"),
    ("[0].content", [graph("ai", "No", "messages/partial"), graph("ai", "No idea", "messages/partial")], "No idea"),
    ("text", [("", {"event": "message", "text": "Our"}), ("", {"event": "more", "text": " own"})], "Our own"),
]  # fmt: skip


@pytest.mark.parametrize(("path", "events", "expected"), STREAMS)
def test_a_stream(path, events, expected):
    body = "".join(f"event:{name}\ndata:{json.dumps(data)}\n\n" for name, data in events).encode()
    if isinstance(expected, str):
        assert joined_text([(1, body)], "events", path)[0] == expected
    else:
        with pytest.raises(expected):
            joined_text([(1, body)], "events", path)
