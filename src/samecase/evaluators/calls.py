"""An expected tool call, and how a call that was made differs from it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samecase.content import decoded, each, excerpt
from samecase.evaluators.arguments import Matcher, all_of
from samecase.evaluators.expecting import Unseen, Unusable
from samecase.model import Span
from samecase.model.traces import DEFAULTS, KEYWORDS

# Calls may be written as DeepEval, Google ADK, LangChain, Ragas and tau2-bench write them.
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "args", "input_parameters", "inputParameters", "tool_input")
_REMARKS = ("description", "reasoning", "output", "id", "type", "action_id", "requestor", "info")
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, *_REMARKS, "compare_args"}


class Expected(NamedTuple):
    name: str
    arguments: dict[str, Any] | None
    """`None` for any."""
    allows_others: bool = False

    def faults(self, call: Span, matcher: Matcher, harmless: Mapping[str, Any]) -> Iterator[str]:
        """Of a call with this name."""
        if self.arguments is None:
            return
        if self.arguments and call.input is None:
            raise Unseen(_unrecorded(call))
        given = _given(call, [*self.arguments, *harmless])
        for key, wanted in self.arguments.items():
            if key not in (values := _defaults(call) | given):
                yield f"{self.name} was called without {key}"
            elif not matcher.matches(wanted, values[key]):
                got = f"{key}={excerpt(values[key], 80)}"
                yield f"{self.name} was called with {got}, not {excerpt(wanted, 80)}"
        for key in () if matcher.subset or self.allows_others else given:
            is_harmless = key in harmless and matcher.matches(harmless[key], given[key])
            if key not in self.arguments and not is_harmless:
                yield f"{self.name} was also given {key}={excerpt(given[key], 80)}"

    def forbids(self, call: Span, matcher: Matcher) -> bool:
        if call.name != self.name or not self.arguments:
            return call.name == self.name
        if not isinstance(call.input, dict):
            raise Unseen(_unrecorded(call))
        values = _defaults(call) | _given(call, self.arguments)
        answer = all_of(
            key in values and matcher.matches(wanted, values[key])
            for key, wanted in self.arguments.items()
        )
        if answer is None:
            raise Unseen(
                f"{call.name} was called with {excerpt(call.input, 100)}, which cannot be "
                f"compared with {excerpt(self.arguments, 100)}"
            )
        return answer


def _unrecorded(call: Span) -> str:
    return f"the trace does not have the arguments of {call.name}. Turn on its recording of content"


def _given(call: Span, named: Collection[str]) -> dict[str, Any]:
    """Those that came through `**options` count by their own names, unless `options` is named."""
    given = dict(call.input) if isinstance(call.input, dict) else {}
    keywords = call.attributes.get(KEYWORDS)
    if keywords in given and keywords not in named:
        given |= given.pop(keywords)
    return given


def _defaults(call: Span) -> dict[str, Any]:
    defaults = decoded(call.attributes.get(DEFAULTS))
    return defaults if isinstance(defaults, dict) else {}


def expected_groups(written: Any) -> list[list[Expected]]:
    """A list inside the list is a group of calls that may come in any order."""
    return [[_expected(call) for call in each(group)] for group in each(written)]


def _expected(call: Any) -> Expected:
    fields: Any = {"name": call} if isinstance(call, str) else call
    is_call = isinstance(fields, dict) and fields.keys() <= _CALL_KEYS
    if not is_call or not isinstance(name := _first(fields, _NAME_KEYS), str):
        raise Unusable(f'{excerpt(call, 80)} is no call. Write "find" or {{name, arguments}}')
    arguments, compared = _first(fields, _ARGUMENT_KEYS), fields.get("compare_args")
    if not isinstance(arguments, dict | None):
        raise Unusable(f"the arguments of {name} must be an object")
    if arguments is None or compared is None:
        return Expected(name, arguments)
    return Expected(name, {k: v for k, v in arguments.items() if k in each(compared)}, True)


def _first(fields: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def pairing(fits: Sequence[Sequence[int]]) -> dict[int, int]:
    """The most pairs of a call and an expectation. `fits` lists the calls for each expectation."""
    paired: dict[int, int] = {}

    def place(expectation: int, tried: set[int]) -> bool:
        for call in fits[expectation]:
            if call not in tried:
                tried.add(call)
                if call not in paired or place(paired[call], tried):
                    paired[call] = expectation
                    return True
        return False

    for expectation in range(len(fits)):
        place(expectation, set())
    return paired


def most_in_order(groups: Sequence[Sequence[Sequence[int]]]) -> int:
    """The most pairs in which each group's calls come after those of the groups before it."""
    pairs_up_to = {-1: 0}
    for fits in groups:
        before = dict(pairs_up_to)
        for end in sorted({call for calls in fits for call in calls}):
            most = max(
                pairs + len(pairing([[c for c in calls if last < c <= end] for calls in fits]))
                for last, pairs in before.items()
                if last < end
            )
            if most > max(pairs for last, pairs in pairs_up_to.items() if last <= end):
                pairs_up_to[end] = most
    return max(pairs_up_to.values())
