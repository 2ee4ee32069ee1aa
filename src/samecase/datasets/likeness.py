"""Finds texts that are nearly the same, in time that grows in step with their number."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from zlib import crc32

_ALL_PAIRS_UP_TO = 2_000
_PIECE_LENGTH = 4
_PIECES_SAMPLED = 64
_PIECES_LOOKED_UP = 12
_TEXTS_PER_PIECE = 20


def alike_groups(texts: Mapping[str, str], percent: int) -> list[list[str]]:
    """Groups of keys, in which each text is that much like the first.

    Among many texts, only those that share a rare piece are compared, so a pair can be missed.
    """
    from rapidfuzz import fuzz, process

    texts = {key: text for key, text in texts.items() if text}
    if len(texts) <= _ALL_PAIRS_UP_TO:
        pieces = None
    else:
        pieces = dict(zip(texts, _rare_pieces(list(texts.values())), strict=True))
    groups: dict[str, list[str]] = {}
    firsts: dict[str, str] = {}
    holders: dict[int, list[str]] = defaultdict(list)
    for key, text in texts.items():
        own = pieces[key] if pieces else []
        near = {k: texts[k] for piece in own for k in holders[piece][-_TEXTS_PER_PIECE:]}
        candidates = near if pieces else firsts
        if found := process.extractOne(text, candidates, scorer=fuzz.ratio, score_cutoff=percent):
            groups[found[2]].append(key)
            continue
        groups[key], firsts[key] = [key], text
        for piece in own:
            holders[piece].append(key)
    return [group for group in groups.values() if len(group) > 1]


def _rare_pieces(texts: Sequence[str]) -> list[list[int]]:
    """For each text, the rarest of the pieces that some other text has too."""
    samples = [_sample(text) for text in texts]
    counts = Counter(piece for sample in samples for piece in sample)
    shared = ((piece for piece in sample if counts[piece] > 1) for sample in samples)
    return [sorted(pieces, key=counts.__getitem__)[:_PIECES_LOOKED_UP] for pieces in shared]


def _sample(text: str) -> list[int]:
    """The pieces with the lowest hashes, which are mostly the same for texts that are alike."""
    starts = range(max(1, len(text) - _PIECE_LENGTH + 1))
    hashes = {crc32(text[at : at + _PIECE_LENGTH].encode()) for at in starts}
    return sorted(hashes)[:_PIECES_SAMPLED]
