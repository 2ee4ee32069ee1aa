"""Reads what earlier releases stored, in a store, a bundle or the ledger.

Format 1 had no checks: a candidate's run named its baseline, and had one verdict at most. Format 2
had no concerns, and kept some facts only inside sentences.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from heapq import merge
from typing import Any

import msgspec

from samecase.content import digest
from samecase.model import Check, Manifest, Trace, Verdict

Json = dict[str, Any]


def checks_in(
    manifests: Sequence[Manifest], decisions: Iterable[Json]
) -> list[tuple[Check, Json | None]]:
    """The oldest first, like both arguments. Ids are derived, so a second import adds nothing."""
    runs = {manifest.id: manifest for manifest in manifests if not manifest.superseded_by}
    decided: list[tuple[Check, Json | None]] = []
    for decision in decisions:
        if candidate := runs.get(decision["candidate"]["run"]):
            check = _check(decision["baseline"]["run"], candidate, runs)
            check.verdict, check.locked = Verdict(decision["verdict"]), decision["locked"]
            check.calls, check.spent = decision["calls"], decision["spent"]
            check.common = bool(decision["left_out"])
            if not check.reruns_pending and check.verdict is not Verdict.INVALID:
                check.state = "finished"
            decided.append((check, decision | {"check": check.id}))
    pairs = {check.runs for check, _ in decided}
    undecided = [
        (_check(run.against, run, runs), None)
        for run in runs.values()
        if run.against and (run.against, run.id) not in pairs
    ]
    return list(merge(decided, undecided, key=lambda pair: pair[0].created))


def _check(baseline: str, candidate: Manifest, runs: Mapping[str, Manifest]) -> Check:
    was_run = candidate.against == baseline
    return Check(
        id=digest(["check", baseline, candidate.id])[:8],
        created=candidate.created or datetime.fromtimestamp(0, UTC),
        command="check" if was_run else "gate",
        baseline=baseline,
        candidate=candidate.id,
        names=(
            runs[baseline].variant.name if baseline in runs else baseline,
            candidate.variant.name,
        ),
        selection=candidate.selection,
        state="stopped",
        reruns_pending=was_run and candidate.reruns_pending,
    )


def upgraded_manifest(run: Json) -> Json:
    task, variant = run["variant"].get("task", ""), dict(run["variant"])
    if task and ":" not in task:
        variant["kind"] = "endpoint" if task.startswith("HTTP task ") else "command"
    caveats = [_concern(text, "caveat") for text in run.get("caveats", ())]
    return run | {"variant": variant, "concerns": [*caveats, *map(_review, run.get("doubts", ()))]}


def upgraded_check(check: Json) -> Json:
    return check | {"concerns": list(map(_review, check.get("doubts", ())))}


def upgraded_decision(decision: Json) -> Json:
    caveats = decision.get("caveats", ())
    concerns = [_concern(n, "caveat" if n in caveats else "note") for n in decision["notes"]]
    reached_a_limit = (decision.get("stopped") or "").startswith(("it reached", "it has spent"))
    return decision | {"concerns": concerns, "reached_a_limit": reached_a_limit}


def upgraded_trial(trial: Json) -> Json:
    timed_out = re.match(r"timed out after (\S+) s", trial.get("error") or "")
    return trial | {"timed_out_after": float(timed_out[1])} if timed_out else trial


def _concern(text: str, level: str) -> Json:
    kind = "cut short" if text.startswith("The check stopped before it was done") else "earlier"
    return {"kind": kind, "level": level, "text": text.removesuffix(".")}


def _review(doubt: Json) -> Json:
    """Its kind stays whole, since approvals in the ledger name it."""
    cases = doubt.get("cases", [])
    return {"kind": doubt["kind"], "level": "review", "text": doubt["reason"], "cases": cases}


def upgraded_traces(traces: list[Json]) -> list[Json]:
    """Before format 3, each model call held its whole history."""
    if all(sum(span["kind"] == "model" for span in trace["spans"]) < 2 for trace in traces):
        return traces
    return [msgspec.to_builtins(each.packed()) for each in msgspec.convert(traces, list[Trace])]
