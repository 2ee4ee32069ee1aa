"""When two requests are the same or similar, and what a reply to a similar one must say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec.structs import replace

from samecase.content import digest, digest_bytes
from samecase.model.replies import StoredReply, StoredRequest, TokenPair
from samecase.privacy import Secrets
from samecase.scratch import scratch_paths
from samecase.traffic.exchange import Exchange, parts_of

# Any other header may change the reply, as a gateway's choice of model does.
_NO_PART_OF_IT = re.compile(
    r"host|connection|content-length|accept-encoding|user-agent|date|cookie|idempotency-key|"
    r"traceparent|tracestate|baggage|b3|sentry-trace|langsmith-trace|x-(stainless|b3|datadog)-.*|"
    r"(x-)?(ms-)?(client-)?request-id|amz-sdk-.*|x-amz-(date|content-sha256|security-token)|"
    r"x-amzn-trace-id|x-goog-api-client|x-server-timeout"
)
_AWS_KEY = re.compile(r"Credential=([^/]+)/")  # The rest of that header is a new signature.
_BLOB = re.compile(rb'"[\w:;,+/=-]{2000,}+"')
_ALL_BUT_THE_SHAPE = re.compile(rb"[\w.+/=\x80-\xff-]+")
_TEXT_OF_AN_EVENT = re.compile(rb'"(\w+)": ?"((?:[^"\\]|\\.)*+)"')
_SHORTEST_ID = 4
"""A shorter token, such as `12`, may mean something else in the reply."""

_secrets = cache(Secrets)


class _Part(NamedTuple):
    json: bytes
    hash: str
    shape: str
    may_have_a_secret: bool


def identity(exchange: Exchange, salt: str, *, is_a_judges: bool = False) -> str:
    """The credential is among the headers, so it is kept only as part of this salted hash."""
    parts = [salt, exchange.method, exchange.url]
    parts += [part for header in _telling_headers(exchange) for part in header]
    head = "\n".join(parts).encode(errors="replace")
    body = _body(exchange)
    if is_a_judges and exchange.url.endswith("/chat/completions"):
        # A judge learns which of these two names its server takes, and either gives one reply.
        body = body.replace(b',"max_tokens":', b',"max_completion_tokens":', 1)
    return sha256(b"%b\n\n%b" % (head, body)).hexdigest()


def _body(exchange: Exchange) -> bytes:
    body = exchange.damaged_body or exchange.body or b""
    return scratch_paths[0].hidden(body) if scratch_paths else body


def _telling_headers(exchange: Exchange) -> Iterator[tuple[str, str]]:
    for name, value in sorted(exchange.request_headers.items()):
        if not _NO_PART_OF_IT.fullmatch(name):
            yield name, key[1] if (key := _AWS_KEY.search(value)) else value


class RequestParts:
    """Those of one attempt's requests, and of the stored ones that it compares them with."""

    def __init__(self, sender: str, salt: str, stored: Mapping[str, bytes]) -> None:
        self._sender, self._salt = sender, salt
        self.known = dict(stored)
        self.own: dict[str, bytes] = {}
        self._seen: dict[bytes, _Part] = {}

    def add(self, exchange: Exchange) -> StoredRequest | None:
        """`None` if its body is no JSON."""
        address, whole, hashed = urlsplit(exchange.url), _body(exchange), self._hashed
        body, blobs = _BLOB.sub(b'""', whole), _BLOB.findall(whole)
        try:
            request = {
                "path": address.path,
                "query": {name: hashed(value) for name, value in parse_qsl(address.query)},
                "header": {name: hashed(value) for name, value in _telling_headers(exchange)},
                "body": msgspec.json.decode(body),
            }
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        parts = list(map(self._part, parts_of(json := msgspec.json.encode(request))))
        if any(part.may_have_a_secret for part in parts):
            parts = list(map(self._part, parts_of(_secrets().scrub_json(json))))
        self.own |= (new := {part.hash: part.json for part in parts})
        self.known |= new
        model = request["body"].get("model") if isinstance(request["body"], dict) else None
        shape = [self._sender, hashed(address.netloc), model, *(part.shape for part in parts)]
        shape += map(digest_bytes, blobs)  # An attachment must be the same, byte for byte.
        return StoredRequest(digest(shape)[:8], [part.hash for part in parts], exchange.start / 1e9)

    def json(self, request: StoredRequest) -> bytes:
        return b"".join(self.known[hash] for hash in request.parts)

    def has(self, request: StoredRequest) -> bool:
        return self.known.keys() >= set(request.parts)

    def parsed(self, request: StoredRequest) -> Any:
        return msgspec.json.decode(self.json(request))

    def _part(self, json: bytes) -> _Part:
        if json not in self._seen:
            shape = digest_bytes(_ALL_BUT_THE_SHAPE.sub(b"", json))
            self._seen[json] = _Part(
                json, digest_bytes(json)[:16], shape, _secrets().found_in(json)
            )
        return self._seen[json]

    def _hashed(self, value: str) -> str:
        """With its length, which is the shape that it must keep."""
        salted = f"{self._salt}{value}".encode(errors="replace")
        return f"{len(value)}-h0{digest_bytes(salted)[:14]}"


def is_text(reply: StoredReply) -> bool:
    """Bedrock's streams have checksums, so nothing in them can be replaced."""
    return "amazon.eventstream" not in reply.content_type


def with_new_tokens(
    chunks: Sequence[bytes], differences: Sequence[TokenPair], request: bytes
) -> list[bytes]:
    """A reply that repeats an id of the stored request gets that of this `request`."""
    pairs = {(old.encode(), new.encode()) for _, old, new in differences}
    tokens = {
        old: new
        for old, new in pairs
        if len(old) >= _SHORTEST_ID
        and sum(old == other for other, _ in pairs) == 1
        and not _finder([old]).search(request)
    }
    return _replaced(chunks, tokens)


def with_work_tree_paths(reply: StoredReply) -> StoredReply:
    """For storing. A reply may repeat a path of its request, and the other side has its own."""
    if not scratch_paths or not is_text(reply):
        return reply
    return replace(reply, chunks=_replaced(reply.chunks, scratch_paths[0].to_work_tree))


def with_own_paths(reply: StoredReply) -> StoredReply:
    if not scratch_paths or not is_text(reply):
        return reply
    return replace(reply, chunks=_replaced(reply.chunks, scratch_paths[0].from_work_tree))


def _replaced(chunks: Sequence[bytes], tokens: Mapping[bytes, bytes]) -> list[bytes]:
    if not tokens:
        return list(chunks)
    body = b"".join(chunks)
    edits = sorted({*_whole_tokens(body, tokens), *_split_tokens(body, tokens)}, reverse=True)
    ends = list(accumulate(map(len, chunks)))
    for start, end, new in edits:
        body = body[:start] + new + body[end:]
        ends = [at + len(new) - (end - start) if at >= end else min(at, start) for at in ends]
    return [body[start:end] for start, end in pairwise([0, *ends])]


_Edit = tuple[int, int, bytes]


def _finder(tokens: Any) -> re.Pattern[bytes]:
    """A token starts a word, or follows an escape in JSON, such as that of a Chinese character."""
    words = b"|".join(map(re.escape, tokens))
    start = rb"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))"
    return re.compile(rb"%b(?:%b)(?![A-Za-z0-9])" % (start, words))


def _whole_tokens(body: bytes, tokens: Mapping[bytes, bytes]) -> Iterator[_Edit]:
    return ((*match.span(), tokens[match[0]]) for match in _finder(tokens).finditer(body))


def _split_tokens(body: bytes, tokens: Mapping[bytes, bytes]) -> Iterator[_Edit]:
    """A stream sends an id in pieces, each under the same key of one event."""
    pieces: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for text in _TEXT_OF_AN_EVENT.finditer(body):
        pieces[text[1]].append(text.span(2))
    for spans in pieces.values():
        joined = b"".join(body[start:end] for start, end in spans)
        offsets = [0, *accumulate(end - start for start, end in spans)]
        for match in _finder(tokens).finditer(joined):
            parts = [
                (start + max(0, match.start() - at), min(end, start + match.end() - at))
                for (start, end), at in zip(spans, offsets, strict=False)
                if at < match.end() and at + end - start > match.start()
            ]
            if len(parts) > 1:
                yield from ((*part, b"") for part in parts[1:])
                yield *parts[0], tokens[match[0]]
