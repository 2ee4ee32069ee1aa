"""Everything that `use` can name."""

from typing import TYPE_CHECKING, Annotated, Any, Union, get_args

from pydantic import BeforeValidator, Discriminator, Tag

from samecase.errors import suggest
from samecase.evaluators.base import BuiltIn
from samecase.evaluators.custom import Custom
from samecase.evaluators.endings import UserStops
from samecase.evaluators.facts import Facts
from samecase.evaluators.judges import JudgeTable, PairwiseTable
from samecase.evaluators.leaks import NoLeaks
from samecase.evaluators.numbers import Number
from samecase.evaluators.paths import ForbiddenTools, Route, Steps, Tools, ToolsSucceed
from samecase.evaluators.sameness import SameAsBaseline
from samecase.evaluators.texts import Citations, Contains, Regex, Similarity
from samecase.evaluators.values import Equals, JsonSchema, JsonSubset, OneOf, Retrieval
from samecase.model import Table

_KINDS: tuple[type[Table], ...] = (
    *(Equals, OneOf, JsonSubset, JsonSchema, Retrieval, Number),
    *(Contains, Regex, Similarity, Facts, Citations, NoLeaks),
    *(Tools, ForbiddenTools, ToolsSucceed, Route, Steps, UserStops, JudgeTable),
    *(SameAsBaseline, PairwiseTable),
)
BUILT_INS = {use: kind for kind in _KINDS for use in get_args(kind.model_fields["use"].annotation)}
_TAG = "use="


def is_union_tag(part: object) -> bool:
    """Whether a part of an error's location is pydantic's, and no key of the user's."""
    return str(part).startswith(_TAG)


def _names_an_evaluator(table: Any) -> Any:
    use = table.get("use") if isinstance(table, dict) else None
    if not isinstance(use, str):
        raise ValueError('add use = "equals", another built-in, or "module:function"')
    if use not in BUILT_INS and ":" not in use:
        hint = suggest(use, BUILT_INS)
        raise ValueError(f'there is no built-in {use!r}. {hint} Name yours as "module:function"')
    return table


def _tag(table: Any) -> str:
    use = table["use"] if isinstance(table, dict) else table.use
    return _TAG + BUILT_INS.get(use, Custom).__name__


if TYPE_CHECKING:
    EvaluatorTable = BuiltIn | JudgeTable | PairwiseTable | SameAsBaseline | Custom
else:
    _kinds = [Annotated[kind, Tag(_TAG + kind.__name__)] for kind in (*_KINDS, Custom)]
    EvaluatorTable = Annotated[
        Union[*_kinds], Discriminator(_tag), BeforeValidator(_names_an_evaluator)
    ]
