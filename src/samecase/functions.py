"""Users' functions, which name the arguments that they want."""

import inspect
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from samecase.errors import UsageError

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Function:
    """`offered` go to a function that names them or takes `**kwargs`; `on_request` if named.

    The `later` ones came after the first release, when a function may have had its own parameter
    of that name. So a parameter with a default gets one only in a conversation.
    """

    def __init__(
        self,
        call: Callable[..., Any],
        name: str,
        offered: Sequence[str],
        on_request: Sequence[str] = (),
        later: Sequence[str] = (),
    ) -> None:
        self.call = call
        self.name = name
        self.is_async = any(map(inspect.iscoroutinefunction, (call, type(call).__call__)))
        known = [*offered, *on_request, *later]
        self.wants: list[str] = []
        self._optional: list[str] = []
        try:
            parameters = inspect.signature(call).parameters.values()
        except ValueError:
            raise UsageError(f"{name} has no signature. Wrap it in a function of yours.") from None
        for parameter in parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                self.wants += [argument for argument in offered if argument not in self.wants]
            elif parameter.name in known and parameter.kind in _BY_NAME:
                is_optional = parameter.name in later and parameter.default is not parameter.empty
                (self._optional if is_optional else self.wants).append(parameter.name)
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                hint = f"Give it a default, or one of these names: {', '.join(known)}."
                if nearest := get_close_matches(parameter.name, known, n=1, cutoff=0.8):
                    hint = f"Did you mean {nearest[0]!r}?"
                if parameter.name in known:
                    hint = "It is passed by name, so remove the `/` that follows it."
                raise UsageError(f"{name} cannot be given its argument {parameter.name!r}. {hint}")

    def wants_in(self, *, conversation: bool) -> list[str]:
        return self.wants + self._optional if conversation else self.wants


class Item(dict[str, Any]):
    """What Langfuse's runner passes: a dict for local data, an object for a hosted dataset."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"an item has no {name!r}, only {', '.join(self)}") from None
