"""Answers the model calls of one attempt with stored replies, and keeps the new ones."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from samecase.content import digest
from samecase.model import Requests
from samecase.model.replies import StoredReply, StoredRequest, TokenPair, TrialReplies
from samecase.model.traces import DAMAGED, PROBE, REUSED
from samecase.privacy import is_credential
from samecase.traffic.exchange import Answer, Exchange
from samecase.traffic.matching import (
    RequestParts,
    identity,
    is_text,
    with_new_tokens,
    with_own_paths,
    with_work_tree_paths,
)
from samecase.traffic.provider_state import has_unknown_settings, is_always_live
from samecase.traffic.reply_file import Lookup
from samecase.variation import are_words, compare_tokens, in_any_case, path_of, regrouped_ids

if TYPE_CHECKING:
    from samecase.traffic.capture import ModelCall

TASK = "task"
_KEY_LENGTH = 24
_MOST_WORDS = 3
"""If more of them differ, it is an edit, and no weekday that has turned."""
_ABOUT_THE_CONNECTION = {"content-length", "content-encoding", "transfer-encoding", "connection"}
_NO_REPLY = Answer(
    400,
    {"content-type": "application/json"},
    [(0.0, b'{"error": {"message": "the control makes no live model call"}}')],
)


class Similar(Struct):
    """A request that got the reply to another, which differs from it in single tokens."""

    differences: list[TokenPair]
    age: float
    """How many seconds earlier the other was made."""
    key: str
    copy: StoredReply
    """That reply as it would be stored for this request."""


class ReuseResult(Struct):
    requests: Requests
    new: list[tuple[StoredReply, object]]
    """Each with what it says, in which a secret can be found even if a stream has split it."""
    similar: list[Similar] = []
    obstacle: str | None = None
    """For the control: the part of a request that was unlike the baseline's."""
    parts: dict[str, bytes] = {}
    """Of the requests in `new` and `similar`, by hash."""


class _Match(NamedTuple):
    reply: StoredReply
    similar: Similar | None = None


class _Probes:
    """The connections that this process has shown to work, in each check."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._working: set[object] = set()
        self._first: dict[object, Exchange] = {}
        self.abandoned: set[Exchange] = set()
        """Those that still had no answer when their attempt ended."""

    def send_if_needed(self, exchange: Exchange, origin: str, *, is_live: bool) -> None:
        """Once a probe has failed, every request is one, so that no trial hides the fault."""
        connection = origin, exchange.client, urlsplit(exchange.url).netloc
        with self._lock:
            if connection in self._working:
                return
            first = self._first.setdefault(connection, exchange)
            if not is_live and (first is exchange or _has_failed(first) or first in self.abandoned):
                exchange.on_connection = lambda: self._working.add(connection)


_probes = _Probes()


class Reuse:
    def __init__(self, replies: TrialReplies, sender: str) -> None:
        """`sender` keeps the requests of the task and of each evaluator apart."""
        self._replies, self._sender = replies, sender
        self._asked: dict[str, list[Exchange]] = defaultdict(list)
        self._keys: dict[Exchange, str] = {}
        self._matches: dict[Exchange, _Match] = {}
        self._obstacle: str | None = None
        self._lookup = Lookup(replies.file, replies.origin) if replies.file else None
        self._parts = RequestParts(sender, replies.salt, replies.parts)
        self._lock = threading.Lock()

    def answer(self, exchange: Exchange) -> None:
        if self._replies.damage and self._sender == TASK:
            self._damage(exchange)
        replies = self._replies
        request = identity(exchange, replies.salt, is_a_judges=self._sender != TASK)
        with self._lock:
            # Two equal requests never share a reply: an agent that votes needs its several samples.
            equal = self._asked[request]
            # A request that failed gives its place to the retry.
            failed = (at for at, earlier in enumerate(equal) if _has_failed(earlier))
            place = next(failed, len(equal))
            equal[place : place + 1] = [exchange]
            key = self._keys[exchange] = digest([self._sender, request, place])[:_KEY_LENGTH]
            if match := self._match(exchange, key):
                self._matches[exchange] = match
        if match:
            reply = match.similar.copy if match.similar else match.reply
            exchange.answer = _answer(with_own_paths(reply), at_once=self._sender != TASK)
        elif replies.is_control and _is_a_model_call(exchange):
            exchange.answer = _NO_REPLY
        is_another_client = match and match.reply.client not in (None, exchange.client)
        if self._sender == TASK and (replies.probes or is_another_client):
            _probes.send_if_needed(exchange, replies.origin, is_live=not match)

    def _damage(self, exchange: Exchange) -> None:
        from samecase.traffic.capture import model_call
        from samecase.traffic.damage import damaged

        def called() -> dict[str, str]:
            calls = filter(None, (model_call(each, "", "") for each in list(self._keys)))
            return {r.id or "": r.name for call in calls for r in call.tools.requests}

        body = own = exchange.body or b""
        for damage in self._replies.damage if _is_a_model_call(exchange) else ():
            body = damaged(body, damage, called)
        exchange.damaged_body = None if body == own else body

    def _match(self, exchange: Exchange, key: str) -> _Match | None:
        """The baseline's reply to a similar request comes before an older one to the same."""
        replies = self._replies
        same = _Match(reply) if (reply := self.stored(key)) else None
        is_the_nearest = key in replies.similar or (same and not replies.similar)
        if is_the_nearest or not (replies.allows_similar or replies.is_control):
            return same
        if not (request := self._parts.add(exchange)):
            return same
        free = self._free_requests(request.shape)
        found = {key: own for key in free if (own := self._differences(free[key], request))}
        for theirs in sorted(found, key=lambda each: len(found[each])):
            if reply := self.stored(theirs):
                chunks, age = reply.chunks, request.at - free[theirs].at
                if is_text(reply):
                    chunks = with_new_tokens(chunks, found[theirs], self._parts.json(request))
                copy = replace(reply, key=key, chunks=chunks, request=request)
                return _Match(reply, Similar(found[theirs], age, theirs, copy))
        if replies.is_control and not self._obstacle and _is_a_model_call(exchange):
            self._obstacle = self._first_difference(free.values(), request)
        return same

    def stored(self, key: str) -> StoredReply | None:
        return self._replies.stored.get(key) or (self._lookup.reply(key) if self._lookup else None)

    def _free_requests(self, shape: str) -> dict[str, StoredRequest]:
        """Those whose replies may answer a similar request, and have not answered one yet."""
        replies, parts = self._replies, self._parts
        requests = {key: own for key in replies.similar if (own := replies.stored[key].request)}
        if self._lookup and replies.file and replies.file.finds_similar:
            requests |= (older := self._lookup.requests(shape))
            lacking = {hash for each in older.values() for hash in each.parts} - parts.known.keys()
            parts.known |= self._lookup.parts(list(lacking)) if lacking else {}
        taken = {m.reply.key for e, m in self._matches.items() if not _has_failed(e)}
        return {key: own for key, own in requests.items() if key not in taken and parts.has(own)}

    def _first_difference(self, stored: Iterable[StoredRequest], request: StoredRequest) -> str:
        own = self._parts.parsed(request)
        nearest = sorted(stored, key=lambda each: abs(len(each.parts) - len(request.parts)))
        compared = [compare_tokens(self._parts.parsed(each), own) for each in nearest[:10]]
        paths = [[*shapes, *(path_of(t.place) for t in tokens)] for tokens, shapes in compared]
        closest = min(filter(None, paths), key=len, default=["the number of model calls"])
        return closest[0].removeprefix("body.")

    def _differences(self, theirs: StoredRequest, own: StoredRequest) -> list[TokenPair] | None:
        """If they might all vary by themselves."""
        if theirs.shape != own.shape:
            return None
        replies, parsed = self._replies, self._parts.parsed
        differences, other_shapes = compare_tokens(parsed(theirs), parsed(own), own.shape)
        if other_shapes or sum(are_words(each[1:]) for each in differences) > _MOST_WORDS:
            return None
        if regrouped_ids(differences):
            return None
        for place, old, new in differences:
            is_real = {(in_any_case(place), new), (in_any_case(place), "")} & set(replies.real)
            if is_real or (replies.harmless is not None and (old, new) not in replies.harmless):
                return None
        return differences

    def finish(self, model_calls: Iterable["ModelCall"]) -> ReuseResult:
        """It marks the reused calls in the trace."""
        origins, reused, answered = {}, [], []
        for call in (call for call in model_calls if call.exchange in self._keys):
            exchange = call.exchange
            if exchange.damaged_body:
                call.span.attributes = call.span.attributes | {DAMAGED: True}
            if (match := self._matches.get(exchange)) and exchange.answer and not exchange.error:
                marks = {REUSED: match.reply.seconds} | (
                    {PROBE: True} if exchange.on_connection else {}
                )
                call.span.attributes = call.span.attributes | marks
                origins[match.reply.key] = match.reply.origin
                reused.append(match)
            elif not call.outage:
                origins[self._keys[exchange]] = self._replies.origin
                answered += [call] if call.is_finished else []
        _probes.abandoned.update(e for e in self._keys if e.on_connection and not e.status)
        storable = [call for call in answered if not is_always_live(call.request)]
        requests = Requests(
            origins,
            reused=len(reused),
            has_the_tasks=bool(origins) and self._sender == TASK,
            always_live=len(answered) - len(storable),
            oldest=min((match.reply.at for match in reused), default=None),
            has_failed_probe=any(each.on_connection and not each.status for each in self._keys),
        )
        kept = storable if self._replies.keeps_new else []
        return ReuseResult(
            requests,
            new=[(with_work_tree_paths(self._stored(call)), call.span.output) for call in kept],
            similar=[match.similar for match in reused if match.similar],
            obstacle=self._obstacle,
            parts=self._parts.own,
        )

    def _stored(self, call: "ModelCall") -> StoredReply:
        exchange = call.exchange
        times = [exchange.begun or exchange.start, *(time for time, _ in exchange.chunks)]
        return StoredReply(
            self._keys[exchange],
            self._replies.origin,
            at=exchange.start / 1e9,
            seconds=((exchange.end or exchange.start) - exchange.start) / 1e9,
            first_token=call.span.first_token,
            content_type=exchange.headers.get("content-type", "application/json"),
            chunks=[chunk for _, chunk in exchange.chunks],
            status=exchange.status,
            headers={
                name: value
                for name, value in exchange.headers.items()
                if name not in _ABOUT_THE_CONNECTION and not is_credential(name.removeprefix("x-"))
            },
            times=[(time - exchange.start) / 1e9 for time in times],
            request=self._parts.add(exchange),
            client=exchange.client,
            is_for_one_check=has_unknown_settings(call.request),
        )


def _answer(reply: StoredReply, *, at_once: bool) -> Answer:
    """Only the task could behave otherwise if its replies took no time."""
    first = reply.seconds if reply.first_token is None else reply.first_token
    times = reply.times or [*[first] * len(reply.chunks), reply.seconds]
    begins, *due = [0.0] * len(times) if at_once else times
    chunks = [(time, chunk) for time, chunk in zip(due, reply.chunks, strict=True) if chunk]
    return Answer(
        reply.status, {"content-type": reply.content_type} | reply.headers, chunks, begins
    )


def _is_a_model_call(exchange: Exchange) -> bool:
    from samecase.traffic.capture import read_request

    return read_request(exchange) is not None


def _has_failed(exchange: Exchange) -> bool:
    return exchange.error is not None or exchange.status >= 400
