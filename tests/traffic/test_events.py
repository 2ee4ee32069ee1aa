"""The ways in which servers write the same stream."""

import pytest

from samecase.traffic.capture.events import events_in, server_events


@pytest.mark.parametrize(
    "body",
    [
        b'data: {"n": 1}\n\ndata: {"n": 2}\n\ndata: [DONE]\n\n',
        b'\xef\xbb\xbfdata:{"n": 1}\r\n\r\n: ping\r\n\r\nevent: e\r\nid: 2\r\ndata:{"n": 2}\r\n\r\n',
        b'data: {"n": 1}\r\rdata: {"n": 2}\r\r',
        b'data: {\ndata: "n": 1}\n\ndata: {"n": 2}',
        b'data: {"n": 1}\ndata: {"n": 2}\ndata: [DONE]\n',
        b'data: {"n": 1}\n\ndata: {"n": 2}\n\ndata: {"n": {"m": 3}',
    ],
)
def test_the_values_of_a_stream_and_where_they_end(body):
    assert events_in(body, "text/event-stream") == [
        (body.index(b"1}") + 2, {"n": 1}),
        (body.index(b"2}") + 2, {"n": 2}),
    ]


def test_a_cut_anywhere_in_an_event_is_seen():
    first, second = b"data: a\n\n", b"event: text\ndata: b\n\n"
    for length in range(1, len(second)):
        assert [event.is_whole for event in server_events(first + second[:length])] == [True, False]
