"""Built-ins that compare the output with an expected value."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import UNSET
from pydantic import Field, field_validator

from samecase.content import as_text, each, excerpt, pick, same
from samecase.errors import some
from samecase.evaluators.base import PASS, fail
from samecase.evaluators.expecting import OnOutput, Unusable
from samecase.evaluators.wording import as_seen
from samecase.model import Score, Trace


class Equals(OnOutput):
    """The output equals the expected output."""

    use: Literal["equals"]

    def compare(self, expected: Any, output: Any, trace: Trace) -> Score:
        if same(expected, actual := pick(output, self.field)):
            return PASS
        if actual is UNSET:
            return fail(f"expected {excerpt(expected)}, and the {self.on} has no {self.field}")
        if isinstance(actual, str) and as_seen(actual) == as_seen(as_text(expected)) != actual:
            return fail(f"expected {excerpt(expected)}, got the lookalike {actual[:200]!a}")
        return fail(f"expected {excerpt(expected)}, got {excerpt(actual)}")


class OneOf(OnOutput):
    """The output is one of a list of values."""

    use: Literal["one_of"]

    def check(self, expected: Any, actual: Any) -> Score:
        if any(same(allowed, actual) for allowed in each(expected)):
            return PASS
        return fail(f"expected one of {excerpt(each(expected))}, got {excerpt(actual)}")


_CODE_BLOCK = re.compile(
    r"(?:```+|~~~+)[ \t]*(?:json[c5]?)?(.*?)(?:```+|~~~+)?", re.DOTALL | re.IGNORECASE
)


def _parsed(actual: Any) -> Any:
    """JSON that a model wrote as the whole text, or as all of a code block. Else `UNSET`."""
    if not isinstance(actual, str):
        return actual
    text = actual.removeprefix("\ufeff").strip()
    block = _CODE_BLOCK.fullmatch(text)
    try:
        return msgspec.json.decode(block[1] if block else text)
    except (msgspec.DecodeError, RecursionError):
        return UNSET


def _not_json(actual: Any) -> Score:
    return fail(f"it is not JSON: {excerpt(actual)}")


class JsonSubset(OnOutput):
    """The output has every expected key with its value, at any depth. It may have more."""

    unversioned: ClassVar[set[str]] = {"optional"}
    use: Literal["json_subset"]
    optional: bool = Field(False, description="It is left out while no case has an expectation.")

    def check(self, expected: Any, actual: Any) -> Score:
        if (value := actual if isinstance(expected, str) else _parsed(actual)) is UNSET:
            return _not_json(actual)
        differences = list(_differences(expected, value, "$"))
        return fail(some(differences, 3)) if differences else PASS


def _differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, item in expected.items():
            yield from _differences(item, actual.get(key, UNSET), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for at, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _differences(*pair, f"{path}[{at}]")
    elif actual is UNSET:
        yield f"{path} is missing"
    elif not same(expected, actual):
        yield f"{path} is {excerpt(actual, 80)}, not {excerpt(expected, 80)}"


class JsonSchema(OnOutput):
    """The output is valid under a JSON Schema. A reference to another document is not fetched."""

    use: Literal["json_schema"]

    @property
    def reads_every_reply(self) -> bool:
        return True

    @field_validator("value")
    @classmethod
    def _is_a_schema(cls, value: Any) -> Any:
        _validator(value)
        return value

    def check(self, expected: Any, actual: Any) -> Score:
        from referencing.exceptions import Unresolvable

        validator = _validator(expected)
        value, types = _parsed(actual), _types(expected, expected)
        if types == {"string"} or ("string" in types and value is UNSET):
            value = actual
        elif value is UNSET:
            return _not_json(actual)
        # By the standard, `required` alone holds for all that is no object, such as null.
        for name, kind in (("object", dict), ("array", list)):
            if types == {name} and not isinstance(value, kind):
                return fail(f"$: {excerpt(value, 80)} is not of type {name!r}")
        try:
            errors = list(validator.iter_errors(value))
        except Unresolvable as error:
            raise Unusable(f"its $ref {error.ref!r} is not in the schema") from None
        problems = [f"{error.json_path}: {error.message[:200]}" for error in errors]
        return fail(some(problems, 3)) if problems else PASS


_KEYWORDS = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "contains"},
    "string": {"pattern", "minLength", "maxLength", "format"},
}


def _types(schema: Any, root: dict[str, Any], depth: int = 0) -> set[str]:
    """Those that a schema is about, also where it does not name them."""
    if not isinstance(schema, dict) or depth > 8:
        return set()
    if "type" in schema:
        return set(map(str, each(schema["type"])))
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return {"string" if isinstance(choice, str) else "other" for choice in choices}
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if "$ref" in schema:
        parts.append(pick(root, schema["$ref"].removeprefix("#/").replace("/", ".")))
    own = {name for name, keywords in _KEYWORDS.items() if keywords & schema.keys()}
    return own.union(*(_types(part, root, depth + 1) for part in parts))


def _validator(schema: Any) -> Any:
    from jsonschema import SchemaError, validators
    from referencing import Registry

    if not isinstance(schema, dict):
        raise Unusable(f"{excerpt(schema, 60)} is no JSON Schema")
    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise Unusable(f"it is no JSON Schema: {error.message[:200]}") from None
    return kind(schema, registry=Registry())


class Retrieval(OnOutput):
    """recall: the share of the relevant documents that was found. precision: the reverse."""

    use: Literal["recall", "precision"]
    k: int | None = Field(None, ge=1, description="Only the first k that were found.")
    key: str = Field("id", description="The path of a document's id, where it is an object.")

    def check(self, expected: Any, actual: Any) -> Score:
        relevant, found = self._ids(each(expected)), self._ids(each(actual or [])[: self.k])
        if self.use == "recall" and not relevant:
            return Score.not_applicable("no document is relevant")
        if self.use == "precision" and not found:
            return fail("nothing was found") if relevant else PASS
        pool, others = (relevant, found) if self.use == "recall" else (found, relevant)
        wrong = [id for id in pool if id not in others]
        label = "not found" if self.use == "recall" else "not relevant"
        return Score(1 - len(wrong) / len(pool), f"{label}: {some(wrong)}" if wrong else "")

    def _ids(self, documents: list[Any]) -> list[str]:
        ids = (pick(d, self.key) if isinstance(d, dict) else d for d in documents)
        pairs = zip(ids, documents, strict=True)
        return list(dict.fromkeys(as_text(d if id is UNSET else id) for id, d in pairs))
