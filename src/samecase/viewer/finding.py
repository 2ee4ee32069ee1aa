"""Which cases a filter or a search leaves."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec

from samecase.content import as_text
from samecase.model import Case, Dataset, Manifest, Trial
from samecase.store import Store

_MOST_VALUES = 200
_MOST_WORDS = 8
_LONGEST_PATTERN = 100
_encode = msgspec.json.Encoder().encode


def in_slice(dataset: Dataset, slice: str | None) -> Iterable[Case]:
    """`slice` is `key=value`, where either may hold a further `=`."""
    if not slice:
        return dataset
    keys = (key for key in slices(dataset) if slice.startswith(f"{key}="))
    key = max(keys, key=len, default=slice.partition("=")[0])
    wanted = slice.removeprefix(f"{key}=")
    return [case for case in dataset if wanted in _values(case, key) or case.matches({key: wanted})]


@lru_cache(maxsize=4)
def slices(dataset: Dataset) -> dict[str, list[str]]:
    """The values of each metadata key, but of those with a value of their own for most cases."""
    values: dict[str, set[str]] = defaultdict(set)
    # Cases mostly share their metadata, so each distinct one is opened once.
    for case in {_encode(case.metadata): case for case in dataset}.values():
        for key in case.metadata:
            if len(values[key]) <= _MOST_VALUES:
                values[key].update(_values(case, key))
    return {key: sorted(seen) for key, seen in sorted(values.items()) if len(seen) <= _MOST_VALUES}


def _values(case: Case, key: str) -> list[str]:
    """As a comparison names its slices."""
    if type(value := case.metadata.get(key)) is str:
        return [value]
    items = (value or [None]) if type(value) is list else [value]
    return ["(none)" if item is None else as_text(item) for item in items]


def phrases(words: str) -> list[str]:
    """Each word, or what stands in quotes."""
    return ["".join(found) for found in re.findall(r'["“「]([^"”」]+)["”」]|(\S+)', words)]


def mentioning(word: str) -> Callable[[object], bool]:
    """A test for whether one of the values in some data has the word. Keys do not count."""
    wanted, in_json = word.lower(), _in_json(word).lower()

    def has_it(data: object) -> bool:
        if in_json not in (encoded := _encode(data)).decode().lower():
            return False
        return any(
            wanted in as_text(value).lower() for value in _leaves(msgspec.json.decode(encoded))
        )

    return has_it


def _leaves(data: object) -> Iterator[object]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    elif data is not None:
        yield data


def _in_json(words: str) -> str:
    return _encode(words).decode()[1:-1]


def _pattern(words: str) -> str:
    """For LIKE, which knows the case of ASCII letters alone. `_` is any one character."""
    letters = _in_json(words)[:_LONGEST_PATTERN].replace("%", "_")
    return "".join(c if c.isascii() or c.lower() == c.upper() else "_" for c in letters)


def text_of(case: Case) -> object:
    expected = case.expected_output if case.has_expectation else ""
    return case.id, case.asked, case.user or "", case.context or "", expected, case.metadata


def with_words(store: Store, manifests: Sequence[Manifest], words: str) -> set[str]:
    """Each word is in the case, or in a trial's output, error or reasons."""
    found = [_with_word(store, manifests, word) for word in phrases(words)[:_MOST_WORDS] or [""]]
    return set.intersection(*found)


def _with_word(store: Store, manifests: Sequence[Manifest], word: str) -> set[str]:
    mentions = mentioning(word)

    def says(trial: Trial) -> bool:
        turns = [turn.output for turn in trial.conversation.turns] if trial.conversation else []
        reasons = [score.reason for score in trial.scores.values()]
        return mentions((trial.output, turns, trial.error or "", reasons))

    cases = store.dataset(manifests[-1].dataset)
    trials = (t for m in manifests for t in store.trials_like(m.id, f"%{_pattern(word)}%"))
    return {c.id for c in cases if mentions(text_of(c))} | {t.case_id for t in trials if says(t)}


def with_errors(store: Store, manifests: Sequence[Manifest], kind: str) -> set[str]:
    def has_error(trial: Trial) -> bool:
        if trial.status != "ok":
            return kind in ("any", trial.status.removesuffix("_error"))
        statuses = [score.status for score in trial.scores.values()]
        return kind in ("any", "evaluator") and "error" in statuses

    # Each failed status ends so, whereas the key "error" is followed by a colon.
    trials = (t for manifest in manifests for t in store.trials_like(manifest.id, '%error",%'))
    return {trial.case_id for trial in trials if has_error(trial)}
