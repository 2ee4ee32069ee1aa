"""A damaged reply gives the right value, or an unknown one, or an error. Never another value."""

import json
from importlib.util import find_spec

from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import APIS, Turn, _amazon, _event

from samecase.model.traces import UNKNOWN_ENDING, UNREADABLE
from samecase.traffic.capture import model_call
from samecase.traffic.exchange import Exchange

PATHS = {
    "/chat/completions": "/v1/chat/completions",
    "/responses": "/v1/responses",
    "/messages": "/v1/messages",
    "enerateContent": "/v1/models/gemini-2.5-flash:generateContent",
    "/converse": "/model/nova/converse",
}
BODY = {
    "model": "m",
    "messages": [{"role": "user", "content": "Hello"}],
    "stream_options": {"include_usage": True},
}
OPTIONAL = {
    *("cached_tokens", "prompt_tokens_details", "input_tokens_details", "cache_read_input_tokens"),
    *("cachedContentTokenCount", "cacheReadInputTokens"),
}
"""Many servers leave these out, so a reply without one is another valid reply."""
OF_THE_WORDS = {
    "order",
    "content",
    "text",
    "parts",
    "delta",
    "arguments",
    "args",
    "input",
    "partial_json",
}
"""So is one without these: it says nothing, or calls a tool with no arguments."""


def read(api, content, is_stream):
    exchange = Exchange.of("httpx", "POST", f"http://h{PATHS[api]}", {}, json.dumps(BODY), None)
    kind = "application/vnd.amazon.eventstream" if api == "/converse" else "text/event-stream"
    exchange.receive(200, {"content-type": kind if is_stream else "application/json"})
    exchange.add(content)
    exchange.is_over = True
    return model_call(exchange, "call", "root")


def encoded(api, reply, is_stream):
    encode = _amazon if api == "/converse" else _event
    return b"".join(map(encode, reply)) if is_stream else json.dumps(reply).encode()


def keys_in(value):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return {each for key, item in items for each in {key, *keys_in(item)} if isinstance(each, str)}


def renamed(value, old, new):
    if isinstance(value, list):
        return [renamed(item, old, new) for item in value]
    if not isinstance(value, dict):
        return value
    pairs = ((new if key == old else key, item) for key, item in value.items())
    return {key: renamed(item, old, new) for key, item in pairs if key}


@st.composite
def replies(draw):
    api, is_stream = draw(st.sampled_from(list(APIS))), draw(st.booleans())
    is_stream &= api != "/converse" or bool(find_spec("botocore"))
    turn = Turn("m", "call_1", draw(st.sampled_from([None, "refund"])), '{"order": "A1"}')
    whole, events = APIS[api]
    return api, list(events(turn, BODY)) if is_stream else whole(turn), is_stream


def assert_no_other_value(right, got, *, with_words=True):
    if got.outage or got.span.error:
        assert not got.is_finished
        return
    assert got.span.usage in (None, right.span.usage)
    if {UNREADABLE, UNKNOWN_ENDING}.isdisjoint(got.span.attributes):
        assert [r.name for r in got.tools.requests] == [r.name for r in right.tools.requests]
        assert got.span.output == right.span.output or not with_words


@settings(max_examples=300)
@given(replies(), st.floats(0, 1))
def test_a_cut(reply, share):
    api, _, is_stream = reply
    content = encoded(*reply)
    got = read(api, content[: int(share * len(content))], is_stream)
    assert_no_other_value(read(api, content, is_stream), got)


@settings(max_examples=600)
@given(replies(), st.sampled_from([None, "renamed"]), st.data())
def test_a_field_that_is_dropped_or_renamed(reply, new_name, data):
    api, whole, is_stream = reply
    fields = keys_in(whole) - OPTIONAL
    if is_stream and api == "/converse":  # Its events are named in their frames.
        fields -= {key for event in whole for key in event}
    key = data.draw(st.sampled_from(sorted(fields)))
    got = read(api, encoded(api, renamed(whole, key, new_name), is_stream), is_stream)
    right = read(api, encoded(*reply), is_stream)
    is_the_tool = api == "enerateContent" and key in ("content", "parts") and not new_name
    if not is_the_tool:  # Gemini's empty reply has neither.
        assert_no_other_value(right, got, with_words=key not in OF_THE_WORDS)


@given(replies().filter(lambda reply: reply[2]), st.data())
def test_an_unknown_event_changes_nothing(reply, data):
    api, events, _ = reply
    at = data.draw(st.integers(0, len(events) - 1))
    unknown = {"news": {"a": 1}} if api == "/converse" else {"type": "news", "a": 1}
    got = read(api, encoded(api, [*events[:at], unknown, *events[at:]], True), True)
    right = read(api, encoded(*reply), True)
    assert (got.is_finished, got.span.usage, got.span.output) == (
        True,
        right.span.usage,
        right.span.output,
    )
