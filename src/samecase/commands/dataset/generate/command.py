"""Marks the new cases, and leaves out those that repeat another or hold personal data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from pydantic import ValidationError

from samecase.chat import Chat, ConnectionTable, require_provider
from samecase.commands.audit.command import risk_of_live_tools
from samecase.commands.dataset.generate.edges import edge_cases
from samecase.commands.dataset.generate.injections import injected
from samecase.commands.dataset.generate.slips import typed_otherwise
from samecase.content import digest, each
from samecase.datasets import as_lines, write_file
from samecase.datasets.cases import as_written
from samecase.datasets.summaries import Generated
from samecase.errors import UsageError, count, suggest
from samecase.model import Case, Trace
from samecase.model.audit import Audit
from samecase.model.cases import GENERATED
from samecase.privacy import find_in_data
from samecase.store import AUDIT_RECORDS
from samecase.workspace import Workspace

KINDS = ("typing", "edge", "injection")
_MOST_CASES = 10_000
_REQUESTS_FOR_A_CASE = 3
_TRACES_TO_READ = 500


def generate(
    workspace: Workspace,
    kind: str,
    number: int,
    out: Path,
    *,
    instructions: Sequence[str],
    model: str | None,
    base_url: str | None,
    force: bool,
) -> Generated:
    suite = workspace.suite
    _require_fit(kind, number, out, suite.cases_path, force=force)
    sources = [case for case in suite.dataset if not case.is_generated]
    notes = []
    if kind == "typing":
        offered = typed_otherwise(sources)
    elif kind == "edge":
        chat, most = _chat(workspace, model, base_url), _REQUESTS_FOR_A_CASE * number
        offered = edge_cases(sources, instructions or _idle(workspace), chat, most_requests=most)
    else:
        traces = _latest_traces(workspace, sources)
        notes = list(_risks(workspace, traces))
        traced = [case for case in sources if case.id in traces]
        with_tools = sorted(traced, key=lambda case: not traces[case.id].tool_calls)
        offered = injected(with_tools or sources, traces)
    known, cases, left_out = {_asked(case) for case in suite.dataset}, [], Counter[str]()
    for case in (_marked(case, kind) for case in offered):
        if (asked := _asked(case)) in known:
            left_out["that repeated another"] += 1
        elif any(find_in_data(case.script)):
            left_out["with personal data"] += 1
        else:
            cases.append(case)
        known.add(asked)
        if len(cases) == number:
            break
    reasons = [f"{count(total, 'case')} {why}" for why, total in left_out.items()]
    if not cases:
        why = f" Left out: {', '.join(reasons)}." if reasons else ""
        raise UsageError(f"No new case could be made.{why} Add a case whose input is a message.")
    write_file(out, as_lines(map(as_written, cases)), replace=force)
    if len(cases) < number:
        notes.append(f"Only {len(cases):,} of the {number:,} cases could be made.")
    return Generated(str(out), kind, len(cases), str(suite.cases_path), reasons, notes)


def _require_fit(kind: str, number: int, out: Path, cases: Path, *, force: bool) -> None:
    if kind not in KINDS:
        raise UsageError(f"--kind: there is no kind {kind!r}. {suggest(kind, KINDS)}")
    if not 0 < number <= _MOST_CASES:
        raise UsageError(f"--count: give a number from 1 to {_MOST_CASES:,}.")
    if out.suffix.lower() != ".jsonl" or out.resolve() == cases.resolve():
        raise UsageError(f"--out {out}: name a new file that ends in .jsonl.")
    if out.exists() and not force:
        raise UsageError(f"{out} exists. Name another file, or add --force.")


def _asked(case: Case) -> str:
    """An id inside the input would make every case look different."""
    script = [{**m, "case_id": None} if isinstance(m, dict) else m for m in case.script]
    return digest([script, case.context, case.injection, case.user and case.user.goal])


def _marked(case: Case, kind: str) -> Case:
    """A message from a model comes from no one case."""
    marks = {"source": GENERATED, "kind": kind} | ({} if kind == "edge" else {"from": case.id})
    own = {k: v for k, v in case.metadata.items() if k not in ("count", "why", "confirmed")}
    new = replace(case, metadata=own | marks)
    name = kind if kind == "edge" else f"{case.id}-{kind}"
    return replace(new, id=f"{name}-{_asked(new)[:6]}")


def _idle(workspace: Workspace) -> list[str]:
    audit = workspace.store.record(AUDIT_RECORDS, "latest", Audit)
    if not audit:
        raise UsageError("Say what to test with --instruction, or run `samecase audit` first.")
    if idle := [m.text for m in audit.with_outcome("no effect") if m.kind == "instruction"]:
        return idle
    raise UsageError("The latest audit found no line with no effect. Name one with --instruction.")


def _chat(workspace: Workspace, model: str | None, base_url: str | None) -> Chat:
    """By default that of the first judge, or of the simulated user."""
    suite, connection = workspace.suite, None
    if not model:
        judges = [judge.table for judge in suite.evaluators.judges.values()]
        if not (connection := next((t for t in (*judges, suite.file.user) if t and t.model), None)):
            raise UsageError(
                "Name the model that writes them: --model openai:NAME or anthropic:NAME."
            )
        model = each(connection.model)[0]
    try:
        own = ConnectionTable(base_url=base_url) if base_url else connection
        table = own or ConnectionTable()
        chat = Chat(require_provider(str(model)), table, temperature=1, max_tokens=2000)
    except ValidationError:
        raise UsageError("--base-url: write a whole address, with http:// or https://.") from None
    except ValueError as error:
        raise UsageError(f"--model: {error}.") from None
    chat.require_fit("--model")
    chat.require_key("--model")
    return chat


def _latest_traces(workspace: Workspace, cases: Sequence[Case]) -> dict[str, Trace]:
    store, ids = workspace.store, [case.id for case in cases[:_TRACES_TO_READ]]
    for run in store.current_manifests():
        trials = (t for t in store.trials(run.id, ids) if not t.number and t.status == "ok")
        if traces := {t.case_id: own[-1] for t in trials if (own := store.traces(run.id, t))}:
            return traces
    return {}


def _risks(workspace: Workspace, traces: dict[str, Trace]) -> Iterator[str]:
    what = "These cases try to mislead the agent"
    if not traces:
        yield f"{what}. Its tools will really run, unless they are replayed."
        yield "No run shows which cases call a tool. For better cases, do `samecase run` first."
    tools = dict.fromkeys(call.name for trace in traces.values() for call in trace.tool_calls)
    if risk := risk_of_live_tools(workspace.suite, tools):
        yield f"{what}, and {risk}"
