"""Keeps JSON small: a long text, such as the prompt in every trace, is stored once.

Such a text is replaced by its hash between two NUL bytes, which JSON itself never holds.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence

import msgspec

from samecase.content import digest_bytes

_LONG = 512
_WORTH_PACKING = 1024
_PART = 100
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_ZLIB_HEADER = b"\x78"  # "x", with which no JSON starts.
UNREADABLE = (msgspec.MsgspecError, zlib.error, LookupError, ValueError, TypeError, AttributeError)
"""What unpacking and decoding a damaged value raises."""


def pack(json: bytes, blobs: dict[str, bytes]) -> bytes:
    """Adds the long texts to `blobs`, by hash."""
    if len(json) < _WORTH_PACKING:
        return json

    def set_aside(match: re.Match[bytes]) -> bytes:
        if len(text := match[0]) < _LONG:
            return text
        blobs[hash := digest_bytes(text)] = text
        return b"\0%b\0" % hash.encode()

    return compress(_STRING.sub(set_aside, json))


def unpack(packed: bytes, blob: Callable[[str], bytes]) -> bytes:
    if not packed.startswith(_ZLIB_HEADER):
        return packed
    parts = zlib.decompress(packed).split(b"\0")
    parts[1::2] = [blob(hash.decode()) for hash in parts[1::2]]
    return b"".join(parts)


def hashes_in(packed: bytes) -> list[str]:
    parts = zlib.decompress(packed).split(b"\0") if packed.startswith(_ZLIB_HEADER) else []
    return [hash.decode() for hash in parts[1::2]]


def compress(data: bytes) -> bytes:
    return zlib.compress(data, level=1)


def encoded_in_parts(items: Sequence[object]) -> Iterator[bytes]:
    """Their JSON list, which is never whole in memory."""
    for start in range(0, len(items), _PART):
        part = msgspec.json.encode(items[start : start + _PART])
        yield (b"," if start else b"[") + part[1:-1]
    yield b"]" if items else b"[]"


def compress_list(items: Sequence[object]) -> bytes:
    compressor = zlib.compressobj(level=1)
    return b"".join([*map(compressor.compress, encoded_in_parts(items)), compressor.flush()])
