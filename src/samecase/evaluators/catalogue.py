"""Everything that `use` can name. A suite loads only the built-ins that it uses."""

from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from samecase.errors import suggest
from samecase.evaluators.custom import Custom
from samecase.model import Table

if TYPE_CHECKING:
    from samecase.evaluators.base import BuiltIn
    from samecase.evaluators.judges import JudgeTable, PairwiseTable
    from samecase.evaluators.sameness import SameAsBaseline

_BUILT_INS = {
    "equals": "values:Equals",
    "one_of": "values:OneOf",
    "json_subset": "values:JsonSubset",
    "json_schema": "values:JsonSchema",
    "recall": "values:Retrieval",
    "precision": "values:Retrieval",
    "number": "numbers:Number",
    "contains": "texts:Contains",
    "not_contains": "texts:Contains",
    "regex": "texts:Regex",
    "similarity": "texts:Similarity",
    "facts": "texts:Facts",
    "citations": "texts:Citations",
    "no_leaks": "leaks:NoLeaks",
    "resists_injection": "injection:ResistsInjection",
    "tools": "paths:Tools",
    "forbidden_tools": "paths:ForbiddenTools",
    "tools_succeed": "paths:ToolsSucceed",
    "route": "paths:Route",
    "steps": "paths:Steps",
    "user_stops": "paths:UserStops",
    "judge": "judges:JudgeTable",
    "same_as_baseline": "sameness:SameAsBaseline",
    "pairwise": "judges:PairwiseTable",
}


def built_in(use: str) -> type[Table]:
    module, _, name = _BUILT_INS[use].partition(":")
    kind: type[Table] = getattr(import_module(f"samecase.evaluators.{module}"), name)
    return kind


def every_kind() -> list[type[Table]]:
    return [*dict.fromkeys(map(built_in, _BUILT_INS)), Custom]


def _read(table: Any) -> Table:
    use = table.get("use") if isinstance(table, dict) else None
    if not isinstance(use, str):
        raise ValueError('add use = "equals", another built-in, or "module:function"')
    if use in _BUILT_INS:
        return built_in(use).model_validate(table)
    if ":" not in use:
        hint = suggest(use, _BUILT_INS)
        raise ValueError(f'there is no built-in {use!r}. {hint} Name yours as "module:function"')
    return Custom.model_validate(table)


if TYPE_CHECKING:
    EvaluatorTable = BuiltIn | JudgeTable | PairwiseTable | SameAsBaseline | Custom
else:
    EvaluatorTable = Annotated[Any, BeforeValidator(_read)]
