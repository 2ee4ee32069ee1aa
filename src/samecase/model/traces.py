from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

TRACES_TOOLS = "samecase.traces_tools"
DEFAULTS = "samecase.defaults"
"""On a tool call: the values of the arguments that it was not given."""
KEYWORDS = "samecase.keywords"
"""On a tool call: the argument that holds its `**keywords`."""
SpanKind = Literal["task", "node", "edge", "model", "tool", "retrieval", "step"]


class Usage(Struct, frozen=True):
    """A model call's tokens. The four counts do not overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @classmethod
    def from_inclusive(cls, input: int, output: int, cache_read: int, cache_write: int) -> "Usage":
        """From a source whose input count includes the cached tokens."""
        cached = cache_read + cache_write
        # A count below the cached tokens cannot have included them.
        return cls(input - cached if input >= cached else input, output, cache_read, cache_write)

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class Span(Struct, omit_defaults=True):
    id: str
    parent: str | None
    name: str
    kind: SpanKind
    start: int
    """Nanoseconds since 1970."""
    end: int | None = None
    """`None` if the span was still open when its attempt ended."""
    input: Any = None
    output: Any = None
    error: str | None = None
    model: str | None = None
    provider: str | None = None
    params: dict[str, Any] = {}
    usage: Usage | None = None
    cost: float | None = None
    """Dollars; `None` if unknown."""
    attributes: dict[str, Any] = {}

    @property
    def seconds(self) -> float | None:
        return None if self.end is None else (self.end - self.start) / 1e9


class Trace(Struct):
    """The spans of one attempt in the order that they started, the root first."""

    id: str
    spans: list[Span]

    def walk(self) -> Iterator[tuple[int, Span]]:
        """Each span with its depth, parents before their children."""
        children = defaultdict(list)
        for span in self.spans:
            children[span.parent].append(span)
        stack = [(0, span) for span in reversed(children[None])]
        while stack:
            depth, span = stack.pop()
            yield depth, span
            stack += [(depth + 1, child) for child in reversed(children.pop(span.id, []))]

    @property
    def is_blind(self) -> bool:
        """Whether it may show no tool call only because nothing in the task is traced."""
        return not self.spans[1:] and not self.spans[0].attributes.get(TRACES_TOOLS)

    @property
    def model_calls(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "model"]

    @property
    def tool_calls(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "tool"]

    @property
    def route(self) -> list[str]:
        """The names of the graph nodes that ran."""
        return [span.name for span in self.spans if span.kind == "node"]

    @property
    def billed_calls(self) -> list[Span]:
        """The model calls but those that the provider refused, which cost nothing."""
        return [call for call in self.model_calls if call.usage or call.cost or not call.error]

    @property
    def tokens(self) -> int | None:
        """`None` unless every call reported its tokens."""
        calls = self.billed_calls
        known = [call.usage.total for call in calls if call.usage]
        return sum(known) if len(known) == len(calls) else None

    @property
    def cost(self) -> float | None:
        """`None` unless every call has a price."""
        calls = self.billed_calls
        known = [call.cost for call in calls if call.cost is not None]
        return sum(known, 0.0) if len(known) == len(calls) else None
