"""Where a new case comes from: a file of traces, Langfuse, or a stored trial."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from samecase.datasets import json_lines, parse_json, read_text
from samecase.datasets.files import expecting
from samecase.errors import UsageError, count, some, suggest
from samecase.langfuse import connected
from samecase.model import Dataset, Trace
from samecase.sides import stored_run
from samecase.tracing.conversation import question_of, turns_of
from samecase.tracing.exports import SESSION, traces_in
from samecase.workspace import Workspace


class Origin(NamedTuple):
    traces: list[Trace]
    said: list[Any]
    """The user's messages."""
    context: Any = None
    is_conversation: bool = False


def find_origin(
    workspace: Workspace,
    reference: str,
    trace_id: str | None,
    dataset: Dataset,
    *,
    conversation: bool,
) -> Origin:
    """For a `conversation`, an id may be that of a session."""
    run, is_trial, case_id = reference.partition(":")
    if Path(reference).exists() or Path(reference).suffix in (".json", ".jsonl"):
        traces = _chosen(_read(Path(reference)), reference, trace_id, conversation)
    elif is_trial and not (conversation and _is_unknown_run(workspace, run)):
        return _stored(workspace, run, case_id)
    else:
        traces = _pulled(workspace, reference, conversation)
    if not (origin := origin_of(traces, dataset, conversation=conversation)):
        raise UsageError(
            f"{reference}: trace {traces[0].id} has no input, and no model call with a user's "
            "message. Export one that was recorded with its content."
        )
    return origin


def origin_of(traces: list[Trace], dataset: Dataset, *, conversation: bool) -> Origin | None:
    if conversation:
        traces = sorted(traces, key=lambda trace: trace.spans[0].start)
        said = [_shaped_like(dataset, message) for message in turns_of(traces)]
        return Origin(traces, said, is_conversation=True) if said else None
    if not (question := question_of(traces[0])):
        return None
    context = {"history": question.history} if question.history else None
    return Origin(traces, [_shaped_like(dataset, question.input)], context)


def _shaped_like(dataset: Dataset, input: Any) -> Any:
    """A user's message, under the one key that every case keeps its own under."""
    openings = (case.opening for case in dataset if case.script)
    keys = {tuple(o.keys() - {"case_id"}) if isinstance(o, dict) else () for o in openings}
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


def _chosen(traces: list[Trace], file: str, id: str | None, by_session: bool) -> list[Trace]:
    groups: dict[str, list[Trace]] = {}
    for trace in traces:
        sessions = (span.attributes.get(SESSION) for span in trace.spans if by_session)
        groups.setdefault(str(next(filter(None, sessions), trace.id)), []).append(trace)
    noun = "conversation" if by_session else "trace"
    if not groups:
        raise UsageError(
            f"{file} holds no trace. Give a Langfuse export, OTLP JSON or chat messages."
        )
    if id is None and len(groups) > 1:
        listed = f"{count(len(groups), noun)}: {some(list(groups))}"
        raise UsageError(f"{file} holds {listed}. Choose one with --trace ID.")
    if id is not None and id not in groups:
        raise UsageError(f"{file} has no {noun} {id!r}. {suggest(id, groups)}")
    return groups[id or next(iter(groups))]


def _is_unknown_run(workspace: Workspace, name: str) -> bool:
    """The id of a session may hold a colon too."""
    runs = workspace.store.manifests()
    return not any(run.id.startswith(name) or name in (run.variant.name, run.name) for run in runs)


def _stored(workspace: Workspace, reference: str, case_id: str) -> Origin:
    run = stored_run(workspace, reference)
    trial = run.trial(case_id, 0)
    if not trial or not (traces := workspace.store.traces(run.id, trial)):
        raise UsageError(
            f"Run {run.id} has no trace of {case_id!r}. {suggest(case_id, run.trials)}"
        )
    case = run.dataset.cases[case_id]
    said = [turn.input for turn in trial.conversation.turns] if trial.conversation else []
    return Origin(traces[-1:], said or [case.input], case.context, is_conversation=bool(said))


def _pulled(workspace: Workspace, id: str, is_session: bool) -> list[Trace]:
    from samecase.langfuse.pull import pull_traces, traces_of_session

    if not workspace.suite.uses_langfuse:
        raise UsageError(
            f"There is no file {id}. A stored trial is RUN:CASE; an id from Langfuse needs a table "
            "[langfuse] in the suite, and the keys."
        )
    with connected() as server:
        ids = traces_of_session(server, id) if is_session else [id]
        exported = msgspec.to_builtins(list(pull_traces(server, ids, (), None, None)))
    return list(traces_in(exported))
