"""The variants that `[matrix]` stands for."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import PurePath
from typing import Any

from samecase.content import as_text
from samecase.suite.variants import is_from_file

_LONGEST_LABEL = 40


def combinations(matrix: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """The params of each, by a name such as `model=small,prompt=v2`."""
    choices = [
        [
            (f"{param}={label}", param, value)
            for label, value in zip(_labels(values), values, strict=True)
        ]
        for param, values in matrix.items()
    ]
    return {
        ",".join(name for name, _, _ in chosen): {param: value for _, param, value in chosen}
        for chosen in (product(*choices) if matrix else ())
    }


def _labels(values: Sequence[Any]) -> list[str]:
    """The shortest that tell the values apart. Else their places in the list, from 1."""
    stems = [PurePath(str(v["file"])).stem if is_from_file(v) else as_text(v) for v in values]
    paths = [as_text(v["file"] if is_from_file(v) else v) for v in values]
    for labels in (stems, paths):
        are_plain = all(0 < len(x) <= _LONGEST_LABEL and x.isprintable() for x in labels)
        if are_plain and len(set(labels)) == len(labels):
            return labels
    return [str(place) for place in range(1, len(values) + 1)]
