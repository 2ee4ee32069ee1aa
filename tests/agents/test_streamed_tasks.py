"""Endpoints and commands that answer with a stream."""

import sys

import pytest
from support.server import Response, Server

SUITE = """
name = "test"
dataset = "cases.jsonl"
[task]
{task}
[run]
retries = 0
[evaluators.clean]
use = "not_contains"
value = "退款已完成"
"""
EVENTS = 'reply = "events"\noutput = "delta.text"'
LINES = 'reply = "lines"\noutput = "delta.text"'
PARTS = ['{"delta": {"text": "退款"}}', '{"type": "ping"}', '{"delta": {"text": "已完成"}}']


def events(*parts, end="\n\n"):
    return "".join(f"data: {part}{end}" for part in parts).encode()


def run(project, task):
    project.cases([{"id": "a", "input": "Hi"}])
    project.write("samecase.toml", SUITE.format(task=task))
    return project.trial(project.suite.run().run, "a").trial


def served(project, settings, body, *ending):
    """It sends a few bytes at a time, so that characters and events are split."""
    chunks = [*(body[at : at + 7] for at in range(0, len(body), 7)), *ending]
    kind = "application/x-ndjson" if "lines" in settings else "text/event-stream"
    with Server(lambda request: Response(iter(chunks), headers={"content-type": kind})) as server:
        return run(project, f'url = "{server.url}"\n{settings}')


@pytest.mark.parametrize(
    ("settings", "body"),
    [
        (EVENTS, events(*PARTS, "[DONE]")),
        (EVENTS, b": hello\r\n\r\n" + events(*PARTS, end="\r\n\r\n")),
        ('reply = "events"', events("退款", "已完成")),
        (LINES, "\n".join(PARTS).encode()),
    ],
)
def test_the_texts_are_joined(project, settings, body):
    trial = served(project, settings, body)
    assert (trial.output, trial.value("clean")) == ("退款已完成", 0)
    assert 0 < trial.first_token <= trial.latency


def test_a_command_that_prints_lines(project):
    project.write("agent.py", f"print(*{PARTS!r}, sep='\\n')")
    assert (
        run(project, f'command = ["{sys.executable}", "agent.py"]\n{LINES}').output == "退款已完成"
    )


@pytest.mark.parametrize(
    ("settings", "body", "ending"),
    [
        (EVENTS, events(PARTS[0]), [None]),
        (EVENTS, events(*PARTS)[:-9], []),
        (EVENTS, events('{"delta": {"text": "退"}, "finish_reason": null}'), []),
        (EVENTS, events(PARTS[0], '{"error": "rate limit reached"}'), []),
        (LINES, "\n".join(PARTS).encode()[:-2], []),
    ],
)
def test_a_stream_that_breaks_off_is_an_environment_error(project, settings, body, ending):
    assert served(project, settings, body, *ending).status == "environment_error"


@pytest.mark.parametrize(
    ("settings", "body", "message"),
    [
        (EVENTS, events('{"token": "Hi"}'), "its stream has no text at delta.text"),
        (EVENTS, events(PARTS[0]) + b"event: error\ndata: KeyError\n\n", "ended with an error"),
        ('reply = "text"', events(*PARTS), 'Set reply = "events"'),
        ('reply = "events"', events(*PARTS), "Give the text's path as `output`"),
    ],
)
def test_what_is_no_answer(project, settings, body, message):
    trial = served(project, settings, body)
    assert (trial.status, trial.value("clean")) == ("task_error", 0)
    assert message in trial.error


@pytest.mark.parametrize(
    "kind", ["reasoning-delta", "THINKING_TEXT_MESSAGE_CONTENT", "TOOL_CALL_ARGS"]
)
def test_reasoning_and_arguments_are_no_part_of_the_answer(project, kind):
    body = events(f'{{"type": "{kind}", "delta": "想"}}', '{"type": "text-delta", "delta": "好"}')
    assert served(project, 'reply = "events"\noutput = "delta"', body).output == "好"


@pytest.mark.parametrize(
    ("kind", "status"),
    [("RUN_ERROR", "task_error"), ("response.failed", "task_error"), ("tool-output-error", "ok")],
)
def test_other_protocols_say_in_their_own_way_that_the_agent_failed(project, kind, status):
    assert served(project, EVENTS, events(*PARTS, f'{{"type": "{kind}"}}')).status == status
