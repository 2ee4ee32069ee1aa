import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct, json
from msgspec.structs import replace

TRACES_TOOLS = "samecase.traces_tools"
DEFAULTS = "samecase.defaults"
"""On a tool call: the values of the arguments that it was not given."""
KEYWORDS = "samecase.keywords"
"""On a tool call: the argument that holds its `**keywords`."""
REQUESTED = "samecase.requested"
"""On a step: the tool that a model asked for, although that is no tool call. See `ROLE`."""
ROLE = "samecase.role"
"""Why it is none: "handoff", "final answer", "hosted" or "not run"."""
ASKED_WITH = "samecase.asked_with"
"""On a tool call: the arguments that the model gave, if the tool got others."""
SERVER = "samecase.server"
"""On a model call that was seen on its way out: the scheme, host and port that it went to."""
SERVICE_TIER = "samecase.service_tier"
REUSED = "samecase.reused"
"""On a model call that got a stored reply: the seconds that it took when it was live."""
PRINTED = "samecase.printed"
"""On the root: what the task printed."""
DAMAGED = "samecase.damaged"
"""On a model call whose request was changed on its way. The span has it as the agent sent it."""
PROBE = "samecase.probe"
"""On a model call that got a stored reply, and was also sent to show that it can connect."""
SAVED = "samecase.saved_seconds"
"""On a turn: how long its replayed calls took when they were live."""
UNTIMED = "samecase.untimed"
"""On a tool call that has no span of its own: it ran at some time before this one ends."""
MAY_HAVE_FAILED = "samecase.may_have_failed"
"""On such a call: no flag and no span says whether it worked."""
MCP_METHOD = "mcp.method.name"
EMBEDDING = "samecase.embedding"
REPEATEDLY = " more than once"
_READING_METHODS = ("GET ", "HEAD ", "OPTIONS ")
_PORT_OR_ID = r":\d+(?=/|$)|/(?!v\d+(/|$))[^/]*[\d…][^/]*"
UNREADABLE = "samecase.unreadable"
"""On a model call: why its reply could not be read."""
ENDING = "samecase.ending"
"""On a model call that gave no whole answer, although the provider worked: a `BadEnding`."""
UNKNOWN_ENDING = "samecase.unknown_ending"
"""On a model call: the word with which it ended, if that is none that samecase knows."""
EXTRAS = "samecase.extras"
"""On a model call: how much it used of each thing that its tokens do not cover."""
NO_SIGN_OF_TOOLS = (
    "nothing shows that the task's tools are traced, so a call could have been missed. Put "
    "@samecase.tool on them"
)
BadEnding = Literal["failed", "refused", "cut off"]
Aspect = Literal["model_calls", "tools", "arguments", "route"]
SpanKind = Literal["task", "turn", "node", "edge", "model", "tool", "retrieval", "step"]


class Usage(Struct, frozen=True):
    """A model call's tokens. The first four counts do not overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, which costs more."""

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
    first_token: float | None = None
    """For a streamed reply: the seconds from the start to its first text."""
    messages: list[tuple[int, int]] | None = None
    """Only in a packed trace, in place of `input`: each stretch of `Trace.messages` that it has."""

    @property
    def seconds(self) -> float | None:
        return None if self.end is None else (self.end - self.start) / 1e9


def is_free(call: Span) -> bool:
    """Whether the model call got a stored reply, and went to no provider."""
    return REUSED in call.attributes and PROBE not in call.attributes


def write_at(place: str) -> str | None:
    """A request's place without ids and ports, or `None` if it only reads."""
    if place.startswith(_READING_METHODS):
        return None
    return re.sub(_PORT_OR_ID, "", place.removesuffix(" (replayed)"))


class Trace(Struct, omit_defaults=True):
    """The spans of one attempt in the order that they started, the root first."""

    id: str
    spans: list[Span]
    unseen: dict[Aspect, str] = {}
    """Each aspect that may be incomplete, with the reason."""
    requests: dict[str, int] = {}
    """How often each request was sent that is no model call, by its method, host and path."""
    messages: list[Any] = []
    """Only in a packed trace: each message of its model calls, once."""
    sent_numbers: dict[str, dict[str, Any]] = {}
    """For each write, the numbers and flags in its JSON. Texts may be secret, and are left out."""

    def __post_init__(self) -> None:
        if self.messages:
            known, self.messages = self.messages, []
            for span in self.spans:
                if span.messages is not None:
                    span.input = [each for start, end in span.messages for each in known[start:end]]
                    span.messages = None

    def packed(self) -> "Trace":
        """For writing as JSON. Each call of a tool loop repeats the history, and this does not.

        Reading it gives the whole trace again, in which equal messages are one object.
        """
        calls = [s for s in self.spans[1:] if s.kind == "model" and isinstance(s.input, list)]
        if len(calls) < 2:
            return self
        table = _Messages()
        stretches = {id(call): table.stretches(call.input) for call in calls}
        if len(table.distinct) == sum(len(call.input) for call in calls):
            return self
        spans = [
            replace(span, input=None, messages=stretches[id(span)])
            if id(span) in stretches
            else span
            for span in self.spans
        ]
        packed = replace(self, spans=spans)
        packed.messages = table.distinct
        return packed

    def share_messages(self) -> None:
        """Makes equal messages one object."""
        if (packed := self.packed()) is not self:
            packed.__post_init__()
            for span, shared in zip(self.spans, packed.spans, strict=True):
                span.input = shared.input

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
    def is_empty(self) -> bool:
        """Whether it has nothing to price or to count, and no gap."""
        return len(self.spans) == 1 and self.spans[0].kind != "model" and not self.unseen

    @property
    def is_blind(self) -> bool:
        """Whether it may show no tool call only because nothing in the task is traced."""
        if self.spans[0].attributes.get(TRACES_TOOLS):
            return False
        return len(self.spans) == 1 or all(span.kind == "turn" for span in self.spans[1:])

    @property
    def printed(self) -> str:
        return str(self.spans[0].attributes.get(PRINTED, ""))

    @property
    def turn_spans(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "turn"]

    @property
    def turns(self) -> list["Trace"]:
        """Of a conversation: each turn's part, as a trace of its own."""
        marks = {} if self.is_blind else {TRACES_TOOLS: True}
        parts: list[Trace] = []
        owners: dict[str | None, Trace] = {}
        for span in self.turn_spans:
            root = replace(span, parent=None, attributes=span.attributes | marks)
            parts.append(Trace(f"{self.id}-{len(parts) + 1}", [root], dict(self.unseen)))
            owners[span.id] = parts[-1]
        for _, span in self.walk() if parts else ():
            if span.parent in owners:
                owners[span.id] = owners[span.parent]
        for span in self.spans:
            if span.kind != "turn" and span.id in owners:
                owners[span.id].spans.append(span)
                _doubt_if_it_spans_turns(span, owners[span.id], parts)
        return parts

    @property
    def model_calls(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "model"]

    @property
    def tool_calls(self) -> list[Span]:
        return [span for span in self.spans if span.kind == "tool"]

    @property
    def tool_requests(self) -> list[Span]:
        """The tool calls, and also the tools that a model asked for without such a call."""
        requests = []
        for span in self.spans:
            if span.kind == "tool":
                requests.append(span)
            elif name := span.attributes.get(REQUESTED):
                requests.append(replace(span, name=name))
        return requests

    @property
    def bad_endings(self) -> list[BadEnding]:
        return [span.attributes[ENDING] for span in self.spans if ENDING in span.attributes]

    @property
    def writes(self) -> list[str]:
        """The other requests that may change something."""
        counts = Counter[str]()
        for place, times in self.requests.items():
            if write := write_at(place):
                counts[write] += times
        return sorted([*counts, *(place + REPEATEDLY for place in counts if counts[place] > 1)])

    @property
    def uncounted(self) -> list[str]:
        """What it may have paid for that is in neither its tokens nor its cost."""
        unpriced = (call for call in self.model_calls if call.cost is None)
        extras = {name: None for call in unpriced for name in call.attributes.get(EXTRAS, ())}
        return [*extras, *filter(None, [self.unseen.get("model_calls")])]

    @property
    def first_token(self) -> float | None:
        """The seconds from the start of the task to the first text of a streamed reply."""
        start = self.spans[0].start
        if (known := self.spans[0].first_token) is not None:
            return known
        if not (streamed := [span for span in self.spans if span.first_token is not None]):
            return None
        return min((span.start - start) / 1e9 + (span.first_token or 0) for span in streamed)

    @property
    def route(self) -> list[str]:
        """The names of the graph nodes that ran, and of the agents that were handed the work."""
        return [span.name for span in self.spans if span.kind == "node"]

    @property
    def billed_calls(self) -> list[Span]:
        """The model calls but those that the provider refused, which cost nothing."""
        return [call for call in self.model_calls if call.usage or call.cost or not call.error]

    @property
    def live_calls(self) -> list[Span]:
        """The billed calls that were sent to a provider."""
        return [call for call in self.billed_calls if not is_free(call)]

    @property
    def tokens(self) -> int | None:
        """`None` unless every call reported its tokens."""
        calls = self.billed_calls
        known = [call.usage.total for call in calls if call.usage]
        return sum(known) if len(known) == len(calls) and "model_calls" not in self.unseen else None

    @property
    def cost(self) -> float | None:
        """`None` unless every call has a price."""
        calls = self.billed_calls
        known = [call.cost for call in calls if call.cost is not None]
        is_whole = len(known) == len(calls) and "model_calls" not in self.unseen
        return sum(known, 0.0) if is_whole else None


class _Messages:
    def __init__(self) -> None:
        self.distinct: list[Any] = []
        self._by_identity: dict[int, int] = {}
        self._by_content: dict[bytes, int] = {}

    def stretches(self, messages: list[Any]) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        for at in map(self._place, messages):
            start = found.pop()[0] if found and found[-1][1] == at else at
            found.append((start, at + 1))
        return found

    def _place(self, message: Any) -> int:
        if id(message) not in self._by_identity:
            at = self._by_content.setdefault(json.encode(message), len(self.distinct))
            self._by_identity[id(message)] = at
            if at == len(self.distinct):
                self.distinct.append(message)
        return self._by_identity[id(message)]


NO_TRACE = Trace("", [Span("", None, "task", "task", 0)])
"""For a trial that was stored without one."""


def _doubt_if_it_spans_turns(call: Span, own: Trace, turns: list[Trace]) -> None:
    """A model may ask for a tool in one turn, and get the result after the user has agreed."""
    if call.kind == "tool" and UNTIMED in call.attributes:
        later = [t for t in turns if own.spans[0].start < t.spans[0].start <= (call.end or 0)]
        for turn in [own, *later] if later else ():
            turn.unseen["tools"] = (
                f"the trace does not show in which turn {call.name} ran. Put @samecase.tool on it"
            )
        if later:
            own.spans.remove(call)
