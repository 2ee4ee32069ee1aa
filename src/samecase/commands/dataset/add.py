"""`dataset add`: a real failure becomes a case."""

import re
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from samecase.commands.record import record, require_reason
from samecase.commands.sides import stored_run
from samecase.commands.workspace import Workspace
from samecase.content import digest, plain
from samecase.datasets import as_lines, json_lines, parse_json, read_text, write_file
from samecase.datasets.files import expecting, read_bytes, require_shallow
from samecase.datasets.outcomes import Added
from samecase.errors import UsageError, count, some, suggest
from samecase.langfuse import connected
from samecase.model import Case, Dataset, Trace
from samecase.privacy import Redactor
from samecase.tracing.conversation import question_of, tool_results
from samecase.tracing.exports import traces_in


class _Origin(NamedTuple):
    trace: Trace
    input: Any
    context: Any


def add(
    workspace: Workspace,
    reference: str,
    *,
    trace_id: str | None,
    expected: Any,
    rubric: str | None,
    reason: str,
    id: str | None,
    metadata: dict[str, Any],
    by: str | None,
) -> Added:
    suite, path = workspace.suite, workspace.suite.folder / workspace.suite.file.dataset
    reason, expected = require_reason(reason), _expectation(expected, rubric)
    workspace.lock("contract")
    existing = read_bytes(path) if path.exists() else b""
    dataset = suite.dataset if existing.strip() else Dataset([])
    trace, input, context = _origin(workspace, reference, trace_id, dataset)
    if (tools := tool_results(trace)) and isinstance(context or {}, dict):
        snapshot = (context or {}).get("snapshot") or {}
        snapshot = snapshot if isinstance(snapshot, dict) else {"name": snapshot}
        context = (context or {}) | {"snapshot": snapshot | {"tools": tools}}

    redactor = Redactor()

    def redacted(value: Any, place: str) -> Any:
        require_shallow([value], reference)
        return redactor.redact(workspace.store.secrets.scrub(plain(value)), place)

    input, context = redacted(input, "input"), redacted(context, "context")
    expected, metadata = redacted(expected, "expected_output"), redacted(metadata, "metadata")
    reason = redacted(reason, "reason")
    origin = {"source": {"trace": trace.id}, "why": reason, "confirmed": str(date.today())}
    case = Case(
        id or f"trace-{digest([input, context])[:8]}", input, context, expected, origin | metadata
    )
    if twin := next((c for c in dataset if c.id == case.id or c.question == case.question), None):
        same = "id" if id == twin.id else "input and context"
        raise UsageError(
            f"{path}: the case {twin.id!r} has the same {same}. Edit that one instead."
        )

    write_file(path, existing + b"\n" * (existing[-1:] not in b"\n") + as_lines([case]))
    suite.dataset = Dataset([*dataset, case])
    # It vouches for this case alone, unless the ledger begins with it.
    is_first = not suite.ledger.contract()
    recorded = record(workspace, reason, by, only=None if is_first else f"case:{case.id}")
    return Added(case=case, file=str(path), entry=recorded.entry, removals=redactor.removals)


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


def _origin(
    workspace: Workspace, reference: str, trace_id: str | None, dataset: Dataset
) -> _Origin:
    run, is_trial, case_id = reference.partition(":")
    if Path(reference).exists() or Path(reference).suffix in (".json", ".jsonl"):
        trace = _chosen(_read(Path(reference)), reference, trace_id)
    elif is_trial:
        return _stored(workspace, run, case_id)
    else:
        trace = _pulled(workspace, reference)
    if not (question := question_of(trace)):
        raise UsageError(
            f"{reference}: trace {trace.id} has no input, and no model call with a user's message. "
            "Export one that was recorded with its content."
        )
    context = {"history": question.history} if question.history else None
    return _Origin(trace, _shaped_like(dataset, question.input), context)


def _shaped_like(dataset: Dataset, input: Any) -> Any:
    """A user's message, under the one key that every case keeps its own under."""
    keys = {
        tuple(c.input.keys() - {"case_id"}) if isinstance(c.input, dict) else () for c in dataset
    }
    is_uniform = len(keys) == 1 and len(only := keys.pop()) == 1
    return {only[0]: input} if is_uniform and isinstance(input, str) else input


def _read(path: Path) -> list[Trace]:
    text = read_text(path)
    is_lines = re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text[: 2**24])
    document = (
        [row.cells for row in json_lines(text, path)] if is_lines else parse_json(text, str(path))
    )
    with expecting("a trace", str(path), "Export it again."):
        parts = list(traces_in(document))
    # A collector writes the spans of one trace in several batches.
    whole: dict[str, Trace] = {}
    for part in parts:
        if (trace := whole.setdefault(part.id, part)) is not part:
            trace.spans[1:] = sorted(trace.spans[1:] + part.spans[1:], key=lambda span: span.start)
            trace.spans[0] = min(trace.spans[0], part.spans[0], key=lambda root: root.start)
    return list(whole.values())


def _chosen(traces: list[Trace], file: str, trace_id: str | None) -> Trace:
    by_id = {trace.id: trace for trace in traces}
    if not traces:
        raise UsageError(
            f"{file} holds no trace. Give a Langfuse export, OTLP JSON or chat messages."
        )
    if trace_id is None and traces[1:]:
        listed = f"{count(len(traces), 'trace')}: {some(list(by_id))}"
        raise UsageError(f"{file} holds {listed}. Choose one with --trace ID.")
    if trace_id is not None and trace_id not in by_id:
        raise UsageError(f"{file} has no trace {trace_id!r}. {suggest(trace_id, by_id)}")
    return by_id[trace_id or traces[0].id]


def _stored(workspace: Workspace, reference: str, case_id: str) -> _Origin:
    run = stored_run(workspace, reference)
    trial = run.trial(case_id, 0)
    if not trial or not (traces := workspace.store.traces(run.id, trial)):
        raise UsageError(
            f"Run {run.id} has no trace of {case_id!r}. {suggest(case_id, run.trials)}"
        )
    case = run.dataset.cases[case_id]
    return _Origin(traces[-1], case.input, case.context)


def _pulled(workspace: Workspace, trace_id: str) -> Trace:
    from samecase.langfuse.pull import pull_traces

    if not workspace.suite.uses_langfuse:
        raise UsageError(
            f"There is no file {trace_id}. A stored trial is RUN:CASE; a trace id needs a table "
            "[langfuse] in the suite, and the keys."
        )
    with connected() as server:
        exported = msgspec.to_builtins(list(pull_traces(server, [trace_id], (), None, None)))
    return next(traces_in(exported))
