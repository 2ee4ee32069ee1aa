"""Joins the spans of all sources into one tree."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING

from opentelemetry.trace import StatusCode

from samecase.content import encodable, observed
from samecase.model import Span, SpanKind
from samecase.tracing.conventions import from_otel

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

OWN_SCOPE = "samecase"
LANGCHAIN = "samecase.langchain"
SCOPE = "otel.scope.name"
"""On a span from another process: the library that made it."""
HELD = "samecase.held"
"""On a tool's span: it was interrupted to wait for a person."""
# Langfuse's and OpenInference's LangChain handlers end their spans within this of ours.
_SAME_MOMENT = 50_000_000


class Tree:
    def __init__(self, root: Span, turns: Sequence[Span] = ()) -> None:
        self.root, self._turns = root, turns
        self.spans = {span.id: span for span in (root, *turns)}
        self.scopes: dict[str, str] = {}
        """The library that made each span."""
        self._repeated: dict[str | None, str] = {}
        """For a span that was left out: the one of LangChain's that it repeats."""
        self._echoes: set[tuple[str, str]] = set()

    def add(self, span: Span, scope: str = "", around: Span | None = None) -> Span:
        """`around` is the LangChain span that was running when it started."""
        parent = self.spans.get(self._repeated.get(span.parent) or span.parent or "", self.root)
        # LangChain does not set OpenTelemetry's context, so the later of the two is the nearer.
        span.parent = around.id if around and around.start > parent.start else parent.id
        self.spans[span.id], self.scopes[span.id] = span, scope
        return span

    def add_local(
        self, langchain: Sequence[Span], otel: Sequence[tuple["ReadableSpan", Span | None]]
    ) -> None:
        own = [copy(span) for span in langchain]
        self.spans |= {span.id: span for span in own}
        self.scopes |= {span.id: LANGCHAIN for span in own}
        for source, around in otel:
            span = converted(source)
            scope = source.instrumentation_scope.name if source.instrumentation_scope else ""
            if original := _original(scope, span, own, taken=self._repeated):
                self._repeated[span.id] = original.id
            else:
                self.add(span, scope, around)
        for span in own:
            parent = self._repeated.get(span.parent, span.parent)
            span.parent = parent if parent in self.spans and parent != span.id else self.root.id
            if span.name == "__start__":
                span.kind, span.attributes = "step", {"langchain": True}

    def add_remote(self, remote: Sequence[Span]) -> None:
        """Puts another process's spans under the root."""
        remote = [span for span in remote if span.id not in self.spans]
        self.spans |= {span.id: span for span in remote}
        for span in remote:
            self.scopes[span.id] = span.attributes.pop(SCOPE, "")
            is_in_a_circle = any(outer is span for outer in self.ancestors(span))
            if span.parent not in self.spans or is_in_a_circle:
                span.parent = self.root.id

    def of_kind(self, kind: SpanKind) -> list[Span]:
        return [span for span in self.spans.values() if span.kind == kind]

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in self.spans:  # Bounded, in case the parents form a circle.
            if span.parent not in self.spans:
                return
            span = self.spans[span.parent]
            yield span

    def is_echo(self, span: Span, original: Span) -> bool:
        """Whether another library saw the same event. Each library has one echo of it at most."""
        scope = self.scopes[span.id]
        if scope == self.scopes[original.id] or (original.id, scope) in self._echoes:
            return False
        if is_echo := overlap(span, original):
            self._echoes.add((original.id, scope))
        return is_echo

    def in_order(self) -> list[Span]:
        """In a conversation, what has no other parent goes under the turn in which it began."""
        root, *others = self.spans.values()
        starts = [turn.start for turn in self._turns]
        for span in others if starts else ():
            if span.parent == root.id and span.kind != "turn":
                span.parent = self._turns[max(0, bisect(starts, span.start) - 1)].id
        return [root, *sorted(others, key=lambda span: span.start)]


def converted(source: "ReadableSpan") -> Span:
    assert source.context
    span = Span(
        id=f"{source.context.span_id:016x}",
        parent=f"{source.parent.span_id:016x}" if source.parent else None,
        name=encodable(source.name),
        kind="step",
        start=source.start_time or 0,
        end=source.end_time,
    )
    if source.status.status_code is StatusCode.ERROR:
        span.error = encodable(source.status.description or "error")
    return from_otel(span, observed(dict(source.attributes or {})))


def _original(
    scope: str, span: Span, own: Sequence[Span], taken: dict[str | None, str]
) -> Span | None:
    """The span of ours that this one repeats, if another LangChain handler made it."""
    if "langchain" not in scope and "langfuse" not in scope:
        return None
    used = set(taken.values())
    twins = (
        other
        for other in own
        if other.id not in used
        and (other.name == span.name or other.kind == span.kind == "model")
        and ("langchain" in scope or overlap(other, span, _SAME_MOMENT))
    )
    return min(twins, key=lambda other: abs(other.start - span.start), default=None)


def overlap(one: Span, other: Span, margin: int = 0) -> bool:
    ends = [span.end for span in (one, other) if span.end is not None]
    return not ends or max(one.start, other.start) <= min(ends) + margin
