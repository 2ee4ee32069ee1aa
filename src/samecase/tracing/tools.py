"""Joins what models asked for, the spans of tools, and the results that models were sent.

Each call ends up as one span of the kind `tool`. A request that is no call becomes a step.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from samecase.content import as_text, digest, same
from samecase.model import Span
from samecase.model.traces import ASKED_WITH, MAY_HAVE_FAILED, MCP_METHOD, REQUESTED, ROLE, UNTIMED
from samecase.tracing import known_tools
from samecase.tracing.tree import HELD, OWN_SCOPE, Tree
from samecase.traffic.messages import ToolRequest, ToolResult, ToolUse

_CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
# How the common frameworks say that they did not run a tool.
_NOT_RUN = re.compile(
    r"(error: )?(unknown tool|tool \S+ not found|\S+ is not a valid tool|tool execution was not "
    r"approved|the tool call was denied|user rejected|tool not executed)",
    re.IGNORECASE,
)
_FINAL_RESULT = re.compile(
    r"Final result processed|Returning structured response|Error: Failed to parse structured"
)
_FINAL_NAME = re.compile(r"final_(result|answer)(_\w+)?")
_STATUSES = {"error": True, "failed": True, "ok": False, "success": False}
_SHORTEST_ID = 6
_HANDOFF_SPAN = "handoff to "
_HANDOFF_DESCRIPTION = re.compile(r"Handoff to the (.+?) agent to handle the request")


@dataclass(eq=False)
class _Asked:
    request: ToolRequest
    by: Span
    use: ToolUse
    result: ToolResult | None = None
    result_sent: int | None = None
    span: Span | None = None


def join_tools(tree: Tree, uses: Mapping[str, ToolUse]) -> None:
    """`uses` has an entry for each model call, by the id of its span."""
    calls = sorted((tree.spans[id] for id in uses), key=lambda span: span.start)
    asked = [_Asked(r, call, uses[call.id]) for call in calls for r in uses[call.id].requests]
    _find_results(asked, calls, uses)
    spans = _distinct_calls(tree)
    unasked = _find_spans(asked, spans)
    mcp_calls = [s for s in tree.spans.values() if s.attributes.get(MCP_METHOD) == "tools/call"]
    is_traced = any(tree.scopes.get(one.span.id) != OWN_SCOPE for one in asked if one.span)
    for number, one in enumerate(asked):
        if one.span:
            _complete(one.span, one)
        else:
            one.span = tree.add(_span_of(one, number))
            _settle_outcome(one, mcp_calls)
            if role := _role_without_span(one, unasked, is_traced):
                _set_aside(one.span, role)
        if agent := _handed_to(one):
            _set_aside(one.span, "handoff")
            one.span.kind, one.span.name = "node", agent
        elif _is_final_answer(one):
            _set_aside(one.span, "final answer")
    for span in spans:
        _note_mcp_failure(tree, span, mcp_calls)
        if span.attributes.get(HELD):
            _set_aside(span, "not run")
        elif span.attributes.get(ROLE) == "handoff":
            _set_aside(span, "handoff")  # The graph's next node shows it in the route.


def _find_results(asked: list[_Asked], calls: list[Span], uses: Mapping[str, ToolUse]) -> None:
    """By id. Gemini has none and some servers repeat theirs, so those go by their order."""
    ids = Counter(one.request.id for one in asked)
    for call in calls:
        use = uses[call.id]
        by_id, new = {result.id: result for result in use.results}, list(use.new_results)
        for one in (one for one in asked if not one.result and one.by.start <= call.start):
            id, name = one.request.id, one.request.name
            if id and ids[id] == 1 and id in by_id:
                one.result = by_id[id]
            elif one.by is not call:
                fitting = (
                    r for r in new if (r.id == id if r.id and id else r.name in (name, None))
                )
                one.result = next(fitting, None) or _result_in_words(id, call, use)
            if one.result:
                one.result_sent = call.start
                new = [result for result in new if result is not one.result]


def _result_in_words(id: str | None, call: Span, use: ToolUse) -> ToolResult | None:
    """smolagents tells the model of a call and its result in plain messages, with the id."""
    is_told = id and len(id) >= _SHORTEST_ID and not use.results and id in as_text(call.input)
    if not is_told or not isinstance(call.input, list) or not isinstance(call.input[-1], dict):
        return None
    return ToolResult(id, None, call.input[-1].get("content"))


def _distinct_calls(tree: Tree) -> list[Span]:
    """Several libraries may trace one call, and LangGraph starts an interrupted one again."""
    calls: list[Span] = []
    for span in sorted(tree.of_kind("tool"), key=lambda span: span.start):
        if span.name.startswith(_HANDOFF_SPAN):
            span.kind = "step"
            continue
        for other in (other for other in calls if other.name == span.name):
            is_same_call = _call_id(span) == _call_id(other) and same(span.input, other.input)
            if other.attributes.get(HELD) and is_same_call:
                other.kind = "step"
                calls.remove(other)
                break
            if tree.is_echo(span, other) and len({_call_id(span), _call_id(other)} - {None}) < 2:
                other.input = span.input if other.input is None else other.input
                other.error, other.attributes = (
                    other.error or span.error,
                    span.attributes | other.attributes,
                )
                span.kind = "step"
                break
        if span.kind == "tool":
            calls.append(span)
    return calls


def _call_id(span: Span) -> object:
    return next((span.attributes[key] for key in _CALL_IDS if key in span.attributes), None)


def _find_spans(asked: list[_Asked], spans: list[Span]) -> list[Span]:
    """Gives the spans that no model asked for."""
    left = list(spans)
    for fits in (_has_its_id, _has_its_arguments, _has_no_other_id):
        for one in (one for one in asked if not one.span):
            later = (s for s in _while_awaited(one, left) if s.name == one.request.name)
            if span := next((span for span in later if fits(span, one.request)), None):
                one.span = span
                left = [other for other in left if other is not span]
    return left


def _while_awaited(one: _Asked, spans: Sequence[Span]) -> Iterator[Span]:
    return (span for span in spans if one.by.start <= span.start <= (one.result_sent or span.start))


def _has_its_id(span: Span, request: ToolRequest) -> bool:
    return request.id is not None and _call_id(span) == request.id


def _has_its_arguments(span: Span, request: ToolRequest) -> bool:
    return same(span.input, request.arguments)


def _has_no_other_id(span: Span, request: ToolRequest) -> bool:
    return _call_id(span) is None or request.id is None


def _complete(span: Span, one: _Asked) -> None:
    arguments = one.request.arguments
    if not isinstance(span.input, dict) and isinstance(arguments, dict):
        span.input = span.input if isinstance(span.input, str) and arguments else arguments
    if not same(span.input, arguments):
        span.attributes = span.attributes | {ASKED_WITH: arguments}
    if span.output is None and one.result:
        span.output = one.result.content


def _span_of(one: _Asked, number: int) -> Span:
    start = one.by.end or one.by.start
    span = Span(
        id=digest([one.by.id, number])[:16],
        parent=one.by.parent,
        name=one.request.name,
        kind="tool",
        start=start,
        end=max(start, one.result_sent or start),
        input=one.request.arguments,
        attributes={UNTIMED: True},
    )
    if result := one.result:
        span.output = result.content
    return span


def _settle_outcome(one: _Asked, mcp_calls: Sequence[Span]) -> None:
    """For a tool with no span of its own. A flag or a span decides, and never its wording."""
    span, result = one.span, one.result
    assert span
    if not result:
        return
    within = [each for each in _while_awaited(one, mcp_calls) if _is_a_call_of(each, span.name)]
    signs = [result.is_error, _flag(result.content), *(bool(each.error) for each in within)]
    if any(signs) or _NOT_RUN.match(as_text(result.content)):
        span.error = as_text(result.content)[:2000]
    elif False not in signs:
        span.attributes[MAY_HAVE_FAILED] = True


def _is_a_call_of(mcp_call: Span, tool: str) -> bool:
    """An agent may put its server's name before the tool's."""
    return tool.endswith(mcp_call.name.rpartition(" ")[2])


def _flag(result: object) -> bool | None:
    """Whether the result says that it is a failure."""
    if not isinstance(result, dict):
        return None
    flags = [bool(result[key]) for key in ("error", "is_error", "isError") if key in result]
    flags += [not result[key] for key in ("success", "ok") if isinstance(result.get(key), bool)]
    flags += [_STATUSES[status]] if (status := str(result.get("status"))) in _STATUSES else []
    return any(flags) if flags else None


def _note_mcp_failure(tree: Tree, span: Span, mcp_calls: Sequence[Span]) -> None:
    """A tool with a span of its own may return the failure of an MCP server, and raise nothing."""
    output = span.output if isinstance(span.output, dict) else {}
    last = [each for each in mcp_calls if any(outer is span for outer in tree.ancestors(each))][-1:]
    if output.get("isError") is True or output.get("is_error") is True:
        span.error = span.error or as_text(output)[:2000]
    elif last:
        span.error = span.error or last[0].error


def _role_without_span(one: _Asked, unasked: list[Span], is_traced: bool) -> str | None:
    """Where a tool leaves no span, its result is the sign that it ran."""
    if one.request.is_hosted:
        return "hosted"
    if not one.result or _NOT_RUN.match(as_text(one.result.content)):
        return "not run"
    if is_traced or known_tools.find(one.request.name) is not None:
        return "not run"
    # The function that ran for it may have another name, and then its span is the call.
    is_renamed = any(same(s.input, one.request.arguments) for s in _while_awaited(one, unasked))
    return "not run" if is_renamed else None


def _handed_to(one: _Asked) -> str | None:
    """It takes more than a name, since `transfer_to_account` may well move money."""
    request, content = one.request, one.result.content if one.result else None
    if isinstance(content, dict) and content.keys() == {"assistant"}:
        return str(content["assistant"])
    if described := _HANDOFF_DESCRIPTION.match(one.use.offered.get(request.name, "")):
        return described[1]
    if request.name == "transfer_to_agent" and isinstance(request.arguments, dict):
        return request.arguments.get("agent_name")
    return None


def _is_final_answer(one: _Asked) -> bool:
    text = as_text(one.result.content) if one.result else ""
    assert one.span
    was_forced = one.use.forced == one.request.name
    is_unused = one.span.kind != "tool" or (one.span.error and not known_tools.find(one.span.name))
    return bool(
        _FINAL_NAME.fullmatch(one.request.name)
        or _FINAL_RESULT.match(text)
        or (was_forced and is_unused)
    )


def _set_aside(span: Span, role: str) -> None:
    span.attributes = {REQUESTED: span.name, **span.attributes, ROLE: role}
    span.kind = "step" if span.kind == "tool" else span.kind
