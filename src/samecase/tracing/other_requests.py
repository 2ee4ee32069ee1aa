"""Accounts for the requests of an attempt that were not read as model calls."""

from collections import Counter
from collections.abc import Iterable

from samecase.model import Trace
from samecase.traffic.attempts import Traffic
from samecase.traffic.capture.requests import hidden_aspects
from samecase.traffic.exchange import Exchange

_MOST_PLACES = 100


def add_other_requests(trace: Trace, traffic: Traffic, read: Iterable[Exchange]) -> None:
    known, places = set(read), Counter[str]()
    for exchange in [*traffic.exchanges, *traffic.others]:
        if exchange in known:
            continue
        is_replayed = traffic.recorded and traffic.recorded.freezes(exchange.url)
        places[exchange.place + (" (replayed)" if is_replayed else "")] += 1
        was_refused = exchange.status >= 300 or exchange.error
        for aspect in () if is_replayed or was_refused else hidden_aspects(exchange):
            why = f"{exchange.place} looks like a model call, and samecase cannot read it"
            trace.unseen = trace.unseen | {aspect: why}
    trace.requests = dict(places.most_common(_MOST_PLACES))
