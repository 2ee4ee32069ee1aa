"""What a trial and its run learn from an attempt."""

from collections.abc import Iterable

from samecase.model import Manifest, Trace, Trial
from samecase.model.traces import NO_SIGN_OF_TOOLS, TRACES_TOOLS
from samecase.traffic.reuse import ReuseResult


def learn_of_tools(run: Manifest, trace: Trace) -> bool:
    """One trial that shows a tool shows that the others would have shown theirs.

    Gives whether this trace must wait for such a trial.
    """
    root = trace.spans[0]
    if len(trace.spans) == 1 and not (root.attributes or trace.unseen or run.traces_tools):
        return not run.variant.is_remote  # As below, but this is the usual case.
    run.traces_tools |= bool(root.attributes.get(TRACES_TOOLS))
    # An empty trace from another program may only have been lost.
    usual = NO_SIGN_OF_TOOLS if trace.is_blind and not run.variant.is_remote else None
    if trace.unseen.get("tools", usual) != NO_SIGN_OF_TOOLS:
        return False
    if run.traces_tools:
        root.attributes[TRACES_TOOLS] = True
        trace.unseen.pop("tools", None)
    return not run.traces_tools


def note_requests(trial: Trial, reuse_results: Iterable[ReuseResult]) -> None:
    for each in reuse_results:
        trial.requests = trial.requests.plus(each.requests)
