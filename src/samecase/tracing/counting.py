"""Makes each model call count once, however many libraries traced it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from samecase.model import Span
from samecase.model.traces import UNREADABLE
from samecase.tracing.tree import LANGCHAIN, Tree, overlap
from samecase.traffic.messages import ToolUse

if TYPE_CHECKING:
    from samecase.traffic.capture import ModelCall


def count_once(tree: Tree, captured: Sequence["ModelCall"], uses: dict[str, ToolUse]) -> None:
    """What the provider itself sent has the last word. It adds the captured calls to `uses`."""
    own = {call.span.id for call in captured}
    reported = [span for span in tree.of_kind("model") if span.id not in own]
    langchain = [span for span in reported if tree.scopes.get(span.id) == LANGCHAIN]
    for span in reported:
        if tree.scopes.get(span.id) != LANGCHAIN:
            _drop_if_repeated(tree, span, [call.span for call in captured], langchain)
    unmatched = list(langchain)
    for call in sorted(captured, key=lambda call: bool(call.span.error)):
        uses[call.span.id] = call.tools
        if twin := _langchain_call(call.span, unmatched):
            unmatched = [span for span in unmatched if span is not twin]
            _merge(tree, call, twin, uses)
        elif call.span.error and (retried := _langchain_call(call.span, langchain)):
            call.span.kind, call.span.parent = "step", retried.id
    _keep_innermost(tree)
    _drop_echoes(tree, [span for span in reported if span.kind == "model"])
    for id in [id for id in uses if id not in tree.spans or tree.spans[id].kind != "model"]:
        del uses[id]


def _drop_if_repeated(tree: Tree, span: Span, captured: list[Span], langchain: list[Span]) -> None:
    calls = [call for call in captured if _reports(tree, span, call)]
    if len(calls) == 1:
        calls[0].cost = calls[0].cost if span.cost is None else span.cost
        if UNREADABLE in calls[0].attributes:
            calls[0].usage = span.usage
    outer = _langchain_call(span, langchain) if span is not tree.root else None
    if outer:
        span.parent = outer.id
    if calls or (outer and (outer.usage or span.error)):
        _demote(span)


def _reports(tree: Tree, span: Span, call: Span) -> bool:
    if any(outer is span for outer in tree.ancestors(call)):
        return True
    # Some libraries write their span only after the call.
    return _has_same_tokens(span, call) or (overlap(span, call) and _has_same_model(span, call))


def _has_same_tokens(one: Span, other: Span) -> bool:
    if not (one.usage and other.usage):
        return False
    return (one.usage.total, one.usage.output) == (other.usage.total, other.usage.output)


def _has_same_model(one: Span, other: Span) -> bool:
    def names(span: Span) -> list[str]:
        return [str(name).lower() for name in (span.model, span.params.get("model")) if name]

    ours, theirs = names(one), names(other)
    return not (ours and theirs) or any(a in b or b in a for a in ours for b in theirs)


def _langchain_call(request: Span, calls: list[Span]) -> Span | None:
    """The one for which a provider's SDK made this request."""
    around = [call for call in calls if call.start <= request.start <= (call.end or request.start)]
    fitting = [c for c in around if _has_same_tokens(c, request) or _has_same_model(c, request)]
    return max(fitting, key=lambda c: (_has_same_tokens(c, request), c.start), default=None)


def _merge(tree: Tree, call: "ModelCall", twin: Span, uses: dict[str, ToolUse]) -> None:
    """LangChain's span stays, with what only the reply itself could tell."""
    span = tree.spans.pop(call.span.id)
    twin.usage, twin.model = span.usage or twin.usage, span.model or twin.model
    twin.cost = span.cost
    twin.attributes = twin.attributes | span.attributes
    if twin.output is not None:
        twin.attributes.pop(UNREADABLE, None)  # LangChain could read it.
    if span.first_token is not None:
        twin.first_token = span.first_token + (span.start - twin.start) / 1e9
    use = uses.setdefault(twin.id, call.tools)
    named = {request.name for request in use.requests}
    use.requests += [request for request in call.tools.requests if request.name not in named]
    use.offered, use.forced = call.tools.offered or use.offered, call.tools.forced or use.forced
    call.span = twin


def _keep_innermost(tree: Tree) -> None:
    """Leaves tokens and cost on the innermost spans that report them; outer ones repeat them."""
    for span in [span for span in tree.spans.values() if span.usage or span.cost is not None]:
        for outer in tree.ancestors(span):
            if outer.kind == "model":
                span.model = span.model or outer.model
                _demote(outer)


def _drop_echoes(tree: Tree, calls: list[Span]) -> None:
    """Two libraries may trace one call side by side."""
    kept: list[Span] = []
    for call in calls:
        if any(_has_same_tokens(call, other) and tree.is_echo(call, other) for other in kept):
            _demote(call)
        elif call is not tree.root:
            kept.append(call)


def _demote(span: Span) -> None:
    span.kind, span.usage, span.cost = "step" if span.parent else "task", None, None
