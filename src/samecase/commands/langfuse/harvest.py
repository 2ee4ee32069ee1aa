"""`langfuse pull cases`: production traces with a bad score or tag become cases to confirm."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from samecase.commands.dataset.add import redacted_case
from samecase.commands.dataset.editing import append_cases, cases_so_far
from samecase.commands.dataset.origins import origin_of
from samecase.commands.record import require_reason
from samecase.content import digest, pick
from samecase.errors import UsageError, count
from samecase.langfuse import connected
from samecase.langfuse.results import Pulled
from samecase.ledger import Record
from samecase.model import Case
from samecase.privacy import Redactor
from samecase.tracing.exports import traces_in
from samecase.workspace import Workspace


def harvest(
    workspace: Workspace,
    *,
    tags: Sequence[str],
    score: str | None,
    limit: int,
    reason: str,
    by: str | None,
) -> Pulled:
    """`limit` is the number of new cases."""
    from samecase.langfuse.pull import pull_traces
    from samecase.langfuse.spans import ENVIRONMENT

    if not (tags or score):
        raise UsageError("Say which traces: give --score or --tag.")
    reason, dataset = require_reason(reason), cases_so_far(workspace)
    known = {key for case in dataset for key in _keys(case)}
    records = workspace.suite.ledger.of(Record).values()
    recorded = {key.removeprefix("case:") for record in records for key in record.changes}
    about = {"unconfirmed": True, "why": " and ".join(filter(None, [score, " or ".join(tags)]))}
    added: list[Case] = []
    left_out: Counter[str] = Counter()
    with connected() as server:
        for exported in pull_traces(server, (), tags, score, None):
            if any(span.get("environment") == ENVIRONMENT for span in exported["observations"]):
                continue
            traces = list(traces_in(msgspec.to_builtins([exported])))
            origin = origin_of(traces, dataset, conversation=False) if traces else None
            if not (case := origin and redacted_case(workspace, origin, Redactor())):
                left_out["with no input"] += 1
            elif not known.isdisjoint(_keys(case)):
                left_out["that the suite already has"] += 1
            elif case.id in recorded:
                left_out["whose case was deleted"] += 1
            else:
                known |= _keys(case)
                added.append(replace(case, metadata=case.metadata | about))
            if len(added) == limit:
                break
    return Pulled(
        what="cases",
        count=len(added),
        file=str(workspace.suite.folder / workspace.suite.file.dataset),
        left_out=[f"{count(number, 'trace')} {why}" for why, number in left_out.items()],
        entry=append_cases(workspace, added, reason, by) if added else None,
    )


def _keys(case: Case) -> set[str]:
    """What was asked, and the trace that it came from: a person may have edited either."""
    history, trace = pick(case.context, "history") or None, pick(case.metadata, "source.trace")
    return {case.id, digest([case.asked, history]), *([str(trace)] if trace else [])}
