"""Hashes of a case's behaviour that are the same in every check, for as long as the behaviour is.

They leave out the model's own prose, the time, and the tokens that differ between the trials.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from samecase.compare.fields import is_prose
from samecase.content import as_text, decoded, digest
from samecase.model import Span, Trace, Trial
from samecase.variation import MARK, without_times

HASH_LENGTH = 12
_WITH_A_DIGIT = re.compile(r"((?<![A-Za-z\d_.-])[A-Za-z_.-]*\d[A-Za-z\d_.-]*)")
_ID = re.compile(r"(?=.*[A-Za-z].*\d)(?=.*\d.*[A-Za-z])(?=(.*\d){4}).{16,}|\d{10,}(\.\d+)?")


def request_hashes(trials: Iterable[tuple[Trial, Trace]]) -> list[str]:
    """Of the settings and messages of each trial's model calls, less replies and results."""
    texts = []
    for trial, trace in trials:
        prose = _prose(trial, trace)
        parts = {_text(part, prose) for call in trace.model_calls for part in _asked(call)}
        texts.append("\n".join(sorted(parts, key=lambda part: (_WITH_A_DIGIT.sub("", part), part))))
    return _steady_hashes(texts)


def first_request_hash(trace: Trace) -> str | None:
    """No model reply has a part in it. With only one trial to go by, it has no number either."""
    if not trace.model_calls:
        return None
    text = "\n".join(_text(part, ()) for part in _asked(trace.model_calls[0]))
    return digest(_WITH_A_DIGIT.sub(MARK, text))[:HASH_LENGTH]


def value_hashes(values: Iterable[tuple[Any, Trial, Trace | None]]) -> list[str]:
    return _steady_hashes(
        [_text(value, _prose(trial, trace) if trace else ()) for value, trial, trace in values]
    )


def usual(hashes: Sequence[str], without_rare: bool = False) -> list[str]:
    """Those that repeat, or the one of a single trial."""
    counts = Counter(hashes)
    least = max(min(2, len(hashes)), max(counts.values(), default=0) / 2 if without_rare else 0)
    return sorted(hash for hash, times in counts.items() if times >= least)


def _asked(call: Span) -> Iterator[Any]:
    yield call.params
    messages = call.input if isinstance(call.input, list) else [call.input]
    for message in messages:
        if not (isinstance(message, dict) and message.get("role") in ("assistant", "tool")):
            yield message


def _prose(trial: Trial, trace: Trace) -> list[str]:
    """All that the model and a simulated user wrote freely, the longest first."""
    said = [call.output for call in trace.model_calls]
    said += [turn.input for turn in trial.conversation.turns[1:]] if trial.conversation else []
    texts = {text.strip() for text in _texts(said) if is_prose(text)}
    return sorted(texts, key=lambda text: (-len(text), text))


def _texts(value: Any) -> Iterator[str]:
    value = decoded(value)
    if isinstance(value, dict):
        for key in sorted(value):
            yield key
            yield from _texts(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield as_text(value)


def _text(value: Any, prose: Sequence[str]) -> str:
    text = "\0".join(_texts(value))
    for own in prose:
        text = text.replace(own, "‹prose›")
    return without_times(text)


def _steady_hashes(texts: Sequence[str]) -> list[str]:
    """Among texts that differ only in ids and numbers, those that do differ are left out."""
    alike: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for text in texts:
        pieces = _WITH_A_DIGIT.split(text)
        alike[tuple(pieces[::2])].append(pieces[1::2])
    hashes = []
    for words, trials in alike.items():
        tokens = [
            MARK if len(set(own)) > 1 or _ID.fullmatch(own[0][:80]) else own[0]
            for own in zip(*trials, strict=True)
        ]
        hashes += [digest([words, tokens])[:HASH_LENGTH]] * len(trials)
    return hashes
