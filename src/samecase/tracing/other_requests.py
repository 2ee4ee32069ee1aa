"""Accounts for the requests of an attempt that were not read as model calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from samecase.content import decoded
from samecase.model import Trace
from samecase.model.traces import write_at
from samecase.privacy.credentials import is_credential
from samecase.traffic.attempts import Traffic
from samecase.traffic.capture.requests import hidden_aspects
from samecase.traffic.exchange import Exchange

_MOST_PLACES = 100
_MOST_NUMBERS = 100
_LONGEST_BODY = 64_000


def add_other_requests(trace: Trace, traffic: Traffic, read: Iterable[Exchange]) -> None:
    known, places = set(read), Counter[str]()
    writes = defaultdict(list)
    for exchange in [*traffic.exchanges, *traffic.others]:
        if exchange in known:
            continue
        is_replayed = traffic.recorded and traffic.recorded.freezes(exchange.url)
        places[exchange.place + (" (replayed)" if is_replayed else "")] += 1
        if write := write_at(exchange.place):
            writes[write].append(exchange)
        was_refused = exchange.status >= 300 or exchange.error
        for aspect in () if is_replayed or was_refused else hidden_aspects(exchange):
            why = f"{exchange.place} looks like a model call, and samecase cannot read it"
            trace.unseen = trace.unseen | {aspect: why}
    trace.requests = dict(places.most_common(_MOST_PLACES))
    trace.sent_numbers = {
        write if len(own) == 1 else f"{write} ×{len(own)}": numbers
        for write, own in islice(writes.items(), _MOST_PLACES)
        if (numbers := _numbers_sent(own))
    }


def _numbers_sent(exchanges: Sequence[Exchange]) -> dict[str, Any]:
    """By key. Very many are rather a vector or a batch of logs, and are left out."""
    bodies = (body for each in exchanges if (body := each.body) and len(body) <= _LONGEST_BODY)
    every = (pair for body in bodies for pair in _numbers(decoded(body.decode(errors="replace"))))
    if len(pairs := list(islice(every, _MOST_NUMBERS + 1))) > _MOST_NUMBERS:
        return {}
    by_key = defaultdict(list)
    for key, number in sorted(pairs):  # Requests that run side by side start in any order.
        by_key[key].append(number)
    return {key: own if len(own) > 1 else own[0] for key, own in by_key.items()}


def _numbers(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from () if is_credential(key) else _numbers(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, path)
    elif isinstance(value, int | float):
        yield ".".join(path), value
