"""`dataset lint`: what makes an exam weaker than it looks."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, Literal
from zlib import crc32

from msgspec import Struct

from samecase.content import as_text, digest, pick
from samecase.errors import count
from samecase.model import Case, Dataset, Result
from samecase.privacy import find_in_data

_NEAR = 90
_SHORTEST_LEAK = 12
_SYNTHETIC = re.compile(r"synthetic|generated|model", re.IGNORECASE)
_ALL_PAIRS_UP_TO = 2_000
_PIECE_LENGTH = 4
_PIECES_SAMPLED = 64
_PIECES_LOOKED_UP = 12
_TEXTS_PER_PIECE = 20


class Flaw(Struct):
    check: str
    level: Literal["error", "warning"]
    cases: list[str]
    message: str


class Lint(Result):
    cases: int
    synthetic: int
    unsourced: int
    flaws: list[Flaw]

    @property
    def exit_code(self) -> int:
        return int(any(flaw.level == "error" for flaw in self.flaws))


def lint(dataset: Dataset, prompts: Mapping[str, str], can_score: Callable[[Case], bool]) -> Lint:
    """`prompts` holds each text that a variant shows to its model, by where it comes from."""
    unscorable = [case.id for case in dataset if not can_score(case)]
    flaws = [
        *_repeats(dataset),
        *([Flaw("unscorable", "error", unscorable, "no evaluator applies")] if unscorable else []),
        *_personal_data(dataset),
        *_leaks(dataset, prompts),
        *_near_duplicates(dataset),
        *_stale(dataset),
    ]
    sources = [case.metadata.get("source") for case in dataset]
    return Lint(
        cases=len(dataset),
        synthetic=sum(isinstance(s, str) and bool(_SYNTHETIC.search(s)) for s in sources),
        unsourced=sources.count(None),
        flaws=sorted(flaws, key=lambda flaw: flaw.level),
    )


def _asked(case: Case) -> Any:
    """An id inside the input would make every case look different."""
    if case.is_conversation:
        return [case.script, case.user and case.user.goal]
    is_object = isinstance(case.input, dict)
    return (
        {k: item for k, item in case.input.items() if k != "case_id"} if is_object else case.input
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield as_text(value)


def _bare(text: str) -> str:
    """Without letter case, width, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _repeats(dataset: Dataset) -> Iterator[Flaw]:
    groups = defaultdict(list)
    for case in dataset:
        groups[digest([_asked(case), case.context, case.injection])].append(case)
    for cases in (group for group in groups.values() if group[1:]):
        ids = [case.id for case in cases]
        if len({digest(case.expectations) for case in cases if case.expectations}) > 1:
            yield Flaw("conflict", "error", ids, "the same input has different expectations")
        else:
            yield Flaw("duplicate", "error", ids, "the same input counts more than once")


def _near_duplicates(dataset: Dataset) -> Iterator[Flaw]:
    cases = [case for case in dataset if case.id not in dataset.sources]  # These are meant to be.
    distinct = {digest([_asked(case), case.context]): case for case in reversed(cases)}
    by_context = defaultdict(list)
    for case in reversed(distinct.values()):
        by_context[digest(case.context)].append(case)
    for cases in by_context.values():
        texts = {case.id: _bare(" ".join(_texts(_asked(case)))) for case in cases}
        for ids in alike_groups(texts, _NEAR):
            yield Flaw(
                "near_duplicate", "warning", ids, f"their inputs are at least {_NEAR}% alike"
            )


def _personal_data(dataset: Dataset) -> Iterator[Flaw]:
    holders = defaultdict(list)
    for case in dataset:
        parts = [_asked(case), case.user and case.user.facts, case.context]
        parts += [case.expectations, case.metadata]
        for kind in {finding.kind for finding in find_in_data(parts)}:
            holders[kind].append(case.id)
    for kind, ids in sorted(holders.items()):
        yield Flaw("personal_data", "error", ids, f"what looks like {kind.replace('_', ' ')} data")


def _leaks(dataset: Dataset, prompts: Mapping[str, str]) -> Iterator[Flaw]:
    longest = {c.id: max(map(_bare, _texts(_asked(c))), key=len, default="") for c in dataset}
    # Measured in bytes, since a Chinese character says more than a letter.
    telling = {id: text for id, text in longest.items() if len(text.encode()) >= _SHORTEST_LEAK}
    for name, prompt in prompts.items():
        bare = _bare(prompt)
        if ids := [id for id, text in telling.items() if text in bare]:
            yield Flaw("leak", "error", ids, f"the input is in {name}, so it tests nothing unseen")


def _stale(dataset: Dataset) -> Iterator[Flaw]:
    stale = defaultdict(list)
    for case in dataset:
        taken = _date(pick(case.context, "snapshot.date")) or _date(pick(case.context, "snapshot"))
        confirmed = _date(case.metadata.get("confirmed"))
        if case.has_expectation and taken and confirmed and confirmed < taken:
            stale[taken].append(case.id)
    for taken, ids in sorted(stale.items()):
        message = f"{count(len(ids), 'expectation')} last confirmed before the snapshot of {taken}"
        yield Flaw("stale", "warning", ids, message)


def _date(value: Any) -> date | None:
    written = re.search(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", value) if isinstance(value, str) else None
    try:
        return date(*map(int, written.groups())) if written else None
    except ValueError:
        return None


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
