"""`dataset add`: a real failure becomes a case."""

from datetime import date
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from samecase.commands.dataset.editing import append_cases, cases_so_far
from samecase.commands.dataset.origins import Origin, find_origin
from samecase.commands.record import require_reason
from samecase.content import plain
from samecase.datasets.files import require_shallow
from samecase.datasets.summaries import Added
from samecase.errors import UsageError
from samecase.model import Case
from samecase.model.conversations import ScriptedTurn
from samecase.privacy import Redactor
from samecase.tracing.conversation import tool_results
from samecase.workspace import Workspace


def add(
    workspace: Workspace,
    reference: str,
    *,
    trace_id: str | None,
    conversation: bool,
    expected: Any,
    rubric: str | None,
    reason: str,
    id: str | None,
    metadata: dict[str, Any],
    by: str | None,
) -> Added:
    path = workspace.suite.folder / workspace.suite.file.dataset
    reason, expected = require_reason(reason), _expectation(expected, rubric)
    dataset, redactor = cases_so_far(workspace), Redactor()
    origin = find_origin(workspace, reference, trace_id, dataset, conversation=conversation)
    case = redacted_case(workspace, origin, redactor)

    def redacted(value: Any, place: str) -> Any:
        return _redacted(workspace, redactor, value, place)

    expected, metadata = redacted(expected, "expected_output"), redacted(metadata, "metadata")
    reason = redacted(reason, "reason")
    metadata = case.metadata | {"why": reason, "confirmed": str(date.today())} | metadata
    case = replace(case, id=id or case.id, expected_output=expected, metadata=metadata)
    if twin := next((c for c in dataset if c.id == case.id or c.question == case.question), None):
        same = "id" if id == twin.id else "input and context"
        raise UsageError(
            f"{path}: the case {twin.id!r} has the same {same}. Edit that one instead."
        )
    entry = append_cases(workspace, [case], reason, by)
    return Added(case=case, file=str(path), entry=entry, removals=redactor.removals)


def redacted_case(workspace: Workspace, origin: Origin, redactor: Redactor) -> Case:
    """With no expectation."""
    context = origin.context
    tools = [result for trace in origin.traces for result in tool_results(trace)]
    if tools and isinstance(context or {}, dict):
        snapshot = (context or {}).get("snapshot") or {}
        snapshot = snapshot if isinstance(snapshot, dict) else {"name": snapshot}
        context = (context or {}) | {"snapshot": snapshot | {"tools": tools}}
    if origin.is_conversation:
        said = _redacted(workspace, redactor, origin.said, "turns")
        case = Case("", turns=tuple(map(ScriptedTurn, said)))
    else:
        case = Case("", _redacted(workspace, redactor, origin.said[0], "input"))
    case = replace(case, context=_redacted(workspace, redactor, context, "context"))
    source = {"source": {"trace": origin.traces[0].id}}
    return replace(case, id=f"trace-{case.question[:8]}", metadata=source)


def _redacted(workspace: Workspace, redactor: Redactor, value: Any, place: str) -> Any:
    require_shallow([value], place)
    return redactor.redact(workspace.store.secrets.scrub(plain(value)), place)


def _expectation(expected: Any, rubric: str | None) -> Any:
    if not (rubric or "").strip():
        if expected is UNSET:
            raise UsageError(
                "Say what the right answer is, with --expected JSON or --rubric TEXT. The trace's "
                "own output is not taken for one."
            )
        return expected
    if expected is not UNSET and not isinstance(expected, dict):
        expected = {"answer": expected}
    return (expected or {}) | {"rubric": rubric}
