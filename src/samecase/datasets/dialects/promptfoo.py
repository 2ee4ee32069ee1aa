"""promptfoo's tests, from its YAML or its CSV."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

from msgspec import UNSET

from samecase.content import as_text, each, pick
from samecase.datasets.dialects.reading import Fields, Reading, case_from
from samecase.datasets.files import Row
from samecase.errors import UsageError

_EXPECTATIONS = {
    "equals": "equals",
    "contains": "contains",
    "contains-all": "contains",
    "icontains": "icontains",
    "icontains-all": "icontains",
    "not-contains": "not_contains",
    "not-contains-any": "not_contains",
    "not-icontains": "not_icontains",
    "not-icontains-any": "not_icontains",
    "regex": "regex",
    "similar": "similar",
    "llm-rubric": "rubric",
    "grade": "rubric",
    "factuality": "facts",
}
_TYPES = (
    "(agent|llm|search)-rubric|(answer|conversation)-relevance|bleu|classifier|"
    "i?contains(-(all|any|html|json|sql|xml))?|context-(faithfulness|recall|relevance)|cost|"
    "equals|factuality|finish-reason|g-eval|gleu|guardrails|"
    "is-(html|json|refusal|sql|xml|valid-[a-z-]+)|javascript|latency|levenshtein|meteor|"
    "model-graded-[a-z]+|moderation|perplexity(-score)?|pi|python|regex|rouge-[nls]|ruby|"
    "similar(:(cosine|dot|euclidean))?|skill-used|starts-with|tool-call-f1|"
    "trace-(error-spans|span-count|span-duration)|trajectory:[a-z-]+|webhook|word-count|"
    "(eval|fn|grade)(?=:)"
)
_CELL = re.compile(
    rf"(?P<type>(not-)?({_TYPES}))(\((?P<threshold>[0-9.]+)\))?(:(?P<value>.*))?", re.DOTALL
)
_LIST_ITEM = re.compile(r'"((?:\\.|""|[^"\\])*)"|([^,\s][^,]*)')
_PLACEHOLDER = re.compile(r"\{\{\s*([\w.\[\]]+)\s*\}\}")
_TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_MOST_COMBINATIONS = 100_000


def from_table(row: Row, reading: Reading) -> Iterator[Fields]:
    variables, metadata, assertions = {}, {}, []
    for name, cell in row.cells.items():
        if name.startswith("__expected"):
            assertions.append(_assertion(cell.strip()))
        elif (key := name.removeprefix("__metadata:")) != name:
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
            metadata[key.strip("_").removesuffix("[]")] = items if key.endswith("[]") else cell
        elif name == "__description":
            metadata["description"] = cell
        elif name.startswith("__"):
            reading.left_out[f"{name}: it configures promptfoo"] += 1
        else:
            variables[name] = cell
    test = {"vars": variables, "assert": assertions, "metadata": metadata}
    return from_test(Row(row.place, test), reading)


def _assertion(cell: str) -> Fields:
    """`contains: x`, or `similar(0.8): x`. Any other text is the expected output itself."""
    if not (written := _CELL.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    assertion = {"type": written["type"], "value": (written["value"] or "").strip() or None}
    return assertion | ({"threshold": written["threshold"]} if written["threshold"] else {})


def from_test(row: Row, reading: Reading) -> Iterator[Fields]:
    cells = _with_defaults(row.cells, reading)
    assertions, metadata = cells.pop("assert"), cells.pop("metadata", None)
    expands = not cells.get("options", {}).get("disableVarExpansion")
    settings = cells.keys() - {"vars", "description"}
    cells = reading.without(cells, *settings, why="it configures promptfoo")
    if "file://" in str(written := cells.get("vars")):
        reading.left_out["the content behind file:// variables: the addresses are kept"] += 1
    for combination in _combinations(written, row.place) if expands else [written]:
        variables = _filled(combination, combination)
        if _TEMPLATE.search(_texts(variables)):
            reading.left_out["the values of templates in variables: their text is kept"] += 1
        own = {"vars": variables, "expected": _expected(assertions, variables, reading)}
        yield case_from(cells | own, metadata, input="vars", expected_output="expected")


def _with_defaults(test: Fields, reading: Reading) -> Fields:
    defaults = reading.around.get("defaultTest") or {}
    if not isinstance(defaults, dict):
        reading.left_out["defaultTest: it is in another file"] += 1
        defaults = {}
    merged = defaults | test
    for key in ("vars", "metadata", "options"):
        if isinstance(defaults.get(key), dict) and isinstance(test.get(key), dict):
            merged[key] = defaults[key] | test[key]
    merged["options"] = merged.get("options") or {}
    shared = None if merged["options"].get("disableDefaultAsserts") else defaults.get("assert")
    return merged | {"assert": each(shared or []) + each(test.get("assert") or [])}


def _combinations(variables: Any, place: str) -> list[Any]:
    """A list of texts makes one test of each."""
    if not isinstance(variables, dict):
        return [variables]
    choices = [
        value if isinstance(value, list) and value and isinstance(value[0], str) else [value]
        for value in variables.values()
    ]
    if prod(map(len, choices)) > _MOST_COMBINATIONS:
        raise UsageError(
            f"{place}: its lists make over {_MOST_COMBINATIONS:,} cases. Shorten them."
        )
    return [dict(zip(variables, values, strict=True)) for values in product(*choices)]


def _filled(value: Any, variables: Any) -> Any:
    """With each `{{name}}` replaced. One that names no variable stays."""

    def replacement(placeholder: re.Match[str]) -> str:
        found = pick(variables, placeholder[1])
        return placeholder[0] if found is UNSET else as_text(found)

    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    return _PLACEHOLDER.sub(replacement, value) if isinstance(value, str) else value


def _texts(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_texts, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _expected(assertions: list[Any], variables: Any, reading: Reading) -> Fields | None:
    expected: dict[str, list[Any]] = defaultdict(list)
    for assertion in assertions:
        assertion = assertion if isinstance(assertion, dict) else {}
        kind, value = str(assertion.get("type") or "shared"), assertion.get("value")
        is_list = kind.endswith(("-all", "-any"))
        if is_list and isinstance(value, str) and "file://" not in value:
            value = _items(_filled(value, variables))
        value = _filled(value, variables)
        if kind not in _EXPECTATIONS or value is None or "file://" in _texts(value):
            reading.left_out[f"{kind} assertions: write them as evaluators"] += 1
        elif _TEMPLATE.search(_texts(value)):
            reading.left_out[f"{kind} assertions with a template that cannot be filled"] += 1
        else:
            expected[_EXPECTATIONS[kind]] += each(value) if is_list else [value]
            settings = sorted(assertion.keys() - {"type", "value"})
            reading.left_out.update(f"the {key} of {kind} assertions" for key in settings)
    return {key: items[0] if len(items) == 1 else items for key, items in expected.items()} or None


def _items(text: str) -> list[str]:
    """`"1,000", in stock` has two. Within quotes, a quote is doubled or follows a backslash."""
    return [
        re.sub(r'[\\"](")|\\(\\)', r"\1\2", quoted) or bare.strip()
        for quoted, bare in _LIST_ITEM.findall(text)
    ]
