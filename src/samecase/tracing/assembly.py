"""Makes a trace of all that was seen of an attempt, and says what it may lack."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from samecase.model import Trace
from samecase.model.traces import NO_SIGN_OF_TOOLS, TRACES_TOOLS, UNREADABLE, Aspect
from samecase.tracing.counting import count_once
from samecase.tracing.reported import hides_a_request, reported_tool_use
from samecase.tracing.tools import join_tools
from samecase.tracing.tree import Tree
from samecase.traffic.messages import ToolUse

if TYPE_CHECKING:
    from samecase.traffic.capture import ModelCall


def assemble(
    id: str,
    tree: Tree,
    captured: Sequence["ModelCall"],
    uses: dict[str, ToolUse],
    *,
    has_traced_tools: bool,
    has_dropped_spans: bool,
) -> Trace:
    """`uses` are those of LangChain's model calls."""
    count_once(tree, captured, uses)
    reported = [call for call in tree.of_kind("model") if call.id not in uses and call.parent]
    uses |= {call.id: reported_tool_use(call) for call in reported}
    has_tool_spans = bool(tree.of_kind("tool"))
    join_tools(tree, uses)

    unseen: dict[Aspect, str] = {}
    # A model that could choose among tools shows each call that it wants.
    could_choose = any(
        {*u.offered, *(r.name for r in u.requests)} - {u.forced} for u in uses.values()
    )
    if has_traced_tools or has_tool_spans or could_choose:
        tree.root.attributes[TRACES_TOOLS] = True
    else:
        unseen["tools"] = NO_SIGN_OF_TOOLS
    if has_dropped_spans and not could_choose:
        unseen["tools"] = (
            "the agent's OpenTelemetry settings drop spans, so a tool call could have been missed. "
            "Sample every span, and unset OTEL_SDK_DISABLED"
        )
    if not has_tool_spans and any(hides_a_request(call, uses[call.id]) for call in reported):
        unseen["tools"] = "a model asked for a tool, and the trace does not say for which"
    for call in tree.of_kind("model"):
        if why := call.attributes.get(UNREADABLE):
            unseen["tools"] = f"the reply of {call.model or call.name} could not be read ({why})"
    if lacking := [call.name for call in tree.of_kind("tool") if call.input is None]:
        unseen["arguments"] = f"the trace does not have the arguments of {lacking[0]}"
    return Trace(id, tree.in_order(), unseen)
